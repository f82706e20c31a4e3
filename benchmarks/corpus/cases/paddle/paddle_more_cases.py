"""Cases for the Paddle SOT target, marked and checked by oracle_paddle.py.

Each case returns (fn, args). A trailing marker names the reason on each line where
the real compiler breaks or falls back; a case without one compiles whole.
"""

import collections
import copy
import enum
import functools
import itertools
import math
import operator
import os
import random
import time
import warnings

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.jit.sot import psdb


def case_rms_norm():
    def fn(x, weight):
        variance = x.astype("float32").pow(2).mean(-1, keepdim=True)
        return (x * paddle.rsqrt(variance + 1e-6)).astype(x.dtype) * weight

    return fn, (paddle.ones([2, 4]), paddle.ones([4]))


def case_rotary_embedding():
    def rotate_half(t):
        half = t.shape[-1] // 2
        return paddle.concat([-t[..., half:], t[..., :half]], axis=-1)

    def fn(q, cos, sin):
        return q * cos + rotate_half(q) * sin

    return fn, (paddle.ones([2, 4]), paddle.ones([4]), paddle.ones([4]))


def case_causal_attention():
    def fn(q, k, v):
        _, length, width = q.shape
        mask = paddle.triu(paddle.full([length, length], float("-inf")), diagonal=1)
        return F.softmax(q @ k.mT * width**-0.5 + mask) @ v

    return fn, (paddle.ones([1, 3, 4]), paddle.ones([1, 3, 4]), paddle.ones([1, 3, 4]))


def case_label_smoothing():
    def fn(logits, labels, eps):
        classes = logits.shape[-1]
        target = F.one_hot(labels, classes) * (1 - eps) + eps / classes
        return -(target * F.log_softmax(logits)).sum(-1).mean()

    return fn, (paddle.ones([2, 3]), paddle.to_tensor([0, 2]), 0.1)


def case_reduction_chosen_by_string():
    def fn(loss, reduction):
        reduction = reduction.lower()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"unknown reduction {reduction}")
        return loss.mean() if reduction == "mean" else loss.sum()

    return fn, (paddle.ones([3]), "Mean")


def case_box_iou():
    def area(box):
        x1, y1, x2, y2 = box
        return (x2 - x1) * (y2 - y1)

    def fn(a, b):
        overlap = (paddle.minimum(a[2:], b[2:]) - paddle.maximum(a[:2], b[:2])).clip(min=0).prod()
        return overlap / (area(a) + area(b) - overlap)

    return fn, (paddle.to_tensor([0.0, 0.0, 2.0, 2.0]), paddle.to_tensor([1.0, 1.0, 3.0, 3.0]))


def case_weighted_loss_dict():
    def fn(losses, weights):
        total = 0
        for name, value in losses.items():
            total = total + weights.get(name, 1.0) * value
        return {**losses, "total": total}

    return fn, ({"cls": paddle.ones([1]), "box": paddle.ones([1])}, {"cls": 2.0})


def case_feature_pyramid():
    def fn(features):
        merged = [features[-1]]
        for lateral in reversed(features[:-1]):
            merged.insert(0, lateral + F.interpolate(merged[0], size=lateral.shape[2:]))
        return tuple(merged)

    return fn, ([paddle.ones([1, 2, 4, 4]), paddle.ones([1, 2, 2, 2])],)


def case_layer_as_entry_with_loop():
    class Tower(nn.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = nn.LayerList([nn.Linear(4, 4) for _ in range(3)])

        def forward(self, x):
            for index, block in enumerate(self.blocks):
                x = block(x)
                if index < len(self.blocks) - 1:
                    x = F.relu(x)
            return x

    return Tower(), (paddle.ones([2, 4]),)


def case_super_forward_inlined():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * 0.5

    def fn(layer, x):
        return layer(x) + 1

    return fn, (Scaled(3, 2), paddle.ones([1, 3]))


def case_super_makes_entry_a_closure():
    class Repeated(nn.Linear):
        def forward(self, x):
            for _ in range(2):  # break: UnsupportedOperationBreak
                x = super().forward(x)
            return x

    return Repeated(3, 3), (paddle.ones([1, 3]),)


def case_lstm_last_state():
    def fn(lstm, x):
        _, (hidden, _) = lstm(x)
        return hidden[-1]

    return fn, (nn.LSTM(3, 4), paddle.ones([2, 5, 3]))


def case_unrolled_gru_cell():
    def fn(cell, x, h):
        outputs = []
        for step in range(x.shape[1]):
            out, h = cell(x[:, step], h)
            outputs.append(out)
        return paddle.stack(outputs, axis=1)

    return fn, (nn.GRUCell(3, 4), paddle.ones([2, 3, 3]), paddle.ones([2, 4]))


def case_encoder_layer():
    def fn(layer, x):
        return layer(x)[:, 0]

    return fn, (nn.TransformerEncoderLayer(4, 2, 8), paddle.ones([1, 3, 4]))


def case_layer_dict_heads():
    def fn(heads, x, task):
        return heads[task](x).argmax(-1)

    return fn, (nn.LayerDict({"cls": nn.Linear(3, 2)}), paddle.ones([1, 3]), "cls")


def case_activation_built_in_forward():
    def fn(x):
        return nn.Softmax(axis=-1)(nn.ReLU()(x))

    return fn, (paddle.ones([2, 3]),)


def case_drop_path():
    def fn(x, rate, training):
        if rate == 0.0 or not training:
            return x
        shape = (x.shape[0],) + (1,) * (x.ndim - 1)
        return x / (1 - rate) * paddle.floor(1 - rate + paddle.rand(shape, dtype=x.dtype))

    return fn, (paddle.ones([2, 3, 3]), 0.1, True)


def case_pad_to_window():
    def fn(x, window):
        windows = math.ceil(x.shape[-1] / window)
        x = F.pad(x, [0, windows * window - x.shape[-1]], data_format="NCL")
        return x.reshape([*x.shape[:2], windows, window])

    return fn, (paddle.ones([1, 2, 5]), 4)


def case_sinusoidal_positions():
    def fn(steps, width):
        half = width // 2
        freqs = paddle.exp(paddle.arange(half, dtype="float32") * -(math.log(10000) / (half - 1)))
        angles = steps[:, None] * freqs[None]
        return paddle.concat([angles.sin(), angles.cos()], axis=-1)

    return fn, (paddle.to_tensor([1.0, 2.0]), 8)


def case_namedtuple_cache():
    Cache = collections.namedtuple("Cache", "keys length")

    def fn(cache, key):
        return Cache(paddle.concat([cache.keys, key]), cache.length + 1)

    return fn, (Cache(paddle.ones([1, 2]), 1), paddle.ones([1, 2]))


def case_enum_pooling():
    class Pool(enum.Enum):
        MEAN = 1
        MAX = 2

    def fn(x, mode):
        if mode == Pool.MEAN:
            return x.mean(1)
        return x.max(1)

    return fn, (paddle.ones([2, 3]), Pool.MAX)


def case_config_object_with_property():
    class Config:
        width, heads = 4, 2

        @property
        def head_width(self):
            return self.width // self.heads

    def fn(x, config):
        return x.reshape([-1, config.heads, config.head_width]) * getattr(config, "scale", 1.0)

    return fn, (paddle.ones([2, 4]), Config())


def case_partial_activation():
    activation = functools.partial(F.leaky_relu, negative_slope=0.2)

    def fn(x):
        return activation(x - 2)

    return fn, (paddle.ones([3]),)


def case_reduce_over_branches():
    def fn(branches):
        return functools.reduce(operator.add, branches) / len(branches)

    return fn, ([paddle.ones([2]), paddle.ones([2]), paddle.ones([2])],)


def case_map_over_projections():
    def fn(qkv):
        q, k, v = map(lambda t: t.unsqueeze(0), qkv.chunk(3, axis=-1))
        return q * k + v

    return fn, (paddle.ones([2, 6]),)


def case_no_grad_decorator_on_helper():
    @paddle.no_grad()
    def targets(t):
        return F.softmax(t / 2)

    def fn(student, teacher):
        return F.kl_div(F.log_softmax(student), targets(teacher))

    return fn, (paddle.ones([2, 3]), paddle.ones([2, 3]))


def case_cached_slope_table():
    @functools.lru_cache
    def slopes(heads):
        return [2 ** (-8 * (h + 1) / heads) for h in range(heads)]

    def fn(x):
        return x * paddle.to_tensor(slopes(x.shape[0]))

    return fn, (paddle.ones([2]),)


def case_generator_of_chunks():
    def chunks(t, size):
        for start in range(0, len(t), size):
            yield t[start : start + size]

    def fn(x):
        return paddle.stack([part.sum() for part in chunks(x, 2)])

    return fn, (paddle.ones([4, 2]),)


def case_while_on_shape():
    def fn(x):
        while x.shape[-1] > 2:
            x = F.avg_pool1d(x, 2)
        return x

    return fn, (paddle.ones([1, 1, 8]),)


def case_dtype_dispatch():
    def fn(x):
        if x.dtype in (paddle.float16, paddle.bfloat16):
            x = x.astype("float32")
        return x.exp() if x.is_floating_point() else x

    return fn, (paddle.ones([2]),)


def case_masked_assignment():
    def fn(x, labels):
        weights = paddle.ones_like(x)
        weights[labels < 0] = 0.0
        return (x * weights).sum()

    return fn, (paddle.ones([3]), paddle.to_tensor([1, -1, 0]))


def case_divide_by_selected_count():
    def fn(loss, labels):
        positive = loss[labels > 0]
        return positive.sum() / positive.shape[0]

    return fn, (paddle.ones([3]), paddle.to_tensor([1, 0, 1]))


def case_gather_nonzero():
    def fn(x, mask):
        index = paddle.nonzero(mask).squeeze(1)
        return paddle.gather(x, index).mean(0)

    return fn, (paddle.ones([3, 2]), paddle.to_tensor([1, 0, 1]))


def case_top_k_routing():
    def fn(x, gate):
        weights, experts = paddle.topk(F.softmax(x @ gate), k=2)
        return (F.one_hot(experts, 3) * weights.unsqueeze(-1)).sum(1)

    return fn, (paddle.ones([3, 4]), paddle.ones([4, 3]))


def case_tensor_as_slice_bound():
    def fn(tokens, length):
        return tokens[:length].sum()

    return fn, (paddle.ones([5]), paddle.to_tensor(3))


def case_none_test_kept_in_variable():
    def fn(x, bias):
        has_bias = bias is not None
        return x + bias if has_bias else x

    return fn, (paddle.ones([2]), paddle.ones([2]))


def case_isinstance_instead_of_none_test():
    def fn(x, mask):
        if isinstance(mask, paddle.Tensor):
            x = x * mask
        return x

    return fn, (paddle.ones([2]), paddle.ones([2]))


def case_kwargs_forwarded():
    def norm(t, *extra, **options):
        axis = options.pop("axis", -1)
        return F.normalize(t, *extra, axis=axis, **options)

    def fn(x):
        return norm(x, 2, axis=0, epsilon=1e-6)

    return fn, (paddle.ones([2, 3]),)


def case_fstring_key_from_index():
    def fn(stages):
        out = {}
        for level, feature in enumerate(stages):
            out[f"p{level + 2}"] = feature * 2
        return out

    return fn, ([paddle.ones([2]), paddle.ones([2])],)


def case_stop_gradient_on_target():
    def fn(pred, target):
        target = target * 2
        target.stop_gradient = True
        return F.smooth_l1_loss(pred, target)

    return fn, (paddle.ones([2]), paddle.ones([2]))


def case_running_mean_buffer():
    class Center(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", paddle.zeros([3]))

        def forward(self, x):
            if self.training:
                self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
            return x - self.mean

    def fn(layer, x):
        return layer(x)

    return fn, (Center(), paddle.ones([2, 3]))


def case_return_in_loop_of_helper():
    def bucket(length, sizes):
        for size in sizes:
            if size >= length:
                return size
        return length

    def fn(x, sizes):
        return paddle.concat([x, paddle.zeros([bucket(len(x), sizes) - len(x)])])

    return fn, (paddle.ones([3]), [2, 4, 8])


def case_continue_and_break_on_python_values():
    def fn(x, scales):
        for scale in scales:
            if scale is None:
                continue
            if scale == 0:
                break
            x = x * scale
        return x

    return fn, (paddle.ones([2]), [None, 2.0, 0, 3.0])


def case_numpy_table_to_tensor():
    def fn(x, table):
        return x * paddle.to_tensor(table)

    return fn, (paddle.ones([3]), np.ones(3, dtype="float32"))


def case_numpy_log_of_constant():
    def fn(log_var):
        return 0.5 * (log_var + np.log(2 * np.pi)).sum()

    return fn, (paddle.ones([3]),)


def case_all_over_shapes():
    def fn(parts):
        assert all(p.ndim == 2 for p in parts)
        return paddle.concat(parts, axis=1) / max(p.shape[1] for p in parts)

    return fn, ([paddle.ones([2, 3]), paddle.ones([2, 1])],)


def case_static_cond():
    def fn(x):
        return paddle.where(x.sum() > 0, x, -x).clip(max=1.0)

    return fn, (paddle.ones([3]),)


def case_unified_helper():
    @paddle.jit.marker.unified
    def swish(t):
        return t * F.sigmoid(t)

    def fn(x):
        return swish(x) + 1

    return fn, (paddle.ones([3]),)


def case_decorated_helper():
    def doubled(inner):
        @functools.wraps(inner)
        def wrapper(*args, **kwargs):
            return 2 * inner(*args, **kwargs)

        return wrapper

    @doubled
    def energy(t, power=2):
        return (t**power).sum()

    def fn(x):
        return energy(x, power=3)

    return fn, (paddle.ones([3]),)


def case_einsum_bilinear():
    def fn(a, w, b):
        return paddle.einsum("bi,ij,bj->b", a, w, b)

    return fn, (paddle.ones([2, 3]), paddle.ones([3, 3]), paddle.ones([2, 3]))


def case_spectrum():
    def fn(signal):
        return paddle.log1p(paddle.fft.rfft(signal).abs())

    return fn, (paddle.ones([8]),)


def case_match_on_string():
    def fn(x, kind):
        match kind:
            case "relu":
                return F.relu(x)
            case "gelu":
                return F.gelu(x)
        return x

    return fn, (paddle.ones([2]), "gelu")


def case_nested_loops_over_grid():
    def fn(x):
        tiles = []
        for row in range(0, 4, 2):
            for col in range(0, 4, 2):
                tiles.append(x[row : row + 2, col : col + 2].mean())
        return paddle.stack(tiles)

    return fn, (paddle.ones([4, 4]),)


def case_iterate_rows():
    def fn(rows):
        state = paddle.zeros([2])
        for row in rows:
            state = paddle.tanh(state + row)
        return state

    return fn, (paddle.ones([3, 2]),)


def case_forward_hook_records_output():
    seen = []
    linear = nn.Linear(3, 2)
    linear.register_forward_post_hook(lambda layer, inputs, out: seen.append(out))

    def fn(layer, x):
        return F.relu(layer(x))  # break: BuiltinFunctionBreak

    return fn, (linear, paddle.ones([1, 3]))


def case_sublayer_by_name():
    def fn(net, x):
        for index in range(2):
            x = getattr(net, "fc{}".format(index))(x)
        return x

    return fn, (
        nn.Sequential(("fc0", nn.Linear(3, 3)), ("fc1", nn.Linear(3, 3))),
        paddle.ones([1, 3]),
    )


def case_channel_shuffle():
    def fn(x, groups):
        batch, channels, *rest = x.shape
        x = x.reshape([batch, groups, channels // groups] + rest)
        return x.transpose([0, 2, 1, 3, 4]).flatten(1, 2)

    return fn, (paddle.ones([1, 4, 2, 2]), 2)


def case_sample_next_token():
    def fn(logits, temperature):
        if temperature > 0:
            return paddle.multinomial(F.softmax(logits / temperature))
        return logits.argmax(-1)

    return fn, (paddle.ones([1, 5]), 0.7)


def case_psdb_in_sot():
    def fn(x):
        if not psdb.in_sot():
            print(x)
        return x + 1

    return fn, (paddle.ones([2]),)


def case_dead_print_behind_flag():
    def fn(x, verbose):
        if verbose:
            print(x.mean().item())
        return x * 2

    return fn, (paddle.ones([2]), False)


def case_greedy_decode_stop():
    def fn(logits, eos):
        tokens = []
        for step in range(3):
            token = logits[step].argmax()
            tokens.append(token)
            if token == eos:  # break: DataDependencyControlFlowBreak
                break
        return paddle.stack(tokens).tolist()

    return fn, (paddle.ones([3, 4]), 2)


def case_two_metrics_read():
    def fn(pred, label):
        correct = (pred.argmax(1) == label).astype("float32")
        accuracy = correct.mean().item()  # break: DataDependencyOperationBreak
        loss = float(F.cross_entropy(pred, label))  # break: BuiltinFunctionBreak
        return accuracy, loss

    return fn, (paddle.ones([2, 3]), paddle.to_tensor([0, 1]))


def case_ternary_on_tensor():
    def fn(total, count):
        mean = total / count if count > 0 else total  # break: DataDependencyControlFlowBreak
        return mean * 2

    return fn, (paddle.ones([1]), paddle.ones([1]))


def case_and_of_two_tensors():
    def fn(x):
        if x.min() >= 0 and x.max() <= 1:  # break: DataDependencyControlFlowBreak
            x = x * 255
        return x

    return fn, (paddle.ones([3]),)


def case_not_in_condition():
    def fn(loss):
        if not paddle.isfinite(loss).all():  # break: DataDependencyControlFlowBreak
            loss = paddle.zeros_like(loss)
        return loss

    return fn, (paddle.ones([1]),)


def case_builtin_max_with_tensor():
    def fn(loss, mask):
        count = max(mask.sum(), 1)  # break: DataDependencyOperationBreak
        return loss.sum() / count

    return fn, (paddle.ones([3]), paddle.ones([3]))


def case_any_over_tensors():
    def fn(grads):
        overflow = any(paddle.isinf(g).any() for g in grads)  # break: BuiltinFunctionBreak
        return grads[0] * (0.0 if overflow else 1.0)

    return fn, ([paddle.ones([2]), paddle.ones([2])],)


def case_allclose_check():
    def fn(a, b):
        if paddle.allclose(a, b):  # break: DataDependencyControlFlowBreak
            return a
        return (a + b) / 2

    return fn, (paddle.ones([2]), paddle.ones([2]))


def case_past_state_is_none():
    def fn(x, past):
        if past is None:  # break: DataDependencyControlFlowBreak
            past = paddle.zeros_like(x)
        return paddle.concat([past, x])

    return fn, (paddle.ones([1, 2]), paddle.ones([1, 2]))


def case_optional_bias_on_layer():
    class Affine(nn.Layer):
        def __init__(self):
            super().__init__()
            self.bias = self.create_parameter([3], is_bias=True)

        def forward(self, x):
            if self.bias is not None:  # break: DataDependencyControlFlowBreak
                x = x + self.bias
            return x

    def fn(layer, x):
        return F.relu(layer(x))

    return fn, (Affine(), paddle.ones([3]))


def case_list_indexed_by_tensor():
    def fn(outputs, gate):
        return outputs[gate.argmax()] * 2  # break: BuiltinFunctionBreak

    return fn, ([paddle.ones([2]), paddle.ones([2])], paddle.to_tensor([0.2, 0.8]))


def case_range_of_tensor():
    def fn(x, steps):
        for _ in range(steps):  # break: DataDependencyOperationBreak
            x = x * 0.5
        return x

    return fn, (paddle.ones([2]), paddle.to_tensor(2))


def case_loop_over_unique_classes():
    def fn(x, labels):
        total = 0
        for label in paddle.unique(labels):  # break: DataDependencyDynamicShapeBreak
            total = total + x[labels == label].mean()
        return total

    return fn, (paddle.ones([3]), paddle.to_tensor([0, 1, 1]))


def case_len_of_kept_boxes():
    def fn(boxes, scores):
        kept = boxes[scores > 0.5]
        if len(kept) > 100:  # break: DataDependencyDynamicShapeBreak
            kept = kept[:100]
        return kept

    return fn, (paddle.ones([3, 4]), paddle.to_tensor([0.1, 0.6, 0.9]))


def case_expert_skipped_when_empty():
    def fn(x, route):
        out = paddle.zeros_like(x)
        for expert in range(2):
            rows = paddle.nonzero(route == expert)
            if rows.shape[0] == 0:  # break: DataDependencyDynamicShapeBreak
                continue
            out = out + x[rows[:, 0]].mean()
        return out

    return fn, (paddle.ones([3, 2]), paddle.to_tensor([0, 1, 0]))


def case_numel_in_condition():
    def fn(x):
        if x.numel() == 0:  # break: DataDependencyControlFlowBreak
            return x
        return x.mean()

    return fn, (paddle.ones([3]),)


def case_paddle_shape_in_condition():
    def fn(x):
        if paddle.shape(x)[1] > 2:  # break: DataDependencyControlFlowBreak
            x = x[:, :2]
        return x

    return fn, (paddle.ones([2, 3]),)


def case_numpy_postprocess():
    def fn(scores):
        values = F.sigmoid(scores).numpy()  # break: DataDependencyOperationBreak
        order = np.argsort(values)  # break: BuiltinFunctionBreak
        return paddle.to_tensor(order)

    return fn, (paddle.to_tensor([0.3, 0.9, 0.1]),)


def case_numpy_arithmetic_on_argument():
    def fn(x, mean):
        mean = mean * 255  # break: BuiltinFunctionBreak
        return x - paddle.to_tensor(mean)

    return fn, (paddle.ones([3]), np.ones(3, dtype="float32"))


def case_numpy_grid_built_inside():
    def fn(x):
        grid = np.arange(x.shape[0], dtype="float32")  # break: BuiltinFunctionBreak
        return x + paddle.to_tensor(grid)

    return fn, (paddle.ones([4]),)


def case_mixup_with_numpy_beta():
    def fn(a, b):
        lam = np.random.beta(0.4, 0.4)  # break: BuiltinFunctionBreak
        return lam * a + (1 - lam) * b

    return fn, (paddle.ones([2]), paddle.ones([2]))


def case_random_flip():
    def fn(image):
        if random.random() < 2:  # break: BuiltinFunctionBreak
            image = image.flip(-1)
        return image

    return fn, (paddle.ones([2, 2]),)


def case_random_scale_choice():
    def fn(image):
        factor = random.choice([1, 2])  # break: UnsupportedRandomAPIBreak
        return F.interpolate(image, scale_factor=factor)

    return fn, (paddle.ones([1, 1, 2, 2]),)


def case_timed_forward():
    def fn(x):
        start = time.perf_counter()  # break: BuiltinFunctionBreak
        y = x @ x
        return y, time.perf_counter() - start  # break: BuiltinFunctionBreak

    return fn, (paddle.ones([2, 2]),)


def case_warning_on_old_argument():
    def fn(x, legacy):
        if legacy:
            warnings.warn("legacy scaling is going away")  # break: BuiltinFunctionBreak
        return x * 2

    return fn, (paddle.ones([2]), True)


def case_environment_switch():
    def fn(x):
        if os.environ.get("USE_FAST_GELU", "0") == "1":  # break: UnsupportedOperationBreak
            return F.relu(x)
        return F.gelu(x)

    return fn, (paddle.ones([2]),)


def case_sorted_keys():
    def fn(features):
        names = sorted(features)  # break: BuiltinFunctionBreak
        return paddle.concat(list(map(features.get, names)))

    return fn, ({"b": paddle.ones([2]), "a": paddle.ones([2])},)


def case_enumerate_with_start():
    def fn(losses):
        total = 0
        for depth, loss in enumerate(losses, 1):  # break: BuiltinFunctionBreak
            total = total + loss / depth
        return total

    return fn, ([paddle.ones([1]), paddle.ones([1])],)


def case_itertools_product():
    def fn(x):
        total = 0
        for row, col in itertools.product(range(2), range(2)):  # break: UnsupportedIteratorBreak
            total = total + x[row, col]
        return total

    return fn, (paddle.ones([2, 2]),)


def case_math_prod_of_shape():
    def fn(x):
        return x.reshape([-1, math.prod(x.shape[1:])])  # break: BuiltinFunctionBreak

    return fn, (paddle.ones([2, 2, 3]),)


def case_round_of_width():
    def fn(x, ratio):
        keep = round(x.shape[1] * ratio)  # break: BuiltinFunctionBreak
        return x[:, :keep]

    return fn, (paddle.ones([2, 8]), 0.4)


def case_divmod_of_length():
    def fn(x):
        full, _ = divmod(x.shape[0], 3)  # break: BuiltinFunctionBreak
        return x[: full * 3].reshape([full, 3])

    return fn, (paddle.ones([7]),)


def case_split_of_spec_string():
    def fn(x, spec):
        first = spec.split(",")[0]  # break: BuiltinFunctionBreak
        return getattr(F, first)(x)

    return fn, (paddle.ones([2]), "relu,tanh")


def case_callable_check():
    def fn(x, activation):
        if callable(activation):  # break: BuiltinFunctionBreak
            x = activation(x)
        return x

    return fn, (paddle.ones([2]), F.relu)


def case_set_of_axes():
    def fn(x, axis):
        reduced = {axis, 0}  # break: UnsupportedOperationBreak
        return x.sum(list(reduced))

    return fn, (paddle.ones([2, 3]), 1)


def case_import_inside_function():
    def fn(x):
        import math  # break: UnsupportedOperationBreak

        y = x * math.pi
        return y.sum().item()

    return fn, (paddle.ones([2]),)


def case_try_in_entry():
    def fn(x, table):
        y = x + 1
        try:  # break: UnsupportedOperationBreak
            scale = table["scale"]
        except KeyError:
            scale = 1.0
        return y * scale

    return fn, (paddle.ones([2]), {"scale": 2.0})


def case_skipped_entry_still_compiles_helper():
    def peak(t):
        return t.max().item()  # break: DataDependencyOperationBreak

    def fn(x):
        with paddle.amp.auto_cast(enable=False):  # break: UnsupportedOperationBreak
            return x / peak(x)

    return fn, (paddle.ones([2]),)


def case_with_in_helper():
    def frozen(t):
        with paddle.no_grad():  # break: UnsupportedOperationBreak
            return t * 2

    def fn(x):
        return frozen(x) + x

    return fn, (paddle.ones([2]),)


def case_return_inside_for():
    def fn(x, limits):
        for limit in limits:  # break: UnsupportedOperationBreak
            if x.shape[0] <= limit:
                return x * limit
        return x

    return fn, (paddle.ones([3]), [2, 4])


def case_comprehension_makes_a_cell():
    def fn(parts, scale):
        scaled = [p * scale for p in parts]  # break: UnsupportedIteratorBreak
        low = scaled[0].min().item()  # break: DataDependencyOperationBreak
        high = scaled[1].max().item()
        return high - low

    return fn, ([paddle.ones([2]), paddle.ones([2])], paddle.ones([1]))


def case_helper_with_two_reads():
    def bounds(t):
        low = t.min().item()  # break: DataDependencyOperationBreak
        high = t.max().item()  # break: DataDependencyOperationBreak
        return low, high

    def fn(x):
        low, high = bounds(x)
        return (x - low) / (high - low)

    return fn, (paddle.to_tensor([1.0, 2.0]),)


def case_helper_breaks_under_loop():
    class Gate(nn.Layer):
        def forward(self, x):
            if x.mean() > 0:  # break: DataDependencyControlFlowBreak
                x = x * 2
            return x / float(x.max())  # break: BuiltinFunctionBreak

    def fn(layers, x):
        for layer in layers:
            x = layer(x)
        return x.numpy()

    return fn, ([Gate(), Gate()], paddle.ones([2]))


def case_read_inside_while():
    def fn(x):
        step = 0
        while step < 2:
            x = x / x.sum().item()  # break: DataDependencyOperationBreak
            step += 1
        return x.tolist()

    return fn, (paddle.ones([2]),)


def case_training_step():
    net = nn.Linear(3, 1)

    def fn(net, optimizer, x):
        loss = net(x).mean()
        loss.backward()  # break: UnsupportedPaddleAPIBreak
        optimizer.step()  # break: UnsupportedOperationBreak
        optimizer.clear_grad()  # break: UnsupportedOperationBreak
        return loss

    return fn, (net, paddle.optimizer.SGD(0.1, parameters=net.parameters()), paddle.ones([1, 3]))


def case_weight_decay_over_parameters():
    def fn(net, x):
        loss = net(x).mean()
        for weight in net.parameters():  # break: BuiltinFunctionBreak
            loss = loss + 1e-4 * weight.square().sum()
        return loss

    return fn, (nn.Linear(3, 1), paddle.ones([1, 3]))


def case_gradient_hook():
    def fn(net, x):
        hidden = net(x)
        hidden.register_hook(lambda grad: grad * 0.5)  # break: DataDependencyOperationBreak
        return hidden.sum()

    return fn, (nn.Linear(3, 1), paddle.ones([1, 3]))


def case_custom_py_layer():
    class StraightThrough(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, t):
            return t.round()

        @staticmethod
        def backward(ctx, grad):
            return grad

    def fn(x):
        return StraightThrough.apply(x * 3) / 3  # break: BuiltinFunctionBreak

    return fn, (paddle.ones([2]),)


def case_set_value_for_average():
    def fn(average, weight):
        average.set_value(0.99 * average + 0.01 * weight)  # break: UnsupportedPaddleAPIBreak
        return average

    return fn, (paddle.ones([2]), paddle.ones([2]))


def case_place_of_intermediate():
    def fn(x):
        y = x * 2
        return y + paddle.to_tensor([1.0, 2.0], place=y.place)  # break: DataDependencyOperationBreak

    return fn, (paddle.ones([2]),)


def case_finfo_mask_value():
    def fn(scores, mask):
        return scores.masked_fill(mask, paddle.finfo(scores.dtype).min)  # break: UnsupportedOperationBreak

    return fn, (paddle.ones([2]), paddle.to_tensor([True, False]))


def case_fstring_of_shape():
    def fn(x):
        note = f"input of shape {x.shape}"  # break: UnsupportedOperationBreak
        return x + 1, note

    return fn, (paddle.ones([2, 3]),)


def case_percent_format_of_two():
    def fn(x, stage):
        name = "stage%d_block%d" % (stage, 0)  # break: BuiltinFunctionBreak
        return {name: x + 1}

    return fn, (paddle.ones([2]), 1)


def case_deepcopy_of_options():
    def fn(x, options):
        options = copy.deepcopy(options)  # break: BuiltinFunctionBreak
        return x * options.pop("scale")

    return fn, (paddle.ones([2]), {"scale": 2.0})


def case_ordered_dict_output():
    def fn(x):
        out = collections.OrderedDict()  # break: BuiltinFunctionBreak
        out["logits"] = x * 2
        return out

    return fn, (paddle.ones([2]),)


def case_plain_object_holding_tensor():
    class Boxes:
        def __init__(self, data):
            self.data = data

    def fn(x):
        return Boxes(x * 2).data + 1  # break: DataDependencyOperationBreak

    return fn, (paddle.ones([2]),)


def case_object_as_or_default():
    def fn(x, activation):
        activation = activation or F.relu  # break: UnsupportedOperationBreak
        return activation(x)

    return fn, (paddle.ones([2]), nn.Tanh())


def case_hasattr_on_tensor():
    def fn(x):
        if hasattr(x, "logits"):  # break: UnsupportedPaddleAPIBreak
            x = x.logits
        return x * 2

    return fn, (paddle.ones([2]),)


def case_list_of_tensor_rows():
    def fn(x):
        rows = list(x)  # break: BuiltinFunctionBreak
        return rows[0] + rows[1]

    return fn, (paddle.ones([2, 3]),)


def case_dict_from_zip():
    def fn(outputs):
        named = dict(zip(["mean", "log_var"], outputs))  # break: BuiltinFunctionBreak
        return named["mean"] + named["log_var"].exp()

    return fn, ([paddle.ones([2]), paddle.ones([2])],)


def case_psdb_fallback():
    def fn(x):
        x = x + 1
        psdb.fallback()  # break: UnsupportedOperationBreak
        return x.sum().item()

    return fn, (paddle.ones([2]),)


def case_forced_dynamic_layer():
    @paddle.jit.marker.force_dynamic
    class Decode(nn.Layer):
        def forward(self, x):
            return x.argmax()

    def fn(net, x):
        return net(x * 2) + 1  # break: ForceBreak

    return fn, (Decode(), paddle.ones([2]))


def case_empty_cache_argument():
    def fn(cache, key):  # break: UnsupportedOperationBreak
        keys = paddle.concat([cache, key], axis=1)
        return keys.sum().item()

    return fn, (paddle.zeros([1, 0, 2]), paddle.ones([1, 1, 2]))


def case_normal_distribution():
    def fn(mean, std):
        policy = paddle.distribution.Normal(mean, std)  # break: DataDependencyOperationBreak
        return policy.entropy()

    return fn, (paddle.ones([2]), paddle.ones([2]))


def case_reseed_inside():
    def fn(x):
        paddle.seed(0)
        return x + paddle.randn([2])

    return fn, (paddle.ones([2]),)


def case_branch_then_read_in_taken_arm():
    def fn(x):
        if x.sum() > 0:  # break: DataDependencyControlFlowBreak
            scale = x.max().item()  # break: DataDependencyOperationBreak
        else:
            scale = x.min().item()
        return x / scale

    return fn, (paddle.ones([2]),)


def case_squeeze_excite():
    class Excite(nn.Layer):
        def __init__(self):
            super().__init__()
            self.pool = nn.AdaptiveAvgPool2D(1)
            self.gate = nn.Sequential(nn.Conv2D(4, 4, 1), nn.Hardsigmoid())
            self.shortcut = None

        def forward(self, x):
            skip = x if self.shortcut is None else self.shortcut(x)
            return skip + x * self.gate(self.pool(x))

    def fn(block, x):
        return block(x)

    return fn, (Excite(), paddle.ones([1, 4, 2, 2]))


def case_focal_loss():
    def fn(logits, target, gamma):
        prob = F.sigmoid(logits)
        entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        return (entropy * (1 - prob * target) ** gamma).mean()

    return fn, (paddle.ones([3]), paddle.ones([3]), 2.0)


def case_recursive_detach():
    def detach(value):
        if isinstance(value, dict):
            return {k: detach(v) for k, v in value.items()}
        if isinstance(value, list):
            return [detach(v) for v in value]
        return value.detach() if isinstance(value, paddle.Tensor) else value

    def fn(state):
        return detach(state)

    return fn, ({"h": [paddle.ones([2]), paddle.ones([2])], "step": 3},)


def case_skip_connection_stack():
    def fn(x):
        skips = []
        for _ in range(2):
            x = F.silu(x)
            skips.append(x)
        while skips:
            x = x + skips.pop()
        return x

    return fn, (paddle.ones([2]),)


def case_anchor_grid():
    def fn(feature, stride):
        height, width = feature.shape[-2:]
        ys, xs = paddle.meshgrid(paddle.arange(height), paddle.arange(width))
        return (paddle.stack([xs, ys], axis=-1).astype("float32") + 0.5) * stride

    return fn, (paddle.ones([1, 2, 2, 3]), 8)


def case_sequence_mask_from_lengths():
    def fn(x, lengths):
        mask = paddle.arange(x.shape[1])[None] < lengths[:, None]
        return (x * mask.astype(x.dtype)).sum(1) / lengths.astype(x.dtype)

    return fn, (paddle.ones([2, 4]), paddle.to_tensor([2, 4]))


def case_counter_in_closure():
    calls = 0

    def fn(x):
        nonlocal calls
        calls += 1
        return x * 2

    return fn, (paddle.ones([2]),)


def case_tied_embedding():
    def fn(embedding, ids):
        return paddle.matmul(embedding(ids), embedding.weight, transpose_y=True)

    return fn, (nn.Embedding(5, 3), paddle.to_tensor([1, 2]))
