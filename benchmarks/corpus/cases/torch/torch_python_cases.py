"""Graph-break cases for PyTorch: builtins, the standard library, logging and objects.

The format is that of torch_cases.py. The markers come from oracle_torch.py.
"""

import abc
import argparse
import bisect
import collections
import contextvars
import copy
import dataclasses
import datetime
import enum
import fractions
import functools
import gc
import heapq
import inspect
import io
import itertools
import json
import logging
import math
import numbers
import operator
import os
import pathlib
import queue
import re
import statistics
import sys
import threading
import time
import types
import typing
import uuid
import warnings
import weakref

import torch
import torch.nn.functional as F
from torch import nn


def case_shapes_with_math_module():
    def patchify(x, patch):
        count = math.ceil(x.size(-1) / patch)
        x = F.pad(x, (0, count * patch - x.size(-1)))
        return x.view(math.prod(x.shape[:-1]), count, patch) / math.sqrt(math.gcd(count, patch))

    torch.manual_seed(0)
    return patchify, (torch.randn(2, 2, 7), 2)


def case_nan_check_with_math():
    def guard(loss):
        total = loss.sum()
        if math.isnan(total):  # break: DataDependencyOperationBreak
            return torch.zeros(())
        return total

    torch.manual_seed(0)
    return guard, (torch.randn(3),)


def case_bucket_by_bisect():
    def pad_to_bucket(x, buckets):
        size = buckets[bisect.bisect_left(buckets, len(x))]  # break: BuiltinFunctionBreak
        return F.pad(x, (0, size - len(x)))

    torch.manual_seed(0)
    return pad_to_bucket, (torch.randn(5), [4, 8, 16])


def case_bucket_by_next():
    def pad_to_bucket(x, buckets):
        size = next((bucket for bucket in sorted(buckets) if bucket >= len(x)), len(x))
        return F.pad(x, (0, size - len(x)))

    torch.manual_seed(0)
    return pad_to_bucket, (torch.randn(5), {16, 4, 8})


def case_heap_of_requests():
    def serve(x, waiting):
        _, row = heapq.heappop(waiting)  # break: BuiltinFunctionBreak
        return x[row] * 2

    torch.manual_seed(0)
    return serve, (torch.randn(3, 2), [(1, 2), (5, 0)])


def case_options_parsed_from_json():
    def configure(x, text):
        options = json.loads(text)  # break: BuiltinFunctionBreak
        return x * options["gain"]

    torch.manual_seed(0)
    return configure, (torch.randn(3), '{"gain": 2}')


def case_options_parsed_from_string():
    def configure(x, text):
        options = dict(item.strip().split("=") for item in text.lower().split(","))
        return x * float(options["gain"]) + int(options.get("bias", "0"))

    torch.manual_seed(0)
    return configure, (torch.randn(3), "Gain=2.5, bias=1")


def case_namespace_as_output():
    def forward(x):
        hidden = x.tanh()
        return types.SimpleNamespace(hidden=hidden, pooled=hidden.mean())  # break: UnsupportedOperationBreak

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_namespace_as_config():
    def forward(x, config):
        x = x * config.scale
        return x.relu() if getattr(config, "activate", True) else x

    torch.manual_seed(0)
    return forward, (torch.randn(3), types.SimpleNamespace(scale=2.0))


def case_namespace_as_state():
    def step(x, state):
        state.total = state.total + x  # break: BuiltinFunctionBreak
        return state.total.mean()

    torch.manual_seed(0)
    return step, (torch.randn(3), types.SimpleNamespace(total=torch.zeros(3)))


def case_parsed_arguments_as_state():
    def step(x, args):
        args.step += 1
        return x * min(1.0, args.step / vars(args)["warmup"])

    torch.manual_seed(0)
    return step, (torch.randn(3), argparse.Namespace(step=0, warmup=10))


def case_batch_copied_with_copy_module():
    def shift(batch):
        batch = copy.copy(batch)  # break: BuiltinFunctionBreak
        batch["x"] = batch["x"].roll(1)
        return batch

    torch.manual_seed(0)
    return shift, ({"x": torch.randn(3)},)


def case_batch_copied_with_dict_operators():
    def shift(batch):
        result = {**batch, "x": batch["x"].roll(1)} | {"shifted": True}
        result.setdefault("weight", 1.0)
        result.pop("name", None)
        return result.copy()

    torch.manual_seed(0)
    return shift, ({"x": torch.randn(3), "name": "a"},)


def case_dataclass_as_dict_with_tensors():
    @dataclasses.dataclass
    class Losses:
        main: torch.Tensor
        extra: torch.Tensor

    def total(x):
        parts = dataclasses.asdict(Losses(x.sum(), x.norm()))  # break: UnsupportedOperationBreak
        return sum(parts.values())

    torch.manual_seed(0)
    return total, (torch.randn(3),)


def case_dataclass_replace_and_fields():
    @dataclasses.dataclass(frozen=True)
    class State:
        position: torch.Tensor
        velocity: torch.Tensor

    def advance(state):
        moved = dataclasses.replace(state, position=state.position + state.velocity)
        return [getattr(moved, field.name) for field in dataclasses.fields(moved)]

    torch.manual_seed(0)
    return advance, (State(torch.randn(3), torch.randn(3)),)


def case_cached_property_first_read():
    class Window:
        @functools.cached_property
        def weights(self):
            return torch.hann_window(4)

    def taper(x, window):
        return x.abs() * window.weights  # break: UnsupportedOperationBreak

    torch.manual_seed(0)
    return taper, (torch.randn(4), Window())


def case_lru_cached_mask():
    @functools.lru_cache(maxsize=4)
    def causal(length):
        return torch.ones(length, length).tril()

    def mask(scores):
        return scores * causal(scores.size(-1))

    torch.manual_seed(0)
    return mask, (torch.randn(3, 3),)


def case_single_dispatch_on_type():
    @functools.singledispatch
    def to_half(value):
        return value

    to_half.register(torch.Tensor, torch.Tensor.half)

    def convert(x):
        return to_half(x + 1)

    torch.manual_seed(0)
    return convert, (torch.randn(3),)


def case_recursive_dispatch_on_type():
    def to_half(value):
        if isinstance(value, collections.abc.Mapping):
            return {key: to_half(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(map(to_half, value))
        return value if isinstance(value, numbers.Number) else value.half()

    torch.manual_seed(0)
    return to_half, ({"a": [torch.randn(2), 3], "b": (torch.randn(1),)},)


def case_arguments_filtered_by_signature():
    def head(x, scale=1.0):
        return x * scale

    def call(x, options):
        accepted = inspect.signature(head).parameters
        return head(x, **{key: value for key, value in options.items() if key in accepted})

    torch.manual_seed(0)
    return call, (torch.randn(3), {"scale": 2.0, "mask": None})


def case_caller_name_from_frame():
    def tagged(x):
        frame = inspect.currentframe()  # break: BuiltinFunctionBreak
        return x * 2, frame is not None

    torch.manual_seed(0)
    return tagged, (torch.randn(3),)


def case_frame_stack_in_deque():
    def observe(frame, history):
        history.append(frame / 255)
        return torch.stack(list(history))

    torch.manual_seed(0)
    return observe, (torch.randn(2), collections.deque([torch.randn(2), torch.randn(2)], maxlen=2))


def case_round_robin_deque():
    def route(x, weights):
        weights.rotate(1)  # break: BuiltinFunctionBreak
        return x @ weights[0]

    torch.manual_seed(0)
    return route, (torch.randn(2), collections.deque([torch.randn(2, 2), torch.randn(2, 2)]))


def case_majority_task():
    def route(x, tasks, heads):
        ranking = collections.Counter(tasks).most_common(1)  # break: BuiltinFunctionBreak
        return x @ heads[ranking[0][0]]

    torch.manual_seed(0)
    return route, (torch.randn(2), ["qa", "qa", "ner"], {"qa": torch.randn(2, 2), "ner": torch.randn(2, 2)})


def case_counter_of_calls():
    def route(x, task, usage):
        usage[task] += 1
        return x / usage[task]

    torch.manual_seed(0)
    return route, (torch.randn(2), "qa", collections.Counter())


def case_least_recently_used_cache():
    def remember(x, key, cache):
        cache[key] = x.detach()
        cache.move_to_end(key)
        if len(cache) > 1:
            cache.popitem(last=False)
        return x + len(cache)

    torch.manual_seed(0)
    return remember, (torch.randn(2), "b", collections.OrderedDict(a=torch.randn(2)))


def case_offsets_with_itertools():
    def segment_means(x, sizes):
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return torch.stack([x[start:end].mean() for start, end in bounds])

    torch.manual_seed(0)
    return segment_means, (torch.randn(6), [1, 2, 3])


def case_view_pairs_with_itertools():
    def consistency(views):
        pairs = itertools.combinations(views, 2)
        return sum(itertools.starmap(F.mse_loss, pairs))

    torch.manual_seed(0)
    return consistency, ([torch.randn(3), torch.randn(3), torch.randn(3)],)


def case_polynomial_features_with_replacement():
    def quadratic(x):
        pairs = itertools.combinations_with_replacement(range(2), 2)  # break: UnsupportedOperationBreak
        return torch.stack([x[i] * x[j] for i, j in pairs])  # break: UnsupportedIteratorBreak

    torch.manual_seed(0)
    return quadratic, (torch.randn(2),)


def case_nested_attribute_getter():
    torch.manual_seed(0)
    model = nn.Sequential(collections.OrderedDict(body=nn.Linear(2, 2)))

    def penalty(x, path):
        weight = operator.attrgetter(path)(model)
        return model(x).sum() + weight.abs().sum()

    return penalty, (torch.randn(2), "body.weight")


def case_mean_of_python_history():
    def normalise(reward, history):
        baseline = statistics.mean(history)  # break: UnsupportedOperationBreak
        return reward - baseline

    torch.manual_seed(0)
    return normalise, (torch.randn(3), [0.5, 1.5])


def case_resampling_ratio_as_fraction():
    def resample(x, source, target):
        ratio = fractions.Fraction(target, source)
        return x.repeat_interleave(ratio.numerator)[:: ratio.denominator]

    torch.manual_seed(0)
    return resample, (torch.randn(6), 48000, 32000)


def case_request_id_from_uuid():
    def answer(x):
        y = x.softmax(-1)
        request = uuid.uuid4()  # break: BuiltinFunctionBreak
        return y, request

    torch.manual_seed(0)
    return answer, (torch.randn(3),)


def case_timestamp_on_result():
    def answer(x):
        y = x.softmax(-1)
        finished = datetime.datetime.now()  # break: BuiltinFunctionBreak
        return {"scores": y, "finished": finished}

    torch.manual_seed(0)
    return answer, (torch.randn(3),)


def case_garbage_collected_between_stages():
    def stages(x):
        hidden = x.exp()
        del x
        gc.collect(0)  # break: BuiltinFunctionBreak
        torch.cuda.empty_cache()
        return hidden.sum()

    torch.manual_seed(0)
    return stages, (torch.randn(3),)


def case_stop_file_polled():
    def step(x, folder):
        if os.path.exists(os.path.join(folder, "STOP")):  # break: BuiltinFunctionBreak
            return x
        return x * 0.9

    torch.manual_seed(0)
    return step, (torch.randn(3), "no-such-run")


def case_format_chosen_by_suffix():
    def decode(x, path):
        if path.suffix == ".pcm" or os.getenv("CORPUS_RAW_AUDIO"):
            return x / 32768
        return x

    torch.manual_seed(0)
    return decode, (torch.randn(3), pathlib.PurePosixPath("clips/a.pcm"))


def case_worker_seed_from_process_id():
    def offset(x):
        worker = os.getpid() % 4  # break: BuiltinFunctionBreak
        return x + worker

    torch.manual_seed(0)
    return offset, (torch.randn(3),)


def case_results_put_on_queue():
    def produce(x, results):
        y = x.relu()
        results.put(y)  # break: UnsupportedOperationBreak
        return y.sum()

    torch.manual_seed(0)
    return produce, (torch.randn(3), queue.Queue())


def case_cancellation_event():
    def step(x, cancelled):
        return x if cancelled.is_set() else x.sin()

    torch.manual_seed(0)
    return step, (torch.randn(3), threading.Event())


def case_parent_through_weak_reference():
    torch.manual_seed(0)
    parent = nn.Linear(3, 3)
    reference = weakref.ref(parent)

    def tied(x):
        return parent(x) @ reference().weight

    return tied, (torch.randn(3),)


def case_layer_index_by_pattern():
    pattern = re.compile(r"layers\.(\d+)\.")

    def decay(gradients):
        return [g * 0.9 ** int(pattern.search(name).group(1)) for name, g in gradients.items()]

    torch.manual_seed(0)
    return decay, ({"layers.0.w": torch.randn(2), "layers.3.w": torch.randn(2)},)


def case_word_spans_by_finditer():
    def first_word(x, text):
        found = list(re.finditer(r"\w+", text))  # break: InlineCallBreak
        return x[: len(found)].sum()

    torch.manual_seed(0)
    return first_word, (torch.randn(5), "ab cd")


def case_optional_package_missing():
    def activate(x):
        try:
            from corpus_fused_kernels import gelu  # break: UnsupportedOperationBreak
        except ImportError:
            gelu = F.gelu
        return gelu(x)

    torch.manual_seed(0)
    return activate, (torch.randn(3),)


def case_import_inside_function():
    def activate(x):
        from math import pi

        return 0.5 * x * (1 + torch.tanh((2 / pi) ** 0.5 * x))

    torch.manual_seed(0)
    return activate, (torch.randn(3),)


def case_class_defined_in_forward():
    torch.manual_seed(0)

    def forward(x):
        hidden = x.tanh() * 2

        class Output:  # break: UnsupportedOperationBreak
            pass

        output = Output()
        output.hidden = hidden
        return output.hidden

    return forward, (torch.randn(3),)


def case_function_looked_up_in_globals():
    def activate(x, name):
        namespace = globals()["F"]  # break: BuiltinFunctionBreak
        return getattr(namespace, name)(x)

    torch.manual_seed(0)
    return activate, (torch.randn(3), "silu")


def case_sentinel_made_in_call():
    def lookup(x, options):
        missing = object()  # break: BuiltinFunctionBreak
        gain = options.get("gain", missing)
        return x if gain is missing else x * gain

    torch.manual_seed(0)
    return lookup, (torch.randn(3), {"gain": 2})


def case_text_as_byte_tensor():
    def embed(text, table):
        ids = torch.tensor([ord(letter) % 8 for letter in text.casefold()])
        return table[ids].mean(0)

    torch.manual_seed(0)
    return embed, ("Hello", torch.randn(8, 2))


def case_best_candidate_by_tensor_key():
    def pick(candidates):
        best = max(candidates, key=lambda candidate: candidate.norm())  # break: UnsupportedOperationBreak
        return best * 2

    torch.manual_seed(0)
    return pick, ([torch.randn(3), torch.randn(3)],)


def case_longest_candidate_by_shape_key():
    def pad_all(candidates):
        longest = max(candidates, key=len)  # break: UnsupportedOperationBreak
        ordered = sorted(candidates, key=lambda candidate: -candidate.numel())
        return torch.stack([F.pad(c, (0, len(longest) - len(c))) for c in ordered])

    torch.manual_seed(0)
    return pad_all, ([torch.randn(2), torch.randn(3)],)


def case_builtin_any_over_tensor():
    def finished(done, x):
        stop = any(done)  # break: DataDependencyControlFlowBreak
        return x * 0 if stop else x + 1

    torch.manual_seed(0)
    return finished, (torch.tensor([False, True]), torch.randn(2))


def case_builtin_any_over_metadata():
    def join(parts):
        if any(part.dtype != parts[0].dtype for part in parts) or not all(p.ndim == 1 for p in parts):
            parts = [part.float().flatten() for part in parts]
        return torch.cat(parts)

    torch.manual_seed(0)
    return join, ([torch.randn(2), torch.arange(2)],)


def case_tensor_in_str_call():
    def describe(x):
        total = x.sum()
        return x / total, "total " + str(total)  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return describe, (torch.randn(3),)


def case_shape_in_string_key():
    def cached_bias(x, cache):
        key = "%s:%s" % (x.dtype, "x".join(str(size) for size in x.shape))
        if key not in cache:
            cache[key] = torch.ones_like(x)
        return x + cache[key]

    torch.manual_seed(0)
    return cached_bias, (torch.randn(2, 3), {})


def case_formatted_metrics_joined():
    def summary(metrics):
        parts = [f"{name}={value.mean():.2f}" for name, value in metrics.items()]
        return ", ".join(parts)  # break: BuiltinFunctionBreak

    torch.manual_seed(0)
    return summary, ({"loss": torch.randn(2), "reward": torch.randn(2)},)


def case_formatted_metric_stored():
    def record(loss, status):
        mean = loss.mean()
        status["text"] = f"loss {mean:.3f}"
        return mean

    torch.manual_seed(0)
    return record, (torch.randn(3), {})


def case_debug_level_checked():
    logger = logging.getLogger("corpus.levels")

    def forward(x):
        if logger.isEnabledFor(logging.DEBUG):  # break: SideEffectBreak
            logger.debug("mean %s", x.mean())
        return x.relu()

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_logger_fetched_in_call():
    def forward(x):
        logger = logging.getLogger("corpus.inline")  # break: SideEffectBreak
        y = x.relu()
        logger.debug("done")  # break: SideEffectBreak
        return y

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_logging_guarded_by_compile_check():
    logger = logging.getLogger("corpus.guarded")

    def forward(x):
        if not torch.compiler.is_compiling():
            logger.info("peak %f", x.max().item())
        return x.relu()

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_progress_dot_on_stdout():
    def step(x):
        x = x * 0.5
        sys.stdout.write(".")  # break: SideEffectBreak
        sys.stdout.flush()  # break: SideEffectBreak
        return x + 1

    torch.manual_seed(0)
    return step, (torch.randn(3),)


def case_activations_saved_to_buffer():
    def forward(x, sink):
        hidden = x.tanh()
        torch.save(hidden, sink)  # break: SideEffectBreak
        return hidden * 2

    torch.manual_seed(0)
    return forward, (torch.randn(3), io.BytesIO())


def case_warnings_silenced_around_op():
    def deviation(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # break: SideEffectBreak
            return x.std()

    torch.manual_seed(0)
    return deviation, (torch.randn(3),)


def case_tensor_free_helper_shadowed():
    def announce(stage):
        print("entering", stage)  # break: SideEffectBreak
        time.sleep(0)

    def forward(x):
        x = x + 1
        announce("decoder")
        return x * 2

    torch.manual_seed(0)
    return forward, (torch.randn(3),)


def case_match_on_layer_spec():
    def apply(x, specs):
        for spec in specs:
            match spec:
                case {"kind": "scale", "by": factor}:
                    x = x * factor
                case ("clip", low, high):
                    x = x.clamp(low, high)
                case str(name):
                    x = getattr(x, name)()
        return x

    torch.manual_seed(0)
    return apply, (torch.randn(3), [{"kind": "scale", "by": 2}, ("clip", 0, 1), "sqrt"])


def case_operators_on_wrapper_class():
    class Interval:
        __slots__ = ("low", "high")

        def __init__(self, low, high):
            self.low, self.high = low, high

        def __add__(self, other):
            return Interval(self.low + other.low, self.high + other.high)

        def __iter__(self):
            yield from (self.low, self.high)

    def width(x):
        low, high = Interval(x - 1, x + 1) + Interval(x, x * 2)
        return high - low

    torch.manual_seed(0)
    return width, (torch.randn(3),)


def case_truth_of_wrapper_reads_tensor():
    class Detections:
        def __init__(self, scores):
            self.scores = scores

        def __bool__(self):
            return bool((self.scores > 0.5).any())  # break: DataDependencyOperationBreak

    def best(logits):
        found = Detections(logits.sigmoid())
        return found.scores.max() if found else logits.new_zeros(())

    torch.manual_seed(0)
    return best, (torch.randn(3),)


def case_attribute_dict_config():
    class Config(dict):
        def __getattr__(self, name):
            try:
                return self[name]
            except KeyError:
                raise AttributeError(name) from None

    def forward(x, config):
        return x * config.scale + getattr(config, "shift", 0)

    torch.manual_seed(0)
    return forward, (torch.randn(3), Config(scale=2))


def case_abstract_base_and_class_registry():
    class Loss(abc.ABC):
        created = 0

        @classmethod
        def build(cls):
            Loss.created += 1
            return cls()

        @abc.abstractmethod
        def __call__(self, x): ...

    class Absolute(Loss):
        def __call__(self, x):
            return x.abs().mean()

    def evaluate(x):
        return Absolute.build()(x)

    torch.manual_seed(0)
    return evaluate, (torch.randn(3),)


def case_flags_and_named_tuple():
    class Want(enum.IntEnum):
        HIDDEN = 1
        LOGITS = 2

    class Output(typing.NamedTuple):
        logits: torch.Tensor
        hidden: typing.Any = None

    def forward(x, want):
        output = Output(x * 2)
        return output._replace(hidden=x) if want == Want.HIDDEN else output

    torch.manual_seed(0)
    return forward, (torch.randn(3), Want.HIDDEN)


def case_visited_parameters_by_id():
    def penalty(weights):
        seen, total = set(), 0
        for weight in weights:
            if id(weight) not in seen:
                seen.add(id(weight))
                total = total + weight.square().sum()
        return total

    torch.manual_seed(0)
    return penalty, ([torch.randn(2)] * 2 + [torch.randn(3)],)


def case_context_variable_set():
    precision = contextvars.ContextVar("precision")

    def forward(x):
        token = precision.set("low")  # break: BuiltinFunctionBreak
        y = x.half().float()
        precision.reset(token)  # break: BuiltinFunctionBreak
        return y

    torch.manual_seed(0)
    return forward, (torch.randn(3),)
