"""Graph-break cases for PyTorch: breaks in loops, handlers, context managers, generators and nested calls.

The format is that of torch_cases.py. The markers come from oracle_torch.py.
"""

import collections
import contextlib
import functools
import io
import itertools
import time
import warnings

import torch
import torch.nn.functional as F
from torch import nn


def case_break_after_clean_loop():
    def smooth(x):
        for _ in range(3):
            x = (x + x.roll(1)) / 2
        spread = x.std().item()  # break: DataDependencyOperationBreak
        print("spread", spread)  # break: SideEffectBreak
        return x / spread

    torch.manual_seed(0)
    return smooth, (torch.randn(4),)


def case_break_before_and_in_loop_shadowed():
    def smooth(x):
        print("smoothing")  # break: SideEffectBreak
        for _ in range(2):
            x = x / x.max().item()  # break: DataDependencyOperationBreak
        return x[x > 0]

    torch.manual_seed(0)
    return smooth, (torch.rand(4),)


def case_loop_header_reads_tensor():
    def gather(x, rows):
        total = torch.zeros(2)
        for row in rows.tolist():  # break: DataDependencyOperationBreak
            total = total + x[row]
        return total / total.norm().item()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return gather, (torch.randn(3, 2), torch.tensor([0, 2]))


def case_early_return_from_loop():
    def early_exit(x, weights):
        for weight in weights:
            x = x @ weight
            if x.softmax(-1).max() > 2:  # break: DataDependencyControlFlowBreak
                return x
        return x / x.norm().item()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return early_exit, (torch.randn(2), [torch.randn(2, 2), torch.randn(2, 2)])


def case_early_break_from_loop_shadowed():
    def early_exit(x, weights):
        for weight in weights:
            x = x @ weight
            if x.softmax(-1).max() > 2:  # break: DataDependencyControlFlowBreak
                break
        return x / x.norm().item()

    torch.manual_seed(0)
    return early_exit, (torch.randn(2), [torch.randn(2, 2), torch.randn(2, 2)])


def case_skip_empty_groups():
    def group_means(x, groups):
        means = []
        for group in range(3):
            member = groups == group
            if not member.any():  # break: DataDependencyControlFlowBreak
                continue
            means.append((x * member).sum() / member.sum())
        return torch.stack(means)

    torch.manual_seed(0)
    return group_means, (torch.randn(4), torch.tensor([0, 0, 2, 2]))


def case_loop_control_on_python_values():
    def run(x, skipped, limit):
        for index in itertools.count():
            if index in skipped:
                continue
            if index >= limit:
                break
            x = x * index + 1
        for size in x.shape:
            if size == 0:
                break
        else:
            x = x.relu()
        return x

    torch.manual_seed(0)
    return run, (torch.randn(3), {0, 2}, 4)


def case_while_on_shape():
    def tree_sum(x):
        while x.size(0) > 1:
            left, right = x.chunk(2)
            x = left + right
        return x

    torch.manual_seed(0)
    return tree_sum, (torch.randn(8),)


def case_while_on_tensor_then_read():
    def shrink(x):
        while x.norm() > 1:  # break: DataDependencyControlFlowBreak
            x = x / 2
        return x, x.norm().item()  # break: DataDependencyOperationBreak

    return shrink, (torch.ones(4),)


def case_while_on_item_shadowed():
    def shrink(x):
        while x.norm().item() > 1:  # break: DataDependencyOperationBreak
            x = x / 2
        return x[x > 0]

    return shrink, (torch.ones(4),)


def case_endless_loop_until_converged():
    def square_root(value):
        guess = value.clone()
        while True:
            better = (guess + value / guess) / 2
            if torch.allclose(better, guess):  # break: DataDependencyOperationBreak
                break
            guess = better
        return better

    return square_root, (torch.tensor([2.0, 9.0]),)


def case_fixed_sinkhorn_iterations():
    def sinkhorn(scores, rounds):
        plan = scores.exp()
        done = 0
        while done < rounds:
            for axis in (0, 1):
                plan = plan / plan.sum(axis, keepdim=True)
            done += 1
        return plan

    torch.manual_seed(0)
    return sinkhorn, (torch.randn(3, 3), 2)


def case_callee_of_loop_breaks_twice():
    def rescale(x):
        peak = x.abs().max().item()  # break: DataDependencyOperationBreak
        print("peak", peak)  # break: SideEffectBreak
        return x / peak

    def run(x):
        for _ in range(2):
            x = rescale(x + 1)
        return x

    torch.manual_seed(0)
    return run, (torch.randn(3),)


def case_callee_loop_then_caller_break():
    def normalise_rows(x):
        rows = []
        for row in x:
            rows.append(row / row.sum().item())  # break: DataDependencyOperationBreak
        return torch.stack(rows)

    def run(x):
        x = normalise_rows(x.exp())
        return x[x > 0.2]  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return run, (torch.randn(2, 3),)


def case_callee_of_abandoned_frame():
    def positive(x):
        return x[x > 0].sum()  # break: DataDependencyDynamicShapeBreak

    def run(x):
        totals = []
        for step in range(2):
            print("step", step)  # break: SideEffectBreak
            totals.append(positive(x + step))
        return totals

    torch.manual_seed(0)
    return run, (torch.randn(4),)


def case_three_levels_each_break():
    def inner(x):
        return x / x.max().item()  # break: DataDependencyOperationBreak

    def middle(x):
        x = inner(x.exp())
        return x[x > 0.1]  # break: DataDependencyDynamicShapeBreak

    def outer(x):
        x = middle(x * 2)
        if x.sum() > 1:  # break: DataDependencyControlFlowBreak
            x = x - 1
        return x

    torch.manual_seed(0)
    return outer, (torch.randn(4),)


def case_recursion_on_shape():
    def scan(x):
        if len(x) == 1:
            return x
        left, right = map(scan, x.chunk(2))
        return torch.cat([left, right + left[-1]])

    torch.manual_seed(0)
    return scan, (torch.randn(4),)


def case_recursion_on_data():
    def halve(x):
        if x.abs().max() <= 1:  # break: DataDependencyControlFlowBreak
            return x
        return halve(x / 2)

    return halve, (torch.tensor([3.0, 1.0]),)


def case_fallback_in_try_shadowed():
    def factor(matrix):
        try:
            lower, info = torch.linalg.cholesky_ex(matrix)
            if info > 0:  # break: DataDependencyControlFlowBreak
                raise ValueError("not positive definite")
        except ValueError:
            lower = torch.eye(2)
        return lower / lower.max().item()

    return factor, (torch.eye(2),)


def case_clean_try_then_break():
    def factor(matrix):
        try:
            lower = torch.linalg.cholesky(matrix)
        except RuntimeError:
            lower = torch.eye(2)
        peak = lower.max().item()  # break: DataDependencyOperationBreak
        print(peak)  # break: SideEffectBreak
        return lower / peak

    return factor, (torch.eye(2),)


def case_warning_in_handler_shadowed():
    def weigh(batch):
        try:
            weight = batch["weight"]
        except KeyError:
            warnings.warn("no weights given")  # break: SideEffectBreak
            weight = 1.0
        return (batch["loss"] * weight).sum().item()

    torch.manual_seed(0)
    return weigh, ({"loss": torch.randn(3)},)


def case_break_in_else_of_try():
    def weigh(batch):
        try:
            weight = batch["weight"]
        except KeyError:
            weight = 1.0
        else:
            weight = weight / weight.sum().item()  # break: DataDependencyOperationBreak
        return (batch["loss"] * weight).tolist()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return weigh, ({"loss": torch.randn(3), "weight": torch.ones(3)},)


def case_break_in_finally():
    def forward(x):
        try:
            y = x.softmax(-1)
        finally:
            print("finished")  # break: SideEffectBreak
        return y[y > 0.1]  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_flag_restored_in_finally():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())

    def evaluate(x):
        was_training = model.training
        model.eval()
        try:
            return model(x)
        finally:
            model.train(was_training)

    return evaluate, (torch.randn(2, 3),)


def case_own_exception_caught_by_caller():
    class Unfit(Exception):
        pass

    def fused(x):
        if x.size(-1) % 8:
            raise Unfit(f"width {x.size(-1)}")
        return x * 2

    def forward(x):
        try:
            return fused(x)
        except (Unfit, NotImplementedError):
            return x + x

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_callee_of_try_breaks_twice():
    def statistics_of(x):
        low = x.min().item()  # break: DataDependencyOperationBreak
        high = x.max().item()  # break: DataDependencyOperationBreak
        return (x - low) / (high - low)

    def forward(x):
        try:
            return statistics_of(x * 2)
        except ZeroDivisionError:
            return x

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_two_breaks_under_autocast():
    def forward(x, weight):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = x @ weight
            print(y.dtype)  # break: SideEffectBreak
            y = y[y > 0]  # break: DataDependencyDynamicShapeBreak
        return y.float().sum().item()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return forward, (torch.randn(2, 2), torch.randn(2, 2))


def case_two_breaks_under_profiler_label():
    def forward(x):
        with torch.profiler.record_function("select"):
            count = int((x > 0).sum())  # break: DataDependencyOperationBreak
            best = x.topk(count).values
            return best.tolist()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return forward, (torch.randn(4),)


def case_optional_no_grad():
    def encode(x, weight, frozen):
        with torch.no_grad() if frozen else contextlib.nullcontext():
            hidden = x @ weight
        with torch.set_grad_enabled(not frozen), torch.profiler.record_function("head"):
            return hidden.tanh()

    torch.manual_seed(0)
    return encode, (torch.randn(2, 2), torch.randn(2, 2), True)


def case_inference_mode_decorator():
    @torch.inference_mode()
    def predict(x):
        return x.softmax(-1).argmax(-1)

    torch.manual_seed(0)
    return predict, (torch.randn(2, 3),)


def case_no_grad_decorator_with_breaks():
    @torch.no_grad()
    def evaluate(logits, labels):
        correct = (logits.argmax(-1) == labels).sum().item()  # break: DataDependencyOperationBreak
        loss = F.cross_entropy(logits, labels).item()  # break: DataDependencyOperationBreak
        return correct, loss

    torch.manual_seed(0)
    return evaluate, (torch.randn(2, 3), torch.tensor([0, 1]))


def case_attention_backend_chosen():
    def attend(q):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, q, q, is_causal=True)

    torch.manual_seed(0)
    return attend, (torch.randn(1, 1, 3, 4),)


def case_default_device_block():
    def positions(x):
        with torch.device("cpu"):  # break: UnsupportedOperationBreak
            steps = torch.arange(len(x))
        return x + steps

    torch.manual_seed(0)
    return positions, (torch.randn(3),)


def case_anomaly_detection_block():
    def forward(x):
        with torch.autograd.set_detect_anomaly(False):  # break: InlineCallBreak
            return x.exp().sum()

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_timer_class_as_context_shadowed():
    class Timer:
        def __enter__(self):
            self.start = time.perf_counter()  # break: BuiltinFunctionBreak
            return self

        def __exit__(self, *error):
            self.seconds = time.perf_counter() - self.start

    def forward(x):
        with Timer():
            y = x @ x
        return y

    torch.manual_seed(0)
    return forward, (torch.randn(2, 2),)


def case_break_inside_own_context_shadowed():
    @contextlib.contextmanager
    def scope(names, name):
        names.append(name)
        yield
        names.pop()

    def forward(x, names):
        with scope(names, "block"):
            x = x / x.norm().item()  # break: DataDependencyOperationBreak
        return x[x > 0]

    torch.manual_seed(0)
    return forward, (torch.randn(3), [])


def case_context_object_as_input_shadowed():
    class Scope:
        depth = 0

        def __enter__(self):
            self.depth += 1

        def __exit__(self, *error):
            self.depth -= 1

    def forward(x, scope):
        with scope:  # break: UnsupportedOperationBreak
            x = x * scope.depth
        x = x / x.norm().item()
        return x[x > 0]

    torch.manual_seed(0)
    return forward, (torch.randn(3), Scope())


def case_suppressed_missing_key():
    def total(losses):
        result = losses["main"]
        with contextlib.suppress(KeyError):
            result = result + losses["auxiliary"]
        return result.mean()

    torch.manual_seed(0)
    return total, ({"main": torch.randn(3)},)


def case_exit_stack_with_cleanup():
    def forward(x, active):
        with contextlib.ExitStack() as stack:
            active.append("adapter")
            stack.callback(lambda: active.pop())
            return x * len(active)

    torch.manual_seed(0)
    return forward, (torch.randn(3), [])


def case_output_redirected():
    def quiet(x, sink):
        with contextlib.redirect_stdout(sink):  # break: UnsupportedOperationBreak
            return x.cumsum(0)

    torch.manual_seed(0)
    return quiet, (torch.randn(3), io.StringIO())


def case_list_comprehension_then_break():
    def norms(layers):
        values = [layer.norm().item() for layer in layers]  # break: DataDependencyOperationBreak
        print(values)  # break: SideEffectBreak
        return layers[0] / max(values)

    torch.manual_seed(0)
    return norms, ([torch.randn(2), torch.randn(3)],)


def case_dict_comprehension_over_items_shadowed():
    def finish(losses):
        logs = {name: loss.item() for name, loss in losses.items()}  # break: DataDependencyOperationBreak
        print(logs)
        return sum(losses.values())

    torch.manual_seed(0)
    return finish, ({"a": torch.randn(()), "b": torch.randn(())},)


def case_comprehension_filters_on_data():
    def finite_mean(losses):
        kept = [loss for loss in losses if loss.isfinite()]  # break: DataDependencyControlFlowBreak
        return torch.stack(kept).mean()

    torch.manual_seed(0)
    return finite_mean, ([torch.randn(()), torch.randn(())],)


def case_comprehension_calls_breaking_helper():
    def confident(scores):
        kept = scores[scores > 0]  # break: DataDependencyDynamicShapeBreak
        return kept.sum().item()  # break: DataDependencyOperationBreak

    def per_image(batch):
        totals = [confident(scores) for scores in batch]
        return torch.tensor(totals)

    torch.manual_seed(0)
    return per_image, (torch.randn(2, 4),)


def case_nested_comprehensions_with_walrus():
    def gram(features):
        rows = [[(a * b).sum() for b in features] for a in features if (size := a.numel()) > 1]
        return torch.stack([torch.stack(row) for row in rows]) / size

    torch.manual_seed(0)
    return gram, ([torch.randn(2), torch.randn(2)],)


def case_generator_expression_shadowed():
    def gradient_norm(gradients):
        total = sum(g.norm().item() ** 2 for g in gradients)  # break: DataDependencyOperationBreak
        print("norm", total)
        return [g / total**0.5 for g in gradients]

    torch.manual_seed(0)
    return gradient_norm, ([torch.randn(2), torch.randn(3)],)


def case_generator_expression_in_callee():
    def has_overflow(gradients):
        return any(g.isinf().any() for g in gradients)  # break: DataDependencyControlFlowBreak

    def unscale(gradients):
        overflow = has_overflow(gradients)
        print("overflow", overflow)  # break: SideEffectBreak
        return [g / 128 for g in gradients]

    torch.manual_seed(0)
    return unscale, ([torch.randn(2), torch.randn(3)],)


def case_streaming_generator_shadowed():
    def stream(logits):
        for row in logits:
            token = row.argmax().item()  # break: DataDependencyOperationBreak
            print(token)
            yield token

    def collect(logits):
        return torch.tensor(list(stream(logits * 2)))

    torch.manual_seed(0)
    return collect, (torch.randn(2, 3),)


def case_generator_with_send():
    def running_mean():
        total, count = (yield), 1
        while True:
            total = total + (yield total / count)
            count += 1

    def smooth(rows):
        mean = running_mean()
        next(mean)
        return torch.stack([mean.send(row) for row in rows])

    torch.manual_seed(0)
    return smooth, (torch.randn(3, 2),)


def case_recursive_generator_of_leaves():
    def leaves(tree):
        if torch.is_tensor(tree):
            yield tree
        else:
            for branch in tree:
                yield from leaves(branch)

    def flatten(tree):
        return torch.cat([leaf.flatten() for leaf in leaves(tree)])

    torch.manual_seed(0)
    return flatten, ([torch.randn(2), [torch.randn(1, 2), (torch.randn(3),)]],)


def case_list_iterator_as_input():
    def add_skip(x, skips):
        x = x.relu()
        return x + next(skips)  # break: UnsupportedIteratorBreak

    torch.manual_seed(0)
    return add_skip, (torch.randn(3), iter([torch.randn(3)]))


def case_list_iterator_made_inside():
    def decode(x, skips):
        remaining = iter(reversed(skips))
        for _ in range(2):
            x = x.relu() + next(remaining)
        return x + next(remaining, 0)

    torch.manual_seed(0)
    return decode, (torch.randn(3), [torch.randn(3), torch.randn(3)])


def case_cycled_batches_as_input():
    def step(weight, batches):
        batch = next(batches)  # break: UnsupportedIteratorBreak
        return (batch @ weight).sum().item()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return step, (torch.randn(2), itertools.cycle([torch.randn(3, 2)]))


def case_data_loader_loop():
    def epoch(weight, loader):
        total = torch.zeros(())
        for batch in loader:  # break: UnsupportedIteratorBreak
            total = total + (batch @ weight).sum()
        return total

    torch.manual_seed(0)
    return epoch, (torch.randn(2), torch.utils.data.DataLoader(torch.randn(4, 2), batch_size=2))


def case_zip_kept_across_break():
    def combine(outputs, weights):
        pairs = zip(outputs, weights)
        print("combining")  # break: SideEffectBreak
        return torch.stack([output * weight for output, weight in pairs]).sum(0)  # break: UnsupportedIteratorBreak

    torch.manual_seed(0)
    return combine, ([torch.randn(2), torch.randn(2)], [0.3, 0.7])


def case_constructor_breaks_twice():
    class Packed:
        def __init__(self, tokens, mask):
            self.tokens = tokens[mask]  # break: DataDependencyDynamicShapeBreak
            self.longest = int(mask.sum(1).max())  # break: DataDependencyOperationBreak

    def pack(tokens, mask):
        packed = Packed(tokens * 2, mask)
        return packed.tokens / packed.longest

    torch.manual_seed(0)
    return pack, (torch.randn(2, 2), torch.tensor([[True, False], [True, True]]))


def case_property_break_shadowed():
    class Meter:
        def __init__(self):
            self.total = torch.ones(())

        @property
        def value(self):
            return float(self.total)  # break: DataDependencyOperationBreak

    def centre(x, meter):
        x = x * 2 - meter.value
        return x[x > 0]

    torch.manual_seed(0)
    return centre, (torch.randn(3), Meter())


def case_getitem_leaves_no_tensor_shadowed():
    class Instances:
        def __init__(self, boxes):
            self.boxes = boxes

        def __getitem__(self, keep):
            return Instances(self.boxes[keep])  # break: DataDependencyDynamicShapeBreak

    def area(instances, scores):
        kept = instances[scores > 0]
        return kept.boxes.prod(1).sum().item()

    torch.manual_seed(0)
    return area, (Instances(torch.randn(3, 2)), torch.randn(3))


def case_negation_stored_shadowed():
    def forward(x, mask):
        padded = not mask.all()  # break: DataDependencyControlFlowBreak
        print("padded", padded)
        return x * mask if padded else x

    torch.manual_seed(0)
    return forward, (torch.randn(2), torch.tensor([True, False]))


def case_tensor_or_default():
    def normalise(x, count):
        count = count or 1  # break: DataDependencyControlFlowBreak
        return x.sum() / count

    torch.manual_seed(0)
    return normalise, (torch.randn(3), torch.tensor(0))


def case_short_circuit_skips_tensor():
    def forward(x, check):
        if check and x.isnan().any():
            raise ValueError("NaN in input")
        if x.dtype == torch.float32 or x.max() > 6e4:
            return x * 2
        return x

    torch.manual_seed(0)
    return forward, (torch.randn(3), False)


def case_elif_chain_on_tensor():
    def trust_region(ratio, radius):
        if ratio < 0.25:  # break: DataDependencyControlFlowBreak
            radius = radius / 2
        elif ratio > 0.75:  # break: DataDependencyControlFlowBreak
            radius = radius * 2
        elif ratio > 0.5:
            radius = radius * 1.1
        return radius

    return trust_region, (torch.tensor(0.9), torch.tensor(1.0))


def case_closure_updates_cell():
    def forward(x):
        penalty = 0

        def block(h):
            nonlocal penalty
            penalty = penalty + h.square().mean()
            return h.tanh()

        return block(block(x)), penalty

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_timing_decorator():
    def timed(function):
        @functools.wraps(function)
        def wrapper(*args):
            start = time.time()  # break: BuiltinFunctionBreak
            result = function(*args)
            return result, time.time() - start  # break: BuiltinFunctionBreak

        return wrapper

    @timed
    def forward(x):
        return x[x > 0]  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return forward, (torch.randn(4),)


def case_lambda_in_map_reads_tensor():
    def lengths(masks):
        counts = list(map(lambda mask: mask.sum().item(), masks))  # break: DataDependencyOperationBreak
        return masks[:, : max(counts)]

    return lengths, (torch.tensor([[1, 1, 0], [1, 0, 0]]),)


def case_error_raised_again_with_context():
    def lookup(table, name):
        try:
            return table[name]
        except KeyError as error:
            raise LookupError(name) from error

    def forward(x, table):
        try:
            return x + lookup(table, "bias")
        except LookupError:
            return x * lookup(table, "gain")

    torch.manual_seed(0)
    return forward, (torch.randn(3), {"gain": torch.randn(3)})


def case_number_parsed_with_fallback():
    def scale(x, setting):
        try:
            factor = float(setting)
        except ValueError:
            factor = x.size(-1) ** -0.5
        return x * factor

    torch.manual_seed(0)
    return scale, (torch.randn(4), "auto")


def case_generator_left_unfinished():
    def scales(x):
        while True:
            yield x
            x = F.avg_pool1d(x, 2)

    def coarse(x):
        for level in scales(x):
            if level.size(-1) <= 2:
                return level

    torch.manual_seed(0)
    return coarse, (torch.randn(1, 8),)


def case_generator_expression_of_tensors():
    def penalty(weights):
        norms = (weight.norm() for weight in weights if weight.ndim > 1)
        return torch.stack(tuple(norms)).max()

    torch.manual_seed(0)
    return penalty, ([torch.randn(2, 2), torch.randn(2), torch.randn(1, 2)],)


def case_dict_and_set_comprehensions():
    def merge(batches):
        keys = {key for batch in batches for key in batch}
        return {key: torch.cat([b[key] for b in batches if key in b]) for key in sorted(keys)}

    torch.manual_seed(0)
    return merge, ([{"x": torch.randn(2), "y": torch.randn(1)}, {"x": torch.randn(1)}],)


def case_loop_with_handler_inside():
    def first_available(batch):
        for key in ("pixels", "image", "x"):
            try:
                x = batch[key]
            except KeyError:
                continue
            return x.float() / 255

    torch.manual_seed(0)
    return first_available, ({"image": torch.randn(2)},)


def case_own_context_made_in_place():
    class Scaled:
        def __init__(self, settings, gain):
            self.settings, self.gain = settings, gain

        def __enter__(self):
            self.old, self.settings["gain"] = self.settings["gain"], self.gain
            return self

        def __exit__(self, *error):
            self.settings["gain"] = self.old

    def forward(x, settings):
        with Scaled(settings, 3):
            x = x * settings["gain"]
        return x * settings["gain"]

    torch.manual_seed(0)
    return forward, (torch.randn(3), {"gain": 1})


def case_grad_enabled_inside_no_grad():
    @torch.no_grad()
    def forward(x, weight):
        target = x.tanh()
        with torch.enable_grad():
            return F.mse_loss(x * weight, target)

    torch.manual_seed(0)
    return forward, (torch.randn(3), torch.randn(3, requires_grad=True))


def case_break_in_branch_not_taken():
    def forward(x, mode):
        for _ in range(2):
            x = x[x > 0] if mode == "sparse" else x.relu()
        return x.tolist() if mode == "export" else x

    torch.manual_seed(0)
    return forward, (torch.randn(3), "dense")


def case_worklist_over_module_tree():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Tanh(), nn.Linear(2, 2)))

    def forward(x):
        pending = collections.deque([model])
        while pending:
            module = pending.popleft()
            if isinstance(module, nn.Sequential):
                pending.extend(module.children())
            else:
                x = module(x)
        return x

    return forward, (torch.randn(2),)


def case_decorator_with_arguments():
    def cast_inputs(dtype):
        def decorate(function):
            def wrapper(*args):
                return function(*[a.to(dtype) if torch.is_tensor(a) else a for a in args])

            return wrapper

        return decorate

    @cast_inputs(torch.float64)
    def distance(a, b, order):
        return torch.dist(a, b, order)

    torch.manual_seed(0)
    return distance, (torch.randn(3), torch.randn(3), 2)


def case_closures_built_in_loop():
    def forward(x):
        stages = [lambda h, power=power: h + h**power for power in range(1, 3)]
        return functools.reduce(lambda h, stage: stage(h), stages, x)

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_mixins_call_super():
    class Base(nn.Module):
        def forward(self, x):
            return x.relu()

    class Residual:
        def forward(self, x):
            return x + super().forward(x)

    class Block(Residual, Base):
        pass

    torch.manual_seed(0)
    return Block(), (torch.randn(3),)


def case_strict_zip_and_enumerate():
    def fuse(levels, weights):
        fused = 0
        for depth, (level, weight) in enumerate(zip(levels, weights, strict=True), start=1):
            fused = fused + weight * level / depth
        return fused

    torch.manual_seed(0)
    return fuse, ([torch.randn(2), torch.randn(2)], torch.randn(2))
