"""Graph-break cases for PyTorch: autograd, optimizers, modules, hooks and the compiler's own operators.

The format is that of torch_cases.py. The markers come from oracle_torch.py.
"""

import json
import os

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential


def case_adam_step_with_scheduler():
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def step(x):
        loss = model(x).square().mean()
        loss.backward()  # break: UnsupportedTorchAPIBreak
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()  # break: UnsupportedTorchAPIBreak
        scheduler.step()  # break: InlineCallBreak
        model.zero_grad()
        return loss.detach()

    return step, (torch.randn(2, 3),)


def case_gradient_accumulation():
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(batch):
        for part in batch.chunk(2):
            model(part).mean().backward()  # break: UnsupportedTorchAPIBreak
        optimizer.step()  # break: UnsupportedTorchAPIBreak

    return step, (torch.randn(4, 3),)


def case_loss_scaler_step():
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    scaler = torch.amp.GradScaler("cpu", enabled=False)

    def step(x):
        scaled = scaler.scale(model(x).mean())  # break: InlineCallBreak
        scaled.backward()  # break: UnsupportedTorchAPIBreak
        scaler.update()  # break: InlineCallBreak
        return scaled.detach()

    return step, (torch.randn(2, 3),)


def case_hand_written_sgd():
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    model(torch.randn(2, 3)).sum().backward()

    def update(rate):
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad, alpha=rate)
                    parameter.grad = None

    return update, (0.1,)


def case_gradients_clipped():
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    model(torch.randn(2, 3)).sum().backward()

    def clip(limit):
        nn.utils.clip_grad_value_(model.parameters(), limit)
        return nn.utils.clip_grad_norm_(model.parameters(), limit)

    return clip, (0.5,)


def case_learning_rate_set_by_hand():
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def warm_forward(x, step):
        for group in optimizer.param_groups:
            group["lr"] = 0.1 * min(1, step / 10)
        return model(x)

    return warm_forward, (torch.randn(2, 3), 3)


def case_optimizer_built_for_test_time_tuning():
    def adapt(prompt, x):
        optimizer = torch.optim.SGD([prompt], 0.1)  # break: UnsupportedTorchAPIBreak
        return (x + prompt).sum(), optimizer

    torch.manual_seed(0)
    return adapt, (torch.zeros(3, requires_grad=True), torch.randn(3))


def case_foreach_teacher_update():
    torch.manual_seed(0)
    student, teacher = nn.Linear(2, 2), nn.Linear(2, 2)

    @torch.no_grad()
    def update(momentum):
        torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 1 - momentum)

    return update, (0.99,)


def case_adversarial_example():
    torch.manual_seed(0)
    model = nn.Linear(3, 2)

    def attack(x, labels):
        x.requires_grad_()  # break: UnsupportedTorchAPIBreak
        loss = F.cross_entropy(model(x), labels)
        (gradient,) = torch.autograd.grad(loss, x)  # break: UnsupportedTorchAPIBreak
        return (x + 0.1 * gradient.sign()).detach()

    return attack, (torch.randn(2, 3), torch.tensor([0, 1]))


def case_gradient_penalty_on_mixture():
    torch.manual_seed(0)
    critic = nn.Linear(3, 1)

    def penalty(real, fake):
        mixed = ((real + fake) / 2).requires_grad_()
        score = critic(mixed).sum()
        slope = torch.autograd.grad(score, mixed, create_graph=True)[0]  # break: UnsupportedTorchAPIBreak
        return (slope.norm(dim=1) - 1).square().mean()

    return penalty, (torch.randn(2, 3), torch.randn(2, 3))


def case_new_leaf_returned():
    def start_search(x):
        delta = torch.zeros_like(x).requires_grad_()  # break: UnsupportedOperationBreak
        return x + delta

    torch.manual_seed(0)
    return start_search, (torch.randn(3),)


def case_zero_loss_that_requires_grad():
    def auxiliary(x):
        loss = torch.tensor(0.0, requires_grad=True)  # break: UnsupportedOperationBreak
        return loss + x.mean()

    torch.manual_seed(0)
    return auxiliary, (torch.randn(3),)


def case_backbone_frozen_in_forward():
    torch.manual_seed(0)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = nn.Linear(3, 3)

        def forward(self, x):
            self.backbone.requires_grad_(False)  # break: UnsupportedTorchAPIBreak
            return self.backbone(x)

    return Model(), (torch.randn(2, 3),)


def case_parameters_frozen_by_attribute():
    torch.manual_seed(0)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = nn.Linear(3, 3)

        def forward(self, x):
            for parameter in self.backbone.parameters():
                parameter.requires_grad = False  # break: UnsupportedOperationBreak
            return self.backbone(x)

    return Model(), (torch.randn(2, 3),)


def case_graph_attachment_checked():
    torch.manual_seed(0)
    layer = nn.Linear(3, 3)

    def forward(x):
        y = layer(x)
        attached = y.grad_fn is not None  # break: UnsupportedOperationBreak
        return y.detach() if attached else y

    return forward, (torch.randn(3),)


def case_requires_grad_checked():
    torch.manual_seed(0)
    layer = nn.Linear(3, 3)

    def forward(x):
        y = layer(x)
        return y.detach() if y.requires_grad and torch.is_grad_enabled() else y

    return forward, (torch.randn(3),)


def case_old_style_variable():
    def initial_state(x):
        state = torch.autograd.Variable(torch.zeros(3))  # break: BuiltinFunctionBreak
        return x + state

    torch.manual_seed(0)
    return initial_state, (torch.randn(3),)


def case_weights_clipped_through_data():
    torch.manual_seed(0)

    class Critic(nn.Module):
        def __init__(self):
            super().__init__()
            self.score = nn.Linear(3, 1)

        def forward(self, x):
            self.score.weight.data.clamp_(-0.1, 0.1)
            return self.score(x)

    return Critic(), (torch.randn(2, 3),)


def case_gradient_hook_scales():
    torch.manual_seed(0)
    layer = nn.Linear(3, 3)

    def forward(x):
        hidden = layer(x)
        hidden.register_hook(lambda gradient: gradient * 0.5)
        return hidden.sum()

    return forward, (torch.randn(3),)


def case_gradient_hook_records():
    torch.manual_seed(0)
    layer, saved = nn.Linear(3, 3), []

    def forward(x):
        hidden = layer(x)
        hidden.register_hook(lambda gradient: saved.append(gradient))  # break: UnsupportedOperationBreak
        return hidden.sum()

    return forward, (torch.randn(3),)


def case_module_backward_hook():
    torch.manual_seed(0)
    layer = nn.Linear(3, 3)
    layer.register_full_backward_hook(lambda module, grad_in, grad_out: None)

    def forward(x):
        return layer(x * 2).sum()  # break: UnsupportedTorchAPIBreak

    return forward, (torch.randn(3, requires_grad=True),)


def case_temporary_forward_hook():
    torch.manual_seed(0)
    layer = nn.Linear(3, 3)

    def features(x):
        seen = []
        handle = layer.register_forward_hook(lambda module, args, out: seen.append(out))  # break: UnsupportedOperationBreak
        layer(x)
        handle.remove()  # break: UnsupportedOperationBreak
        return seen[0]

    return features, (torch.randn(3),)


def case_hook_checks_for_nans():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh())

    def check(module, args, output):
        if output.isnan().any():  # break: DataDependencyControlFlowBreak
            raise FloatingPointError(type(module).__name__)

    model[0].register_forward_hook(check)
    return model, (torch.randn(3),)


def case_hook_rewrites_keywords():
    torch.manual_seed(0)

    class Scale(nn.Module):
        def forward(self, x, gain=1.0):
            return x * gain

    model = Scale()
    model.register_forward_pre_hook(lambda module, args, kwargs: (args, {**kwargs, "gain": 3.0}), with_kwargs=True)
    return model, (torch.randn(3),)


def case_gradient_reversal():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, strength):
            ctx.strength = strength
            return x.view_as(x)

        @staticmethod
        def backward(ctx, gradient):
            return -ctx.strength * gradient, None

    def forward(x):
        return Reverse.apply(x * 2, 0.5).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3, requires_grad=True),)


def case_custom_function_with_setup_context():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x**3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, gradient):
            return 3 * ctx.saved_tensors[0] ** 2 * gradient

    def forward(x):
        return Cube.apply(x).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3, requires_grad=True),)


def case_custom_function_reads_in_forward():
    class Quantise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            step = x.abs().max().item() / 7  # break: DataDependencyOperationBreak
            return (x / step).round() * step

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    def forward(x):
        return Quantise.apply(x).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3, requires_grad=True),)


def case_custom_backward_unused_without_grad():
    class Spike(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return (x > 0).float()

        @staticmethod
        def backward(ctx, gradient):
            return gradient / gradient.abs().max().item()

    def forward(x):
        return Spike.apply(x).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_custom_backward_prints():
    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            print("gradient", gradient.shape)  # break: SideEffectBreak
            return gradient

    def forward(x):
        return Probe.apply(x).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3, requires_grad=True),)


def case_custom_function_with_jvp():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * 2

    def forward(x):
        return Double.apply(x).sum()  # break: UnsupportedTorchAPIBreak

    torch.manual_seed(0)
    return forward, (torch.randn(3, requires_grad=True),)


def case_custom_function_given_one_tensor_twice():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, gradient):
            a, b = ctx.saved_tensors
            return gradient * b, gradient * a

    def energy(x):
        return Product.apply(x, x).sum()  # break: UnsupportedTorchAPIBreak

    torch.manual_seed(0)
    return energy, (torch.randn(3, requires_grad=True),)


def case_reentrant_checkpoint_per_layer():
    torch.manual_seed(0)
    layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(2))

    def forward(x):
        for layer in layers:
            x = checkpoint(layer, x, use_reentrant=True).relu()
        return x

    return forward, (torch.randn(2, 3, requires_grad=True),)


def case_checkpoint_body_breaks_shadowed():
    def block(x):
        x = x / x.norm().item()  # break: DataDependencyOperationBreak
        print("normalised")
        return x.tanh()

    def forward(x):
        y = checkpoint(block, x, use_reentrant=False)
        return y[y > 0]  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return forward, (torch.randn(3, requires_grad=True),)


def case_checkpoint_body_collects_losses():
    def forward(x, losses):
        def block(h):
            losses.append(h.square().mean())  # break: UnsupportedOperationBreak
            return h.tanh()

        return checkpoint(block, x, use_reentrant=False)

    torch.manual_seed(0)
    return forward, (torch.randn(3, requires_grad=True), [])


def case_checkpoint_of_sequential():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3))

    def forward(x):
        return checkpoint_sequential(model, 2, x, use_reentrant=False)  # break: UnsupportedTorchAPIBreak

    return forward, (torch.randn(2, 3),)


def case_cond_between_modules():
    torch.manual_seed(0)
    small, large = nn.Linear(3, 3), nn.Linear(3, 3)

    def route(x):
        return torch.cond(x.std() > 1, lambda h: large(h), lambda h: small(h), (x,))

    return route, (torch.randn(2, 3),)


def case_while_loop_operator():
    def shrink(x):
        return torch.while_loop(lambda h: h.norm() > 1, lambda h: (h / 2,), (x,))[0]

    return shrink, (torch.ones(4),)


def case_ensemble_by_vmap():
    torch.manual_seed(0)
    model = nn.Linear(3, 2)

    def ensemble(weights, x):
        def member(weight):
            return torch.func.functional_call(model, {"weight": weight}, (x,))

        return torch.vmap(member)(weights).mean(0)

    return ensemble, (torch.randn(4, 2, 3), torch.randn(3))


def case_jacobian_by_transform():
    def divergence(x):
        return torch.func.jacrev(lambda point: point.sin() * point.sum())(x).trace()

    torch.manual_seed(0)
    return divergence, (torch.randn(3),)


def case_print_under_vmap():
    def distance(row):
        print("row", row.shape)  # break: SideEffectBreak
        return row.norm()

    def distances(x):
        return torch.vmap(distance)(x)

    torch.manual_seed(0)
    return distances, (torch.randn(2, 3),)


def case_custom_op_hides_data_reads():
    @torch.library.custom_op("corpus::peak_normalise", mutates_args=())
    def peak_normalise(x: torch.Tensor) -> torch.Tensor:
        return x / x.abs().max().item()

    peak_normalise.register_fake(lambda x: torch.empty_like(x))

    def forward(x):
        return peak_normalise(x + 1).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_custom_op_through_namespace():
    @torch.library.custom_op("corpus::fill_gaps", mutates_args=("x",))
    def fill_gaps(x: torch.Tensor) -> None:
        x.copy_(torch.from_numpy(np.nan_to_num(x.numpy(), nan=np.nanmean(x.numpy()))))

    def forward(x):
        y = x.log()
        torch.ops.corpus.fill_gaps(y)
        return torch.ops.aten.relu.default(y)

    return forward, (torch.tensor([1.0, -1.0, 3.0]),)


def case_allowed_function_hides_python():
    @torch.compiler.allow_in_graph
    def scaled(x):
        return x * json.loads("2.5")

    def forward(x):
        return scaled(x).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_allowed_function_still_reads_data():
    @torch.compiler.allow_in_graph
    def scaled(x):
        return x / x.max().item()  # break: DataDependencyOperationBreak

    def forward(x):
        return scaled(x.exp()).sum()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_result_assumed_constant():
    @torch.compiler.assume_constant_result
    def many_cores():
        return os.cpu_count() > 0

    def forward(x):
        return x * 2 if many_cores() else x

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_disabled_method_hides_its_callees():
    class Model(nn.Module):
        def peak(self, x):
            return x.max().item()

        @torch.compiler.disable
        def report(self, x):
            print(self.peak(x))

        def forward(self, x):
            x = x.relu()
            self.report(x)  # break: ForceBreak
            return x + 1

    torch.manual_seed(0)
    return Model(), (torch.randn(3),)


def case_disabled_without_recursion_shadowed():
    def peak(x):
        return x.max().item()  # break: DataDependencyOperationBreak

    @torch.compiler.disable(recursive=False)
    def rescale(x):
        print("rescaling")
        return x / peak(x)

    def forward(x):
        return rescale(x.exp()) + 1  # break: ForceBreak

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_disabled_function_never_called():
    @torch.compiler.disable
    def dump(x):
        print(x)

    def forward(x, debug=False):
        if debug:
            dump(x)
        return x.relu()

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_already_compiled_helper():
    @torch.compile(backend="eager")
    def swiglu(x):
        gate, value = x.chunk(2, -1)
        return F.silu(gate) * value

    def forward(x):
        return swiglu(x * 2).sum()

    torch.manual_seed(0)
    return forward, (torch.randn(4),)


def case_gru_encoder_shadowed():
    torch.manual_seed(0)

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(5, 3)
            self.gru = nn.GRU(3, 3)

        def forward(self, ids):
            x = self.embed(ids).relu()
            _, state = self.gru(x)  # break: UnsupportedTorchAPIBreak
            return state / state.norm().item()

    return Encoder(), (torch.tensor([1, 2, 3]),)


def case_rnn_attribute_read_first_shadowed():
    torch.manual_seed(0)

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.RNN(3, 4)

        def forward(self, x):
            state = x.new_zeros(1, self.rnn.hidden_size)  # break: UnsupportedTorchAPIBreak
            return self.rnn(x, state)[0]

    return Encoder(), (torch.randn(2, 3),)


def case_rnn_in_submodule_shadowed():
    torch.manual_seed(0)

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 3)

        def forward(self, x):
            self.lstm.flatten_parameters()  # break: UnsupportedTorchAPIBreak
            return self.lstm(x)[0]

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = Recurrent()

        def forward(self, x):
            states = self.body(x.tanh())
            return states.argmax(-1).tolist()  # break: DataDependencyOperationBreak

    return Tagger(), (torch.randn(2, 3),)


def case_rnn_present_but_unused():
    torch.manual_seed(0)

    class Pooler(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 3)
            self.mode = "mean"

        def forward(self, x):
            if self.mode == "lstm":
                return self.lstm(x)[0][-1]
            return x.mean(0)

    return Pooler(), (torch.randn(2, 3),)


def case_gru_cell_decoder():
    torch.manual_seed(0)

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(3, 3)
            self.embed = nn.Embedding(3, 3)

        def forward(self, state):
            for _ in range(2):
                state = self.cell(self.embed(state.argmax(-1)), state)
            return state

    return Decoder(), (torch.randn(2, 3),)


def case_projection_built_on_first_call():
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = None

        def forward(self, x):
            if self.proj is None:
                self.proj = nn.Linear(x.size(-1), 2)  # break: UnsupportedTorchAPIBreak
            return self.proj(x)

    torch.manual_seed(0)
    return Head(), (torch.randn(2, 3),)


def case_own_module_built_in_forward_shadowed():
    torch.manual_seed(0)

    class Adapter(nn.Module):
        def __init__(self):
            super().__init__()  # break: UnsupportedOperationBreak
            self.down = nn.Linear(3, 1)  # break: UnsupportedTorchAPIBreak
            self.up = nn.Linear(1, 3)

        def forward(self, x):
            return self.up(self.down(x))

    def forward(x):
        return x + Adapter()(x)

    return forward, (torch.randn(2, 3),)


def case_stateless_modules_built_in_forward():
    torch.manual_seed(0)

    def forward(x):
        head = nn.Sequential(nn.GELU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Softmax(-1))
        return head(x)

    return forward, (torch.randn(2, 3, 4),)


def case_lazy_linear_first_call():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.LazyLinear(2))
    return model, (torch.randn(2, 2, 2),)


def case_parameter_regrown():
    torch.manual_seed(0)

    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.zeros(2, 3))

        def forward(self, x):
            if len(x) > len(self.table):
                self.table = nn.Parameter(torch.zeros(len(x), 3))  # break: UnsupportedTorchAPIBreak
            return x + self.table

    return Positions(), (torch.randn(4, 3),)


def case_buffer_registered_again():
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.arange(2))

        def forward(self, x):
            if len(x) > len(self.steps):
                self.register_buffer("steps", torch.arange(len(x)), persistent=False)
            return x + self.steps

    torch.manual_seed(0)
    return Positions(), (torch.randn(4),)


def case_cumulative_batch_norm():
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(3, momentum=None)

    def forward(x):
        return norm(x * 2).relu()  # break: DataDependencyOperationBreak

    return forward, (torch.randn(4, 3),)


def case_normalised_convolutions():
    torch.manual_seed(0)
    first = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 1))
    second = nn.utils.spectral_norm(nn.Conv1d(2, 2, 1))
    return nn.Sequential(first, nn.BatchNorm1d(2), second), (torch.randn(2, 2, 3),)


def case_decoder_detects_causal_mask():
    torch.manual_seed(0)
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 1, 4), 1)

    def decode(target, memory):
        mask = nn.Transformer.generate_square_subsequent_mask(len(target))
        return decoder(target, memory, tgt_mask=mask)  # break: DataDependencyOperationBreak

    return decode, (torch.randn(3, 4), torch.randn(2, 4))


def case_decoder_told_mask_is_causal():
    torch.manual_seed(0)
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 1, 4), 1)

    def decode(target, memory):
        mask = nn.Transformer.generate_square_subsequent_mask(len(target))
        return decoder(target, memory, tgt_mask=mask, tgt_is_causal=True)

    return decode, (torch.randn(3, 4), torch.randn(2, 4))


def case_adaptive_softmax_loss():
    torch.manual_seed(0)
    head = nn.AdaptiveLogSoftmaxWithLoss(4, 6, [2], div_value=2.0)

    def loss(hidden, targets):
        return head(hidden.tanh(), targets).loss  # break: DataDependencyDynamicShapeBreak

    return loss, (torch.randn(3, 4), torch.tensor([0, 3, 5]))


def case_embedding_bags_by_name():
    torch.manual_seed(0)

    class Features(nn.Module):
        def __init__(self):
            super().__init__()
            self.bags = nn.ModuleDict({"user": nn.EmbeddingBag(5, 2), "item": nn.EmbeddingBag(5, 2)})

        def forward(self, ids, offsets):
            return torch.cat([bag(ids[name], offsets) for name, bag in self.bags.items()], 1)

    return Features(), ({"user": torch.tensor([1, 2, 3]), "item": torch.tensor([0, 4, 4])}, torch.tensor([0, 2]))


def case_target_network_synchronised():
    torch.manual_seed(0)
    online, target = nn.Linear(2, 2), nn.Linear(2, 2)

    def synchronise(x):
        target.load_state_dict(online.state_dict())  # break: UnsupportedOperationBreak
        return target(x)

    return synchronise, (torch.randn(2),)


def case_initialised_flag_in_buffer():
    torch.manual_seed(0)

    class ActNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("ready", torch.tensor(False))
            self.shift = nn.Parameter(torch.zeros(3))

        def forward(self, x):
            if not self.ready:  # break: DataDependencyControlFlowBreak
                self.shift.data.copy_(-x.mean(0))
                self.ready.fill_(True)
            return x + self.shift

    return ActNorm(), (torch.randn(4, 3),)


def case_pytree_map_over_batch():
    def to_double(batch):
        return torch.utils._pytree.tree_map(lambda leaf: leaf.double() * 2, batch)

    torch.manual_seed(0)
    return to_double, ({"x": torch.randn(2), "extra": [torch.randn(1)]},)


def case_default_collate_in_step():
    def step(samples):
        batch = torch.utils.data.default_collate(samples)  # break: UnsupportedTorchAPIBreak
        return batch.mean(0)

    torch.manual_seed(0)
    return step, ([torch.randn(2), torch.randn(2)],)
