"""Cases for the PyTorch target drawn from application areas, checked by oracle_torch.py.

The format is that of torch_cases.py.
"""

import abc
import bisect
import collections
import contextlib
import copy
import dataclasses
import datetime
import enum
import fractions
import functools
import gc
import heapq
import inspect
import itertools
import json
import logging
import math
import operator
import os
import pathlib
import queue
import random
import statistics
import string
import sys
import textwrap
import time
import types
import typing
import uuid
import warnings
import weakref

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def case_speculative_accept_prefix():
    def accept(draft, target):
        same = (draft == target[:-1].argmax(-1)).long()
        count = same.cumprod(0).sum()
        kept = draft.narrow(0, 0, count)  # break: DataDependencyOperationBreak
        return torch.cat([kept, target[-1:].argmax(-1)])

    return accept, (torch.tensor([0, 1, 0]), torch.eye(4))


def case_paged_cache_block_table():
    def gather(cache, table, positions):
        block, offset = positions // 4, positions % 4
        slots = table.gather(1, block) * 4 + offset
        return cache.flatten(0, 1).index_select(0, slots.flatten()).unflatten(0, slots.shape)

    return gather, (torch.randn(3, 4, 2), torch.tensor([[2, 0]]), torch.arange(6)[None])


def case_alibi_slopes_recursive():
    def slopes(n):
        if math.log2(n).is_integer():
            start = 2 ** (-(2 ** -(math.log2(n) - 3)))
            return [start ** (i + 1) for i in range(n)]
        closest = 2 ** math.floor(math.log2(n))
        return slopes(closest) + slopes(2 * closest)[0::2][: n - closest]

    def bias(scores):
        return scores + scores.new_tensor(slopes(scores.size(0)))[:, None] * torch.arange(4)

    return bias, (torch.randn(6, 4),)


def case_ctc_greedy_collapse():
    def decode(logits):
        best = logits.argmax(-1)
        merged = torch.unique_consecutive(best)  # break: DataDependencyDynamicShapeBreak
        return merged.masked_select(merged.ne(0))  # break: DataDependencyDynamicShapeBreak

    return decode, (torch.eye(4),)


def case_ctc_collapse_with_groupby():
    def decode(logits):
        best = logits.argmax(-1)
        return [token for token, _ in itertools.groupby(best) if token != 0]  # break: UnsupportedOperationBreak

    return decode, (torch.eye(4),)


def case_log_mel_front_end():
    class Front(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("bank", torch.rand(9, 4), persistent=False)

        def forward(self, wave):
            window = torch.hann_window(16, device=wave.device)
            spec = torch.stft(wave, 16, 8, window=window, return_complex=True)
            mel = (spec.abs().pow(2).mT @ self.bank).clamp_min(1e-10).log10()
            return torch.maximum(mel, mel.amax() - 8.0)

    return Front(), (torch.randn(2, 64),)


def case_spec_augment_tensor_offsets():
    def augment(spec):
        width = torch.randint(1, 3, ())
        start = torch.randint(0, 4, ())
        spec = spec.clone()
        spec[:, start : start + width] = 0  # break: DataDependencyOperationBreak
        return spec

    return augment, (torch.randn(3, 8),)


def case_length_regulator():
    def regulate(hidden, durations):
        rows = [h.repeat_interleave(d, dim=0) for h, d in zip(hidden, durations)]  # break: DataDependencyDynamicShapeBreak
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)

    return regulate, (torch.randn(2, 3, 4), torch.tensor([[1, 2, 1], [2, 2, 1]]))


def case_codebook_dead_code_restart():
    class Quantizer(nn.Module):
        def __init__(self):
            super().__init__()
            self.codes = nn.Embedding(6, 4)
            self.register_buffer("usage", torch.zeros(6))

        def forward(self, z):
            ids = torch.cdist(z, self.codes.weight).argmin(1)
            self.usage.mul_(0.9).add_(F.one_hot(ids, 6).sum(0), alpha=0.1)
            dead = self.usage < 0.01
            self.codes.weight.data[dead] = z.detach().mean(0)
            return z + (self.codes(ids) - z).detach()

    return Quantizer(), (torch.randn(5, 4),)


def case_actnorm_initialised_buffer():
    class ActNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.zeros(4))
            self.register_buffer("ready", torch.tensor(0, dtype=torch.uint8))

        def forward(self, x):
            if self.training and self.ready == 0:  # break: DataDependencyControlFlowBreak
                self.shift.data.copy_(-x.mean(0))
                self.ready.fill_(1)
            return x + self.shift

    return ActNorm(), (torch.randn(5, 4),)


def case_contrastive_queue_pointer():
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("bank", torch.zeros(8, 4))
            self.register_buffer("ptr", torch.zeros(1, dtype=torch.long))

        @torch.no_grad()
        def push(self, keys):
            at = int(self.ptr)  # break: DataDependencyOperationBreak
            self.bank[at : at + len(keys)] = keys
            self.ptr[0] = (at + len(keys)) % 8

        def forward(self, q):
            logits = F.normalize(q) @ self.bank.clone().t()
            self.push(q)
            return logits

    return Memory(), (torch.randn(2, 4),)


def case_simclr_drops_diagonal():
    def loss(z):
        sim = z @ z.T
        eye = torch.eye(len(z), dtype=torch.bool)
        negatives = sim[~eye].view(len(z), -1)  # break: DataDependencyDynamicShapeBreak
        return negatives.logsumexp(1).mean()

    return loss, (torch.randn(4, 3),)


def case_barlow_off_diagonal():
    def loss(a, b):
        c = a.T @ b / a.shape[0]
        n = c.shape[0]
        off = c.flatten()[:-1].view(n - 1, n + 1)[:, 1:].flatten()
        return torch.diagonal(c).add_(-1).pow_(2).sum() + off.pow(2).sum()

    return loss, (torch.randn(4, 3), torch.randn(4, 3))


def case_ddim_step_indexes_numpy_table():
    alphas = np.cumprod(1 - np.linspace(1e-4, 0.02, 10))

    def step(x, eps, t):
        alpha = alphas[t]
        return (x - math.sqrt(1 - alpha) * eps) / math.sqrt(alpha)  # break: DataDependencyOperationBreak

    return step, (torch.randn(2, 3), torch.randn(2, 3), 4)


def case_dynamic_thresholding():
    def threshold(x):
        limit = torch.quantile(x.flatten(1).abs(), 0.95, dim=1).clamp_(min=1.0)
        limit = limit.view(-1, *((1,) * (x.ndim - 1)))
        return x.clamp(-limit, limit) / limit

    return threshold, (torch.randn(2, 3, 4),)


def case_sigma_range_from_tensors():
    def schedule(sigmas):
        ramp = torch.linspace(sigmas.max(), sigmas.min(), 5)
        return torch.cat([ramp, ramp.new_zeros([1])])

    return schedule, (torch.rand(6),)


def case_nerf_hierarchical_samples():
    def sample(bins, weights):
        cdf = F.pad((weights / weights.sum(-1, keepdim=True)).cumsum(-1), (1, 0))
        u = torch.rand(list(cdf.shape[:-1]) + [4]).contiguous()
        above = torch.searchsorted(cdf, u, right=True).clamp(max=cdf.shape[-1] - 1)
        return torch.take_along_dim(bins, above, dim=-1)

    return sample, (torch.rand(2, 4), torch.rand(2, 3))


def case_farthest_point_sampling():
    def sample(points):
        chosen = torch.zeros(3, dtype=torch.long)
        distance = torch.full((len(points),), 1e10)
        farthest = torch.randint(0, len(points), (1,))
        for i in range(3):
            chosen[i] = farthest[0]
            new = ((points - points[farthest]) ** 2).sum(-1)
            closer = new < distance
            distance[closer] = new[closer]  # break: DataDependencyDynamicShapeBreak
            farthest = distance.argmax(0, keepdim=True)
        return points[chosen]

    return sample, (torch.randn(6, 3),)


def case_kabsch_reflection_fix():
    def align(p, q):
        u, _, vh = torch.linalg.svd(p.T @ q)
        sign = torch.linalg.det(u @ vh).sign()
        fix = torch.diag(torch.tensor([1.0, 1.0, sign]))
        return u @ fix @ vh

    return align, (torch.randn(5, 3), torch.randn(5, 3))


def case_cholesky_with_jitter_retry():
    def factor(kernel):
        lower, info = torch.linalg.cholesky_ex(kernel)
        if not torch.any(info):  # break: DataDependencyControlFlowBreak
            return lower
        return torch.linalg.cholesky(kernel + 1e-3 * torch.eye(3))

    return factor, (torch.eye(3),)


def case_ridge_head_least_squares():
    def fit(features, targets):
        solution = torch.linalg.lstsq(features, targets).solution  # break: DataDependencyDynamicShapeBreak
        return features @ solution

    return fit, (torch.randn(6, 3), torch.randn(6, 2))


def case_low_rank_projection():
    def compress(weight):
        u, s, v = torch.svd_lowrank(weight, q=2)
        return u * s @ v.T

    return compress, (torch.randn(6, 4),)


def case_sinkhorn_fixed_iterations():
    @torch.no_grad()
    def sinkhorn(scores):
        q = torch.exp(scores / 0.5).t()
        q /= q.sum()
        for _ in range(3):
            q /= q.sum(dim=1, keepdim=True)
            q /= q.sum(dim=0, keepdim=True)
        return q.t()

    return sinkhorn, (torch.randn(4, 3),)


def case_fourier_operator_layer():
    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.rand(2, 2, 3, dtype=torch.cfloat))

        def forward(self, x):
            modes = torch.fft.rfft(x)
            out = torch.zeros_like(modes)
            out[..., :3] = torch.einsum("bix,iox->box", modes[..., :3], self.weight)
            return torch.fft.irfft(out, n=x.size(-1))

    return Spectral(), (torch.randn(2, 2, 8),)


def case_physics_residual_with_jacobian():
    net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))

    def residual(x):
        jacobian = torch.autograd.functional.jacobian(net, x)  # break: UnsupportedOperationBreak
        return jacobian.square().mean()

    return residual, (torch.randn(2),)


def case_hessian_with_func():
    def energy(x):
        return (x.sin() * x).sum()

    def curvature(x):
        return torch.func.jacrev(torch.func.grad(energy))(x).diagonal()

    return curvature, (torch.randn(3),)


def case_embedding_bag_recommender():
    class Ranker(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleDict({name: nn.EmbeddingBag(10, 4) for name in ("user", "item")})

        def forward(self, batch):
            pooled = torch.stack([table(*batch[name]) for name, table in self.tables.items()], 1)
            i, j = torch.triu_indices(2, 2, offset=1)
            return (pooled @ pooled.mT)[:, i, j]

    field = (torch.tensor([1, 2, 3]), torch.tensor([0, 2]))
    return Ranker(), ({"user": field, "item": field},)


def case_adaptive_softmax_head():
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.out = nn.AdaptiveLogSoftmaxWithLoss(8, 10, [4], div_value=2.0)

        def forward(self, hidden, target):
            return self.out(hidden, target).loss  # break: DataDependencyDynamicShapeBreak

    return Head(), (torch.randn(3, 8), torch.tensor([1, 5, 7]))


def case_confusion_matrix_histogram():
    def confusion(pred, target):
        cells = (target * 3 + pred).float()
        return torch.histc(cells, bins=9, min=0, max=8).view(3, 3)

    return confusion, (torch.tensor([0, 1, 2]), torch.tensor([0, 2, 2]))


def case_calibration_error_bins():
    def error(confidence, correct):
        edges = torch.linspace(0, 1, 4)
        total = torch.zeros(1)
        for low, high in zip(edges[:-1], edges[1:]):
            inside = confidence.gt(low) * confidence.le(high)
            total += ((confidence - correct) * inside).sum().abs()
        return total

    return error, (torch.rand(5), torch.ones(5))


def case_average_meter_object():
    class Meter:
        __slots__ = ("total", "count")

        def __init__(self):
            self.total, self.count = 0.0, 0

        def update(self, value, n=1):
            self.total += value * n
            self.count += n

    meters = collections.defaultdict(Meter)

    def step(x):
        loss = x.pow(2).mean()
        meters["loss"].update(loss.detach(), x.size(0))
        return loss

    return step, (torch.randn(3),)


def case_smoothed_loss_window():
    window = collections.deque([0.5, 0.7], maxlen=4)

    def step(x):
        baseline = statistics.mean(window)  # break: UnsupportedOperationBreak
        return x.mean() - baseline

    return step, (torch.randn(3),)


def case_bucket_length_with_bisect():
    buckets = [4, 8, 16]

    def pad(ids):
        size = buckets[bisect.bisect_left(buckets, ids.shape[1])]  # break: BuiltinFunctionBreak
        return F.pad(ids, (0, size - ids.shape[1]))

    return pad, (torch.ones(2, 5),)


def case_best_hypotheses_in_heap():
    def best(scores):
        heap = []
        for index in range(3):
            heapq.heappush(heap, (scores[index], index))  # break: BuiltinFunctionBreak
        return heap[0][0] * 2

    return best, (torch.tensor([0.3, 0.1, 0.2]),)


def case_resample_ratio_fraction():
    def resample(wave, source, target):
        ratio = fractions.Fraction(target, source)
        return wave.repeat_interleave(ratio.numerator, -1)[..., :: ratio.denominator]

    return resample, (torch.randn(12), 48000, 32000)


def case_resample_ratio_gcd():
    def resample(wave, source, target):
        common = math.gcd(source, target)
        frames, extra = divmod(wave.size(-1), source // common)
        return wave[: len(wave) - extra].view(frames, -1).mean(1)

    return resample, (torch.randn(13), 48000, 32000)


def case_forward_filters_keywords_by_signature():
    def block(x, scale=1.0):
        return x * scale

    def call(x, options):
        known = inspect.signature(block).parameters
        return block(x, **{k: v for k, v in options.items() if k in known})

    return call, (torch.randn(3), {"scale": 2.0, "cache": None})


def case_options_parsed_from_json():
    def scale(x, text):
        options = json.loads(text)  # break: BuiltinFunctionBreak
        return x * options["scale"]

    return scale, (torch.randn(3), '{"scale": 2}')


def case_request_tagged_with_uuid():
    def serve(x):
        y = x.softmax(-1)
        return {"id": uuid.uuid4().hex, "scores": y}  # break: BuiltinFunctionBreak

    return serve, (torch.randn(3),)


def case_result_stamped_with_date():
    def serve(x):
        y = x.softmax(-1)
        stamp = datetime.datetime.now().isoformat()  # break: BuiltinFunctionBreak
        return y, stamp

    return serve, (torch.randn(3),)


def case_stop_file_checked():
    def step(x):
        y = x * 2
        if os.path.exists("no-such-stop-file"):  # break: BuiltinFunctionBreak
            return x
        return y + 1

    return step, (torch.randn(3),)


def case_checkpoint_name_from_path():
    def step(x, folder):
        target = pathlib.Path(folder) / "last.pt"
        return x * 2, target.suffix

    return step, (torch.randn(3), "runs")


def case_environment_switch():
    def attend(q):
        if os.getenv("USE_SLOW_ATTENTION", "0").lower() in {"1", "true"}:
            return q
        return F.scaled_dot_product_attention(q, q, q, is_causal=True)

    return attend, (torch.randn(1, 2, 3, 4),)


def case_memory_cleanup_between_stages():
    def stages(x):
        hidden = x.relu()
        out = hidden * 2
        del hidden
        gc.collect()  # break: BuiltinFunctionBreak
        torch.cuda.empty_cache()
        return out + 1

    return stages, (torch.randn(3),)


def case_results_put_on_queue():
    results = queue.Queue()

    def serve(x):
        y = x.sigmoid()
        results.put(y)  # break: UnsupportedOperationBreak
        return y.sum()

    return serve, (torch.randn(3),)


def case_progress_written_to_stdout():
    def step(x):
        y = x + 1
        sys.stdout.write(".")  # break: SideEffectBreak
        sys.stdout.flush()  # break: SideEffectBreak
        return y * 2

    return step, (torch.randn(3),)


def case_child_holds_weak_parent():
    class Head(nn.Module):
        def forward(self, x):
            return x @ self.parent().embed.weight.T

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(5, 3), Head()
            self.head.parent = weakref.ref(self)

        def forward(self, ids):
            return self.head(self.embed(ids))

    return Model(), (torch.tensor([1, 2]),)


def case_cached_property_mask():
    class Causal(nn.Module):
        @functools.cached_property
        def mask(self):
            return torch.ones(3, 3).tril()

        def forward(self, x):
            return x * self.mask  # break: UnsupportedOperationBreak

    return Causal(), (torch.randn(3, 3),)


def case_single_dispatch_to_device():
    @functools.singledispatch
    def cast(value):
        return value

    @cast.register
    def _(value: torch.Tensor):
        return value.float()

    def step(batch):
        return cast(batch["x"]) * cast(batch["scale"])  # break: UnsupportedIteratorBreak

    return step, ({"x": torch.ones(2, dtype=torch.long), "scale": 2},)


def case_nested_batch_moved_recursively():
    def move(value):
        if torch.is_tensor(value):
            return value.to("cpu", non_blocking=True)
        if isinstance(value, collections.abc.Mapping):
            return type(value)({k: move(v) for k, v in value.items()})
        if isinstance(value, (list, tuple)):
            return type(value)(map(move, value))
        return value

    def step(batch):
        batch = move(batch)
        return batch["x"] + sum(batch["extra"])

    return step, ({"x": torch.ones(2), "extra": [torch.ones(2), 1]},)


def case_match_on_pooling_mode():
    def pool(x, spec):
        match spec:
            case {"kind": "top", "k": int(k)}:
                return x.topk(k).values.mean()
            case ["mean", *dims]:
                return x.mean(dims)
            case _:
                raise ValueError(spec)

    return pool, (torch.randn(5), {"kind": "top", "k": 2})


def case_flag_enum_selects_outputs():
    class Want(enum.Flag):
        LOGITS = enum.auto()
        HIDDEN = enum.auto()

    def run(x, want):
        out = []
        if want & Want.LOGITS:
            out.append(x.softmax(-1))
        if Want.HIDDEN in want:
            out.append(x)
        return out

    return run, (torch.randn(3), Want.LOGITS | Want.HIDDEN)


def case_runtime_protocol_check():
    @typing.runtime_checkable
    class Scaled(typing.Protocol):
        def scale(self): ...

    class Adapter:
        def scale(self):
            return 0.5

    def run(x, adapter):
        if isinstance(adapter, Scaled):
            x = x * adapter.scale()
        return x

    return run, (torch.randn(3), Adapter())


def case_abstract_scheduler():
    class Schedule(abc.ABC):
        @abc.abstractmethod
        def value(self, t): ...

        @classmethod
        def default(cls):
            return cls()

    class Cosine(Schedule):
        def value(self, t):
            return torch.cos(t * math.pi / 2)

    def noise(x, t):
        return x * Cosine.default().value(t)

    return noise, (torch.randn(3), torch.rand(3))


def case_state_updated_with_replace():
    @dataclasses.dataclass(frozen=True)
    class State:
        hidden: torch.Tensor
        steps: int = 0
        history: list = dataclasses.field(default_factory=list)

    def advance(state):
        state = dataclasses.replace(state, hidden=state.hidden.tanh(), steps=state.steps + 1)
        return {f.name: getattr(state, f.name) for f in dataclasses.fields(state)}

    return advance, (State(torch.randn(3)),)


def case_outputs_flattened_with_asdict():
    @dataclasses.dataclass
    class Losses:
        main: torch.Tensor
        extra: torch.Tensor

    def total(x):
        parts = dataclasses.asdict(Losses(x.mean(), x.std()))  # break: UnsupportedOperationBreak
        return sum(parts.values())

    return total, (torch.randn(3),)


def case_attribute_dict_config():
    class Config(dict):
        __getattr__ = dict.__getitem__
        __setattr__ = dict.__setitem__

    def run(x, config):
        config.calls = config.get("calls", 0) + 1  # break: BuiltinFunctionBreak
        return x * config.scale  # break: UnsupportedOperationBreak

    return run, (torch.randn(3), Config(scale=2.0))


def case_chained_defaults():
    defaults = types.MappingProxyType({"eps": 1e-5, "scale": 1.0})

    def run(x, overrides):
        options = collections.ChainMap(overrides, defaults)
        return x * options["scale"] + options["eps"]

    return run, (torch.randn(3), {"scale": 2.0})


def case_token_frequencies_with_counter():
    def penalise(logits, history):
        for token, count in collections.Counter(history).most_common(2):  # break: BuiltinFunctionBreak
            logits[token] -= 0.1 * count
        return logits

    return penalise, (torch.randn(5), [1, 2, 2, 4])


def case_einsum_equation_built():
    def contract(x, w):
        letters = string.ascii_lowercase[: x.dim() - 1]
        equation = "{0}y,yz->{0}z".format(letters)
        return torch.einsum(equation, x, w)

    return contract, (torch.randn(2, 3, 4), torch.randn(4, 2))


def case_offsets_from_accumulate():
    def unpack(flat, shapes):
        sizes = [functools.reduce(operator.mul, shape, 1) for shape in shapes]
        edges = list(itertools.accumulate(sizes, initial=0))
        return [flat[a:b].view(s) for (a, b), s in zip(itertools.pairwise(edges), shapes)]

    return unpack, (torch.randn(10), [(2, 2), (2, 3)])


def case_pairs_of_views():
    def loss(views):
        pairs = list(itertools.permutations(range(len(views)), 2))
        return sum(F.cosine_similarity(views[i], views[j]).mean() for i, j in pairs) / len(pairs)

    return loss, ([torch.randn(2, 3) for _ in range(3)],)


def case_exit_stack_of_modes():
    def run(x, frozen):
        with contextlib.ExitStack() as stack:
            if frozen:
                stack.enter_context(torch.no_grad())  # break: UnsupportedTorchAPIBreak
            stack.enter_context(torch.autocast("cpu", enabled=False))
            return x @ x.T

    return run, (torch.randn(2, 3), True)


def case_warnings_silenced_around_op():
    def run(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # break: SideEffectBreak
            y = x.std()
        return x / y

    return run, (torch.randn(3),)


def case_profiler_ranges():
    def run(x):
        with torch.profiler.record_function("mlp"):
            y = F.gelu(x)
        return y + x

    return run, (torch.randn(3),)


def case_attention_backend_chosen():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(q):
        with sdpa_kernel([SDPBackend.MATH]):
            return F.scaled_dot_product_attention(q, q, q)

    return attend, (torch.randn(1, 2, 3, 4),)


def case_matmul_precision_toggled():
    def run(x):
        before = torch.get_float32_matmul_precision()  # break: UnsupportedOperationBreak
        torch.set_float32_matmul_precision("highest")
        y = x @ x.T
        torch.set_float32_matmul_precision(before)
        return y

    return run, (torch.randn(2, 3),)


def case_forked_rng_for_noise():
    def run(x):
        with torch.random.fork_rng(devices=[]):  # break: UnsupportedOperationBreak
            noise = torch.randn_like(x)
        return x + noise

    return run, (torch.randn(3),)


def case_reversible_block_saves_rng():
    class Block(nn.Module):
        def forward(self, x):
            self.state = torch.get_rng_state()  # break: UnsupportedRandomAPIBreak
            return F.dropout(x, 0.1, self.training)

    return Block(), (torch.randn(3),)


def case_world_size_if_distributed():
    def reduce(loss):
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            loss = loss / torch.distributed.get_world_size()
        return loss * 2

    return reduce, (torch.randn(3),)


def case_teacher_switched_to_eval():
    class Distil(nn.Module):
        def __init__(self):
            super().__init__()
            self.teacher = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
            self.student = nn.Linear(3, 3)

        def forward(self, x):
            self.teacher.eval()
            with torch.inference_mode():
                soft = self.teacher(x).softmax(-1)
            return F.kl_div(self.student(x).log_softmax(-1), soft.clone(), reduction="batchmean")

    return Distil(), (torch.randn(2, 3),)


def case_backbone_frozen_in_forward():
    class Probe(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = nn.Linear(3, 3), nn.Linear(3, 2)

        def forward(self, x):
            self.backbone.requires_grad_(False)  # break: UnsupportedTorchAPIBreak
            return self.head(self.backbone(x))

    return Probe(), (torch.randn(2, 3),)


def case_weight_decay_by_name():
    model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))

    def loss(x):
        decay = sum(p.norm() for name, p in model.named_parameters() if not name.endswith("bias"))
        return model(x.to(next(model.parameters()).dtype)).mean() + 1e-4 * decay

    return loss, (torch.randn(2, 3),)


def case_weights_averaged_through_state_dict():
    fast, slow = nn.Linear(3, 3), nn.Linear(3, 3)

    def sync(x):
        mixed = {k: 0.5 * (v + slow.state_dict()[k]) for k, v in fast.state_dict().items()}
        slow.load_state_dict(mixed)  # break: UnsupportedOperationBreak
        return slow(x)

    return sync, (torch.randn(2, 3),)


def case_parameters_as_one_vector():
    model = nn.Linear(3, 2)

    def drift(anchor):
        vector = nn.utils.parameters_to_vector(model.parameters())
        return (vector - anchor).square().sum()

    return drift, (torch.randn(8),)


def case_clip_gradients_after_the_fact():
    model = nn.Linear(3, 2)
    model(torch.randn(2, 3)).sum().backward()

    def clip(scale):
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        return norm * scale

    return clip, (torch.tensor(2.0),)


def case_learning_rate_scheduler_step():
    model = nn.Linear(3, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)

    def step(x):
        loss = model(x).mean()
        scheduler.step()  # break: InlineCallBreak
        return loss * scheduler.get_last_lr()[0]  # break: InlineCallBreak

    return step, (torch.randn(2, 3),)


def case_spectral_norm_discriminator():
    class Critic(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.utils.spectral_norm(nn.Linear(3, 4))
            self.last = nn.utils.parametrizations.weight_norm(nn.Linear(4, 1))

        def forward(self, x):
            return self.last(F.leaky_relu(self.first(x), 0.2))

    return Critic(), (torch.randn(2, 3),)


def case_batch_norm_cumulative_average():
    class Stem(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(3, momentum=None)

        def forward(self, x):
            return self.norm(x).relu()  # break: DataDependencyOperationBreak

    return Stem(), (torch.randn(4, 3),)


def case_decoder_with_causal_mask():
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)
            self.stack = nn.TransformerDecoder(layer, 1)

        def forward(self, target, memory):
            mask = nn.Transformer.generate_square_subsequent_mask(target.size(1))
            return self.stack(target, memory, tgt_mask=mask)  # break: DataDependencyOperationBreak

    return Decoder(), (torch.randn(2, 3, 8), torch.randn(2, 4, 8))


def case_gaussian_likelihood_loss():
    def loss(mean, log_var, target):
        return F.gaussian_nll_loss(mean, target, log_var.exp())  # break: DataDependencyOperationBreak

    return loss, (torch.randn(4), torch.randn(4), torch.randn(4))


def case_mixture_density_head():
    D = torch.distributions

    def loss(logits, means, y):
        mixture = D.MixtureSameFamily(D.Categorical(logits=logits), D.Normal(means, 1.0))
        return -mixture.log_prob(y).mean()

    return loss, (torch.randn(2, 3), torch.randn(2, 3), torch.randn(2))


def case_latent_kl_divergence():
    D = torch.distributions

    def loss(mean, scale):
        posterior = D.Independent(D.Normal(mean, F.softplus(scale)), 1)
        prior = D.Independent(D.Normal(torch.zeros_like(mean), 1.0), 1)
        return D.kl_divergence(posterior, prior).mean() + posterior.rsample().sum()  # break: BuiltinFunctionBreak

    return loss, (torch.randn(2, 3), torch.randn(2, 3))


def case_fake_quantize_with_observed_range():
    def quantize(x):
        low, high = torch.aminmax(x)
        scale = (high - low) / 255
        q = torch.quantize_per_tensor(x, scale, torch.tensor(128), torch.quint8)
        return q.dequantize()

    return quantize, (torch.randn(6),)


def case_unpack_four_bit_weights():
    def linear(x, packed, scale):
        nibbles = torch.stack([packed & 0xF, packed >> 4], -1).flatten(-2)
        return F.linear(x, (nibbles.to(x.dtype) - 8) * scale)

    return linear, (torch.randn(2, 4), torch.ones(3, 2, dtype=torch.uint8), torch.rand(3, 1))


def case_magnitude_pruning_tensor_k():
    def prune(weight, sparsity):
        k = (sparsity * weight.numel()).long()
        cut = weight.abs().flatten().kthvalue(k).values  # break: DataDependencyOperationBreak
        return weight * (weight.abs() > cut)

    return prune, (torch.randn(3, 4), torch.tensor(0.5))


def case_tied_weights_checked_by_pointer():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.out = nn.Embedding(5, 3), nn.Linear(3, 5)

        def forward(self, ids):
            hidden = self.embed(ids)
            if self.embed.weight.data_ptr() == self.out.weight.data_ptr():  # break: UnsupportedOperationBreak
                hidden = hidden * 3**-0.5
            return self.out(hidden)

    return Tied(), (torch.tensor([1, 2]),)


def case_chunk_size_from_bytes():
    def run(x):
        rows = max(1, 32 // (x.element_size() * x.stride(0)))
        if not x.is_contiguous():
            x = x.contiguous()
        return torch.cat([part.exp() for part in x.split(rows)]), x.nbytes

    return run, (torch.randn(4, 4),)


def case_buffer_registered_when_longer():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.arange(2.0), persistent=False)

        def forward(self, x):
            if x.size(0) > self.table.size(0):
                self.register_buffer("table", torch.arange(float(x.size(0))), persistent=False)
            return x + self.table[: x.size(0)]

    return Table(), (torch.randn(4),)


def case_temperature_clamped_through_data():
    class Clip(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.tensor(2.0))

        def forward(self, a, b):
            self.scale.data = torch.clamp(self.scale.data, 0, np.log(100))
            return a @ b.t() * self.scale.exp()

    return Clip(), (torch.randn(2, 3), torch.randn(2, 3))


def case_image_tokens_spliced_in():
    def splice(embeds, ids, image):
        slots = (ids == 9).unsqueeze(-1).expand_as(embeds)
        if slots.sum() != image.numel():  # break: DataDependencyControlFlowBreak
            raise ValueError("image features do not fit their slots")
        return embeds.masked_scatter(slots, image)

    return splice, (torch.randn(4, 2), torch.tensor([1, 9, 9, 2]), torch.randn(2, 2))


def case_grid_positions_from_size_tensor():
    def positions(grid):
        out = []
        for height, width in grid:
            out.append(torch.arange(height).unsqueeze(1).expand(-1, width).flatten())  # break: DataDependencyOperationBreak
        return torch.cat(out)

    return positions, (torch.tensor([[2, 2], [1, 3]]),)


def case_deformable_levels_split():
    def levels(value, shapes):
        parts = value.split([h * w for h, w in shapes], dim=0)  # break: DataDependencyOperationBreak
        return [part.mean(0) for part in parts]

    return levels, (torch.randn(5, 3), torch.tensor([[2, 2], [1, 1]]))


def case_shifted_window_mask():
    def mask(x):
        regions = torch.zeros(4, 4)
        cuts = (slice(0, -2), slice(-2, -1), slice(-1, None))
        for number, (rows, columns) in enumerate(itertools.product(cuts, cuts)):
            regions[rows, columns] = number
        return torch.roll(x, shifts=(-1, -1), dims=(0, 1)).masked_fill(regions != 0, -100.0)

    return mask, (torch.randn(4, 4),)


def case_masked_autoencoder_shuffle():
    def mask(x, ratio):
        keep = int(x.shape[1] * (1 - ratio))
        order = torch.rand(x.shape[:2]).argsort(1)
        return torch.gather(x, 1, order[:, :keep, None].repeat(1, 1, x.shape[2]))

    return mask, (torch.randn(2, 8, 3), 0.75)


def case_cutmix_box_with_numpy():
    def cutmix(images):
        size = images.size(-1)
        centre = np.random.randint(size)  # break: UnsupportedRandomAPIBreak
        low, high = np.clip(centre - 1, 0, size), np.clip(centre + 1, 0, size)
        images[..., low:high] = images.flip(0)[..., low:high]  # break: UnsupportedOperationBreak
        return images

    return cutmix, (torch.randn(2, 4, 4),)


def case_random_flip_by_torch_coin():
    def flip(image):
        return image.flip(-1) if torch.rand(1) < 0.5 else image  # break: DataDependencyControlFlowBreak

    return flip, (torch.randn(3, 4),)


def case_replay_buffer_sample():
    memory = [torch.randn(3) for _ in range(5)]

    def learn(weight):
        batch = torch.stack(random.sample(memory, 2))  # break: UnsupportedRandomAPIBreak
        return (batch @ weight).mean()

    return learn, (torch.randn(3),)


def case_seeded_numpy_generator():
    rng = np.random.default_rng(0)

    def perturb(x):
        noise = rng.normal(size=tuple(x.shape))  # break: UnsupportedRandomAPIBreak
        return x + torch.as_tensor(noise, dtype=x.dtype)

    return perturb, (torch.randn(3),)


def case_area_under_curve_in_numpy():
    def area(scores, labels):
        order = np.argsort(-scores.detach().cpu().numpy())
        hits = labels.cpu().numpy()[order]
        curve = np.cumsum(hits) / hits.sum()
        return torch.tensor(np.trapezoid(curve))  # break: UnsupportedNumPyAPIBreak

    return area, (torch.rand(4), torch.tensor([1.0, 0.0, 1.0, 0.0]))


def case_percentile_clip_in_numpy():
    def normalise(volume):
        low, high = np.percentile(volume.numpy(), [1, 99])
        return (volume - low) / (high - low)

    return normalise, (torch.randn(4, 4),)


def case_crop_to_foreground():
    def crop(image):
        rows, columns = torch.where(image > 0)  # break: DataDependencyDynamicShapeBreak
        return image[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]  # break: DataDependencyOperationBreak

    return crop, (torch.eye(4),)


def case_class_names_looked_up():
    names = ["cat", "dog", "bird"]

    def predict(logits):
        probs = logits.softmax(-1)
        return names[probs.argmax()], probs  # break: DataDependencyOperationBreak

    return predict, (torch.randn(3),)


def case_vocabulary_dict_lookup():
    words = {0: "a", 1: "b", 2: "c"}

    def decode(logits):
        return " ".join(words[int(i)] for i in logits.argmax(-1))  # break: DataDependencyOperationBreak

    return decode, (torch.eye(3),)


def case_rounded_metric():
    def accuracy(logits, labels):
        hits = (logits.argmax(1) == labels).float().mean()
        return round(100 * hits.item(), 2)  # break: DataDependencyOperationBreak

    return accuracy, (torch.eye(3), torch.arange(3))


def case_python_min_of_losses():
    def pit(a, b):
        losses = [F.l1_loss(a, b), F.l1_loss(a, b.flip(0))]
        return min(losses)

    return pit, (torch.randn(2, 3), torch.randn(2, 3))


def case_index_of_smallest_loss():
    def pit(a, b):
        losses = [F.l1_loss(a, b), F.l1_loss(a, b.flip(0))]
        best = min(range(2), key=lambda i: losses[i])  # break: UnsupportedOperationBreak
        return losses[best]

    return pit, (torch.randn(2, 3), torch.randn(2, 3))


def case_all_finished_over_list():
    def step(states, done):
        if all(flag.all() for flag in done):  # break: DataDependencyControlFlowBreak
            return states
        return states + 1

    return step, (torch.randn(2), [torch.tensor([True]), torch.tensor([False])])


def case_viterbi_backtrace():
    def decode(emissions, transitions):
        score, pointers = emissions[0], []
        for emission in emissions[1:]:
            score, back = (score[:, None] + transitions).max(0)
            score = score + emission
            pointers.append(back)
        path = [score.argmax()]
        for back in reversed(pointers):
            path.append(back[path[-1]])  # break: DataDependencyOperationBreak
        return torch.stack(path[::-1])

    return decode, (torch.randn(3, 2), torch.randn(2, 2))


def case_selective_scan_loop():
    def scan(u, decay):
        state, outputs = u.new_zeros(u.size(1)), []
        for step in u.unbind(0):
            state = torch.addcmul(step, state, decay.exp())
            outputs += [state]
        return torch.stack(outputs)

    return scan, (torch.randn(4, 3), torch.randn(3))


def case_packed_documents_tensor_split():
    def documents(tokens, ends):
        return [part.mean(0) for part in torch.tensor_split(tokens, ends)]  # break: DataDependencyOperationBreak

    return documents, (torch.randn(6, 2), torch.tensor([2, 5]))


def case_nested_tensor_padding():
    def pad(rows):
        nested = torch.nested.nested_tensor(rows)  # break: UnsupportedOperationBreak
        return nested.to_padded_tensor(0.0)  # break: UnsupportedOperationBreak

    return pad, ([torch.randn(2), torch.randn(3)],)


def case_stop_tokens_with_isin():
    def finished(tokens, done):
        done |= torch.isin(tokens, torch.tensor([0, 2]))
        torch._assert(tokens.dim() == 1, "one token for each row")
        return tokens.where(~done, 0), done.count_nonzero()

    return finished, (torch.tensor([1, 2]), torch.zeros(2, dtype=torch.bool))


def case_outputs_compared_with_assert_close():
    def check(x):
        fused = F.silu(x)
        torch.testing.assert_close(fused, x * x.sigmoid())  # break: DataDependencyControlFlowBreak
        return fused

    return check, (torch.randn(3),)


def case_batches_from_data_loader():
    loader = torch.utils.data.DataLoader(torch.randn(4, 3), batch_size=2)

    def evaluate(weight):
        total = 0
        for batch in loader:  # break: UnsupportedIteratorBreak
            total = total + (batch @ weight).sum()
        return total

    return evaluate, (torch.randn(3),)


def case_samples_collated():
    def batch(samples):
        merged = torch.utils.data.default_collate(samples)  # break: UnsupportedTorchAPIBreak
        return merged["x"].mean(0)

    return batch, ([{"x": torch.randn(3)}, {"x": torch.randn(3)}],)


def case_gradient_reversal_and_hook():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return x.view_as(x)

        @staticmethod
        def backward(ctx, grad):
            return grad.neg() * ctx.weight, None

    def run(x):
        hidden = x * 2
        hidden.register_hook(lambda grad: grad.clamp(-1, 1))
        return Reverse.apply(hidden, 0.3)

    return run, (torch.randn(3, requires_grad=True),)


def case_temporary_hook_for_features():
    net = nn.Sequential(nn.Linear(3, 3), nn.ReLU())

    def features(x):
        seen = []
        handle = net[0].register_forward_hook(lambda module, args, out: seen.append(out))  # break: UnsupportedOperationBreak
        net(x)
        handle.remove()  # break: UnsupportedOperationBreak
        return seen[0]

    return features, (torch.randn(2, 3),)


def case_layers_sliced_for_early_exit():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(*(nn.Linear(3, 3) for _ in range(3)))
            self.gains = nn.ParameterList([nn.Parameter(torch.ones(3)) for _ in range(2)])

        def forward(self, x):
            x = self.body[:2](x)
            return nn.Softmax(dim=-1)(x * self.gains[-1])

    return Net(), (torch.randn(2, 3),)


def case_logger_level_guard():
    log = logging.getLogger("applied")

    def run(x):
        y = x.relu()
        if log.isEnabledFor(logging.DEBUG):  # break: SideEffectBreak
            log.debug("mean %s", y.mean())
        return y + 1

    return run, (torch.randn(3),)


def case_version_dependent_keyword():
    def grid(x):
        major, minor = map(int, torch.__version__.split(".")[:2])
        extra = {"indexing": "ij"} if (major, minor) >= (1, 10) else {}
        return torch.stack(torch.meshgrid(x, x, **extra))

    return grid, (torch.randn(3),)


def case_optional_kernel_import():
    def norm(x):
        try:
            from fused_kernels_not_installed import rms_norm  # break: UnsupportedOperationBreak
        except ImportError:
            rms_norm = F.rms_norm
        return rms_norm(x, x.shape[-1:])

    return norm, (torch.randn(2, 3),)


def case_reshape_falls_back_on_error():
    def flatten(x):
        x = x.transpose(0, 1)
        try:
            return x.reshape(-1) * 2
        except RuntimeError as error:
            raise ValueError(textwrap.dedent("  cannot flatten")) from error

    return flatten, (torch.randn(2, 3),)


def case_kv_cache_deep_copied():
    def branch(cache, x):
        fork = copy.deepcopy(cache)  # break: UnsupportedOperationBreak
        fork["keys"].append(x)
        return torch.stack(fork["keys"])

    return branch, ({"keys": [torch.randn(3)]}, torch.randn(3))


def case_attribute_tagged_on_tensor():
    def run(x):
        y = x * 2
        y.is_scaled = True
        return y + 1 if getattr(y, "is_scaled", False) else y

    return run, (torch.randn(3),)


def case_timer_context_manager():
    times = {}

    @contextlib.contextmanager
    def timer(name):
        start = time.monotonic()  # break: BuiltinFunctionBreak
        yield
        times[name] = time.monotonic() - start

    def run(x):
        with timer("mlp"):
            x = x.relu()
        return x + 1

    return run, (torch.randn(3),)


def case_arguments_captured_with_locals():
    def inner(x, scale, shift):
        return x * scale + shift

    def run(x, scale=2.0, shift=1.0):
        options = {k: v for k, v in locals().items() if k in ("scale", "shift")}
        return inner(x, **options)

    return run, (torch.randn(3),)


def case_activation_by_eval():
    def run(x, name):
        activation = eval("F." + name)  # break: BuiltinFunctionBreak
        return activation(x)

    return run, (torch.randn(3), "relu")


def case_legacy_constructors():
    def run(x):
        noise = torch.autograd.Variable(x.data.new(x.size()).normal_())  # break: BuiltinFunctionBreak
        index = torch.LongTensor([0, 2])
        return (x + noise).type(torch.FloatTensor)[index]

    return run, (torch.randn(3),)


def case_fill_value_and_padding_from_tensors():
    def pad(x, length):
        filler = torch.full((2,), x.min())
        return F.pad(torch.cat([x, filler]), (0, length - x.size(0)))  # break: DataDependencyOperationBreak

    return pad, (torch.randn(3), torch.tensor(6))


# Longer programs, in which a value meets a break or passes through other code


def case_euler_sampler_over_sigmas():
    net = nn.Linear(3, 3)

    def sample(x, sigmas):
        for sigma, following in zip(sigmas[:-1], sigmas[1:]):
            slope = (x - net(x)) / sigma
            x = x + slope * (following - sigma)
        return x

    return sample, (torch.randn(2, 3), torch.tensor([1.0, 0.5, 0.1]))


def case_sampler_looks_up_each_timestep():
    class Scheduler:
        def __init__(self):
            self.timesteps = torch.tensor([4, 2, 0])
            self.alphas = torch.linspace(0.9, 0.1, 5)

        def step(self, x, t):
            alpha = self.alphas[t]  # break: DataDependencyOperationBreak
            previous = self.alphas[t - 2] if t >= 2 else torch.tensor(1.0)  # break: DataDependencyControlFlowBreak
            return x * (previous / alpha).sqrt()

    scheduler = Scheduler()

    def sample(x):
        for t in scheduler.timesteps:
            x = scheduler.step(x, t)
        return x

    return sample, (torch.randn(2, 3),)


def case_guidance_batch_from_scalar_timestep():
    def guide(x, t, scale):
        if not torch.is_tensor(t):
            t = torch.tensor([t], device=x.device)
        elif t.ndim == 0:
            t = t[None]
        plain, prompted = (torch.cat([x] * 2) * t.expand(2 * len(x))[:, None]).chunk(2)
        return torch.lerp(plain, prompted, scale)

    return guide, (torch.randn(2, 3), torch.tensor(3), 7.5)


def case_per_class_boxes():
    def keep_best(boxes, scores):
        return boxes[scores.argmax()]  # break: DataDependencyOperationBreak

    def detect(boxes, scores, labels):
        out = {}
        for label in labels.unique().tolist():  # break: DataDependencyDynamicShapeBreak
            chosen = labels == label
            out[label] = keep_best(boxes[chosen], scores[chosen])  # break: DataDependencyDynamicShapeBreak
        return out

    return detect, (torch.rand(4, 4), torch.rand(4), torch.tensor([0, 1, 1, 0]))


def case_matcher_on_host():
    def greedy(cost):
        rows = np.arange(len(cost))
        return rows, cost.argmin(1)

    def loss(pred, target):
        with torch.no_grad():
            cost = torch.cdist(pred, target, p=1).cpu().numpy()
        rows, columns = (torch.as_tensor(index, dtype=torch.int64) for index in greedy(cost))
        return F.l1_loss(pred[rows], target[columns])

    return loss, (torch.rand(3, 4), torch.rand(2, 4))


def case_hard_negative_mining():
    def loss(losses, positive):
        count = positive.long().sum(dim=1, keepdim=True)
        rank = losses.masked_fill(positive, 0).argsort(1, descending=True).argsort(1)
        negative = rank < torch.clamp(3 * count, max=positive.size(1) - 1)
        total = losses[positive | negative].sum()  # break: DataDependencyDynamicShapeBreak
        return total / max(count.sum().item(), 1)  # break: DataDependencyOperationBreak

    return loss, (torch.rand(2, 5), torch.eye(2, 5, dtype=torch.bool))


def case_ppo_early_stop_on_kl():
    def update(new, old, advantage):
        ratio = (new - old).exp()
        loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        stats = dict(kl=(old - new).mean().item(), clipped=((ratio - 1).abs() > 0.2).float().mean())  # break: DataDependencyOperationBreak
        if stats["kl"] > 10:
            return None, stats
        return loss * 0.5, stats

    return update, (torch.rand(4), torch.rand(4), torch.randn(4))


def case_returns_from_numpy_rewards():
    def returns(values, rewards, dones):
        out, running = np.zeros_like(rewards), 0.0
        for t in reversed(range(len(rewards))):
            running = rewards[t] + 0.99 * running * (1 - dones[t])
            out[t] = running
        return torch.from_numpy(out).float() - values

    return returns, (torch.rand(3), np.ones(3), np.zeros(3))


def case_epsilon_greedy_action():
    policy = nn.Linear(3, 2)

    def act(observation, epsilon):
        state = torch.as_tensor(observation, dtype=torch.float32).unsqueeze(0)
        if np.random.random() < epsilon:  # break: UnsupportedRandomAPIBreak
            return 0
        return int(policy(state).argmax(dim=1)[0])  # break: DataDependencyOperationBreak

    return act, (np.ones(3), 0.0)


def case_left_padding_positions():
    def prepare(ids, mask, past):
        positions = (mask.long().cumsum(-1) - 1).masked_fill_(mask == 0, 1)
        seen = past[0][0].shape[-2] if past else 0
        last = ids.ne(0).int().argmin(-1) - 1
        return positions[:, seen:], ids[torch.arange(len(ids)), last % ids.shape[-1]]

    past = ((torch.zeros(1, 2, 4),),)
    return prepare, (torch.tensor([[1, 2, 0]]), torch.tensor([[1, 1, 0]]), past)


def case_banned_ngrams_from_history():
    def ban(ids, scores):
        banned = collections.defaultdict(set)
        tokens = ids[0].tolist()  # break: DataDependencyOperationBreak
        for first, second in zip(tokens, tokens[1:]):
            banned[first].add(second)
        scores[0, sorted(banned[tokens[-1]])] = -math.inf
        return scores.softmax(-1)

    return ban, (torch.tensor([[1, 2, 1]]), torch.randn(1, 4))


def case_streamer_receives_tokens():
    class Streamer:
        def __init__(self):
            self.tokens = []

        def put(self, value):
            self.tokens.extend(value.cpu().tolist())  # break: DataDependencyOperationBreak

    streamer = Streamer()

    def step(logits):
        token = torch.multinomial(logits.softmax(-1), 1).squeeze(1)
        streamer.put(token)
        return F.one_hot(token, 4)

    return step, (torch.randn(2, 4),)


def case_lora_adapters_by_name():
    class Lora(nn.Linear):
        def __init__(self):
            super().__init__(3, 3)
            self.down = nn.ModuleDict({"a": nn.Linear(3, 1, bias=False)})
            self.up = nn.ModuleDict({"a": nn.Linear(1, 3, bias=False)})
            self.active, self.merged = ["a", "b"], set()

        def forward(self, x, *args, **kwargs):
            out = super().forward(x)
            for name in self.active:
                if name not in self.down.keys() or name in self.merged:
                    continue
                out += self.up[name](self.down[name](x.to(self.down[name].weight.dtype)))
            return out

    return Lora(), (torch.randn(2, 3),)


def case_capacity_limited_router():
    def route(logits):
        gates = logits.softmax(1)
        choice = F.one_hot(gates.argmax(1), num_classes=gates.size(1))
        capacity = torch.ceil(torch.tensor(len(gates) / gates.size(1) * 1.25)).long()
        slot = (choice.cumsum(0) * choice).sum(1) - 1
        return F.one_hot(slot.clamp(max=capacity - 1), num_classes=capacity)

    return route, (torch.randn(4, 2),)


def case_dense_batch_from_graph_index():
    def densify(x, batch):
        graphs = int(batch.max()) + 1  # break: DataDependencyOperationBreak
        counts = batch.new_zeros(graphs).scatter_add_(0, batch, torch.ones_like(batch))
        widest = counts.max()
        dense = x.new_zeros(graphs * widest, x.size(1))  # break: DataDependencyOperationBreak
        return dense.view(graphs, -1, x.size(1))

    return densify, (torch.randn(3, 2), torch.tensor([0, 0, 1]))


def case_periods_from_spectrum():
    def fold(x):
        amplitude = torch.fft.rfft(x).abs().mean(0)
        amplitude[0] = 0
        top = amplitude.topk(2).indices.detach().cpu().numpy()
        periods = x.shape[1] // top
        return [x[:, : periods[k]].mean() for k in range(2)]  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return fold, (torch.randn(2, 8),)


def case_sparse_attention_sample_size():
    def sample(keys):
        length = keys.shape[1]
        count = 2 * np.ceil(np.log(length)).astype("int").item()  # break: UnsupportedNumPyAPIBreak
        count = count if count < length else length
        return keys[:, torch.randint(length, (count,))]

    return sample, (torch.randn(2, 8),)


def case_channel_groups_from_numpy_config():
    class Split(nn.Module):
        def __init__(self):
            super().__init__()
            self.edges = np.cumsum([0, 1, 3])

        def forward(self, x):
            return [x[:, a:b].mean(1) for a, b in zip(self.edges, self.edges[1:])]  # break: DataDependencyOperationBreak

    return Split(), (torch.randn(2, 4),)


def case_warns_once_through_flag():
    class Resize(nn.Module):
        warned = False

        def forward(self, x):
            if x.shape[-1] % 2 and not Resize.warned:
                Resize.warned = True
                warnings.warn(f"odd size {tuple(x.shape)}", stacklevel=2)  # break: SideEffectBreak
            return F.avg_pool1d(x, 2, ceil_mode=True)

    return Resize(), (torch.randn(1, 2, 5),)


def case_output_class_with_post_init():
    @dataclasses.dataclass
    class Output(collections.OrderedDict):
        logits: torch.Tensor = None
        loss: torch.Tensor = None

        def __post_init__(self):
            for field in dataclasses.fields(self):
                if (value := getattr(self, field.name)) is not None:
                    self[field.name] = value

    def run(x):
        return tuple(Output(logits=x * 2).values())

    return run, (torch.randn(3),)


def case_boxes_wrapper_indexed():
    class Boxes:
        def __init__(self, data):
            self.data = data.reshape(-1, 4)

        def __len__(self):
            return self.data.shape[0]

        def __getitem__(self, item):
            return Boxes(self.data[item])  # break: DataDependencyDynamicShapeBreak

        def nonempty(self):
            return (self.data[:, 2:] > self.data[:, :2]).all(1)

    def clean(data):
        boxes = Boxes(data)
        boxes = boxes[boxes.nonempty()]
        return boxes.data * 2 if boxes else data

    return clean, (torch.tensor([[0.0, 0, 1, 1], [1, 1, 0, 0]]),)


def case_transforms_composed():
    def normalise(image):
        std = torch.as_tensor([0.2, 0.3], dtype=image.dtype)
        if (std == 0).any():  # break: DataDependencyControlFlowBreak
            raise ValueError("std is zero")
        return image / std.view(-1, 1, 1)

    def jitter(image):
        factor = float(torch.empty(1).uniform_(0.8, 1.2))  # break: DataDependencyOperationBreak
        return (image * factor).clamp(0, 1)

    def augment(image):
        return functools.reduce(lambda value, step: step(value), [jitter, normalise], image)

    return augment, (torch.rand(2, 3, 3),)


def case_random_op_from_list():
    def augment(image):
        ops = [torch.fliplr, torch.flipud]
        return ops[torch.randint(len(ops), (1,))](image)  # break: DataDependencyOperationBreak

    return augment, (torch.rand(3, 3),)


def case_loss_scale_shrinks_on_overflow():
    class Scaler:
        scale = 1024.0

        def overflowed(self, grads):
            for grad in grads:
                total = float(grad.float().sum())  # break: DataDependencyOperationBreak
                if total in (math.inf, -math.inf) or total != total:
                    return True
            return False

    scaler = Scaler()

    def unscale(grads):
        if scaler.overflowed(grads):
            scaler.scale /= 2
        return [grad / scaler.scale for grad in grads]

    return unscale, ([torch.randn(2), torch.randn(3)],)


def case_adam_written_by_hand():
    weight = nn.Parameter(torch.randn(3))
    weight.grad = torch.randn(3)
    state = collections.defaultdict(dict)

    @torch.no_grad()
    def step(lr):
        own = state[weight]
        if not own:
            own.update(step=0, mean=torch.zeros_like(weight))
        own["step"] += 1
        own["mean"].lerp_(weight.grad, 0.1)
        weight.addcdiv_(own["mean"], weight.grad.abs().add_(1e-8), value=-lr / (1 - 0.9 ** own["step"]))
        return weight

    return step, (0.1,)


def case_step_counter_as_tensor():
    class Warmup(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.zeros((), dtype=torch.long))

        def forward(self, x):
            self.steps += 1
            decay = min(0.999, (1 + self.steps) / (10 + self.steps))
            return x * decay * math.cos(self.steps / 100)  # break: DataDependencyOperationBreak

    return Warmup(), (torch.randn(3),)


def case_fixed_point_with_history():
    def solve(step, z):
        residuals = []
        while len(residuals) < 3:
            z, old = step(z), z
            residuals.append((z - old).norm() / (1e-5 + z.norm()))
        return z, torch.tensor(residuals)

    return (lambda x: solve(lambda z: torch.tanh(z + x), x)), (torch.randn(3),)


def case_tree_encoder_recurses():
    Node = collections.namedtuple("Node", "word children")
    embed = nn.Embedding(4, 3)

    def encode(node):
        below = sum((encode(child) for child in node.children), torch.zeros(3))
        return torch.tanh(embed.weight[node.word] + below)

    return encode, (Node(0, [Node(1, []), Node(2, [Node(3, [])])]),)


def case_sorted_by_length_then_restored():
    def encode(x, lengths):
        lengths, order = lengths.sort(descending=True)
        mask = torch.arange(lengths[0])[None] < lengths[:, None]  # break: DataDependencyOperationBreak
        pooled = (x[order, : mask.size(1)] * mask).sum(1)
        return pooled[order.argsort()]

    return encode, (torch.randn(2, 4), torch.tensor([2, 3]))


def case_spans_pooled_in_comprehension():
    def pool(hidden, spans):
        pooled = torch.stack([hidden[start:end].mean(0) for start, end in spans])  # break: DataDependencyOperationBreak
        print(pooled.shape)  # break: SideEffectBreak
        return pooled.relu()

    return pool, (torch.randn(5, 3), torch.tensor([[0, 2], [2, 5]]))


def case_dice_skips_absent_classes():
    def dice(pred, target):
        scores = []
        for label in range(3):
            p, t = pred == label, target == label
            scores.append(2 * (p & t).sum() / (p.sum() + t.sum()) if t.any() else float("nan"))  # break: DataDependencyControlFlowBreak
        return np.nanmean(scores)

    return dice, (torch.tensor([0, 1, 1]), torch.tensor([0, 1, 0]))


def case_sliding_window_inference():
    net = nn.Conv1d(1, 1, 1)

    def infer(signal):
        out, hits = torch.zeros_like(signal), torch.zeros_like(signal)
        starts = sorted({*range(0, signal.size(-1) - 3, 2), signal.size(-1) - 4})
        for window in (np.s_[..., start : start + 4] for start in starts):  # break: UnsupportedNumPyAPIBreak
            out[window] += net(signal[window])
            hits[window] += 1
        return out / hits

    return infer, (torch.randn(1, 1, 7),)


def case_mode_restored_by_generator_manager():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())

    @contextlib.contextmanager
    def evaluating(module):
        was = module.training
        try:
            yield module.eval()
        finally:
            module.train(was)

    def validate(x):
        with evaluating(model) as frozen, torch.no_grad():
            loss = frozen(x).square().mean()
        logging.getLogger("validation").info("loss %.3f", loss)  # break: SideEffectBreak
        return loss.exp()

    return validate, (torch.randn(2, 3),)


def case_adversarial_step_on_input():
    model = nn.Linear(3, 2)

    def attack(x, label):
        x = x.clone().detach().requires_grad_(True)
        loss = F.cross_entropy(model(x), label)
        (grad,) = torch.autograd.grad(loss, x)  # break: UnsupportedTorchAPIBreak
        return (x + 0.1 * grad.sign()).detach()

    return attack, (torch.randn(2, 3), torch.tensor([0, 1]))


def case_ensemble_with_stacked_state():
    models = [nn.Linear(3, 2) for _ in range(2)]
    base = copy.deepcopy(models[0])

    def predict(x):
        weights, _ = torch.func.stack_module_state(models)  # break: UnsupportedOperationBreak
        call = lambda own: torch.func.functional_call(base, own, (x,))
        return torch.vmap(call)(weights).mean(0)

    return predict, (torch.randn(4, 3),)


def case_kmeans_until_stable():
    def cluster(points):
        centres = points[:2]
        for _ in range(3):
            owner = torch.cdist(points, centres).argmin(1)
            moved = torch.zeros_like(centres).index_reduce_(0, owner, points, "mean", include_self=False)
            if torch.allclose(moved, centres):  # break: DataDependencyOperationBreak
                break
            centres = moved
        return centres

    torch.manual_seed(0)
    return cluster, (torch.randn(6, 2),)


def case_intrinsics_read_from_matrix():
    def rays(camera, size):
        fx, fy, cx, cy = camera[0, 0], camera[1, 1], camera[0, 2], camera[1, 2]
        u, v = torch.meshgrid(*(torch.arange(n) for n in size), indexing="xy")
        return torch.stack([(u - cx) / fx, (v - cy) / fy, torch.ones_like(u)], -1)

    return rays, (torch.eye(3), (2, 3))


def case_masks_resized_to_original_sizes():
    def restore(masks, sizes):
        results = []
        for mask, size in zip(masks, sizes):
            results.append(F.interpolate(mask[None, None], size=tuple(size), mode="bilinear"))  # break: DataDependencyOperationBreak
        return results

    return restore, (torch.rand(2, 3, 3), torch.tensor([[4, 4], [5, 6]]))


def case_shape_pattern_checked():
    def expect(tensor, pattern, **sizes):
        for name, size in zip(pattern.split(), tensor.shape, strict=True):
            assert sizes.setdefault(name, size) == size, f"{name} is {size} in {pattern!r}"
        return sizes

    def attend(q, k):
        sizes = expect(k, "b m d", **expect(q, "b n d"))
        return q @ k.mT / sizes["d"] ** 0.5

    return attend, (torch.randn(1, 2, 4), torch.randn(1, 3, 4))


def case_micro_batches_from_dict():
    def run(batch):
        chunks = [dict(zip(batch, parts)) for parts in zip(*(v.chunk(2) for v in batch.values()))]
        losses = map(lambda chunk: F.mse_loss(**chunk), chunks)
        return sum(itertools.islice(losses, 2)) / len(chunks)

    return run, ({"input": torch.randn(4), "target": torch.randn(4)},)


def case_layers_shuffled_with_numpy():
    layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))

    def run(x):
        for index in np.random.permutation(len(layers)):  # break: UnsupportedRandomAPIBreak
            x = layers[index](x)  # break: DataDependencyOperationBreak
        return x

    return run, (torch.randn(2, 3),)


def case_crop_offset_from_python_random():
    def crop(wave, length):
        start = random.randint(0, wave.size(-1) - length)
        return wave[..., start : start + length] * 2  # break: UnsupportedOperationBreak

    return crop, (torch.randn(2, 8), 4)


# Variations on what the cases above showed


def case_checkpointed_block_keeps_its_output():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(3, 3)

        def body(self, x):
            self.last = self.proj(x)  # break: UnsupportedOperationBreak
            return self.last.relu()

        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(self.body, x, use_reentrant=False)

    return Block(), (torch.randn(2, 3),)


def case_narrow_numpy_scalar_as_number():
    def scale(x, variance):
        return x / math.sqrt(variance)  # break: DataDependencyOperationBreak

    return scale, (torch.randn(3), np.float32(2))


def case_rows_from_numpy_order():
    def gather(x, order):
        total = 0
        for index in order:
            total = total + x[index]  # break: DataDependencyOperationBreak
        return total

    return gather, (torch.randn(3, 2), np.array([2, 0]))


def case_row_maximum_under_vmap():
    def peaks(x):
        return torch.vmap(lambda row: row[row.argmax()])(x)

    return peaks, (torch.randn(3, 4),)


def case_augmentation_picked_by_randint():
    def augment(image):
        return [image, image.flip(-1)][random.randint(0, 1)] * 2  # break: DataDependencyOperationBreak

    return augment, (torch.randn(3, 4),)


def case_attention_kernel_by_old_manager():
    def attend(q):
        with torch.backends.cuda.sdp_kernel(enable_flash=False):  # break: UnsupportedOperationBreak
            return F.scaled_dot_product_attention(q, q, q)

    return attend, (torch.randn(1, 2, 3, 4),)
