"""Cases for the jax.jit target, marked and checked by oracle_jax.py.

Each case returns (fn, args). A trailing marker names the reason on each line where
the real compiler raises; a case without one compiles whole.
"""

import collections
import dataclasses
import functools
import logging
import math
import random
import time
import typing
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def case_layer_norm():
    def fn(x, params):
        centered = x - x.mean(-1, keepdims=True)
        return centered * lax.rsqrt(x.var(-1, keepdims=True) + params["eps"]) * params["scale"]

    return fn, (jnp.ones((2, 4)), {"scale": jnp.ones((4)), "eps": 1e-5})


def case_causal_attention():
    def fn(q, k, v):
        length, width = q.shape
        scores = jnp.where(
            np.tri(length, dtype=bool), q @ k.T / np.sqrt(width), jnp.finfo(q.dtype).min
        )
        return jax.nn.softmax(scores) @ v

    return fn, (jnp.ones((3, 4)), jnp.ones((3, 4)), jnp.ones((3, 4)))


def case_adam_update():
    def fn(weight, grad, m, v, step):
        m = 0.9 * m + 0.1 * grad
        v = 0.999 * v + 0.001 * grad**2
        return weight - 1e-3 * (m / (1 - 0.9**step)) / (jnp.sqrt(v / (1 - 0.999**step)) + 1e-8)

    return fn, (jnp.ones((2)), jnp.ones((2)), jnp.ones((2)), jnp.ones((2)), 3)


def case_warmup_with_where():
    def fn(step, warmup):
        return jnp.where(step < warmup, step / warmup, jnp.cos(math.pi * (step - warmup) / 100))

    return fn, (3, 10)


def case_mlp_over_list():
    def fn(layers, x):
        for index, (w, b) in enumerate(layers):
            x = x @ w + b
            if index != len(layers) - 1:
                x = jax.nn.relu(x)
        return x

    return fn, (
        [(jnp.ones((2, 2)), jnp.ones((2))), (jnp.ones((2, 2)), jnp.ones((2)))],
        jnp.ones((2)),
    )


def case_dropout_with_traced_rate():
    def fn(key, x, rate):
        keep = jax.random.bernoulli(key, 1 - rate, x.shape)
        return jnp.where(keep, x / (1 - rate), 0)

    return fn, (jax.random.key(0), jnp.ones((4)), 0.1)


def case_key_per_leaf():
    def fn(key, params):
        leaves, structure = jax.tree.flatten(params)
        keys = jax.random.split(key, len(leaves))
        return structure.unflatten(
            [p + jax.random.normal(k, p.shape) for p, k in zip(leaves, keys)]
        )

    return fn, (jax.random.key(0), {"w": jnp.ones((2)), "b": jnp.ones((1))})


def case_fold_in_step():
    def fn(seed, step):
        key = jax.random.fold_in(jax.random.key(seed), step)
        return jax.random.randint(key, (2,), 0, step)

    return fn, (0, 5)


def case_global_norm_clip():
    def fn(grads, limit):
        norm = jnp.sqrt(sum(jnp.sum(g**2) for g in jax.tree.leaves(grads)))
        return jax.tree.map(lambda g: g * jnp.minimum(1.0, limit / norm), grads)

    return fn, ({"w": jnp.ones((2, 2)), "b": jnp.ones((2))}, 1.0)


def case_decay_only_matrices():
    def fn(params):
        return jax.tree.map(lambda p: p * 0.99 if p.ndim > 1 else p, params)

    return fn, ({"w": jnp.ones((2, 2)), "b": jnp.ones((2))},)


def case_freeze_by_path():
    def mask(path, grad):
        return grad if "head" in jax.tree_util.keystr(path) else jnp.zeros_like(grad)

    def fn(grads):
        return jax.tree_util.tree_map_with_path(mask, grads)

    return fn, ({"head": jnp.ones((2)), "body": jnp.ones((2))},)


def case_newton_while_loop():
    def fn(a, tolerance):
        return lax.while_loop(
            lambda r: jnp.abs(r * r - a) > tolerance, lambda r: (r + a / r) / 2, a
        )

    return fn, (jnp.float32(2.0), 1e-3)


def case_switch_on_argument():
    def fn(x, which):
        return lax.switch(which, [jnp.tanh, jax.nn.relu, jnp.sin], x)

    return fn, (jnp.ones((2)), 1)


def case_value_and_grad_with_aux():
    def loss(w, x):
        pred = x @ w
        return jnp.mean(pred**2), {"peak": pred.max()}

    def fn(w, x):
        (value, aux), grad = jax.value_and_grad(loss, has_aux=True)(w, x)
        return w - 0.1 * grad, value, aux

    return fn, (jnp.ones((2)), jnp.ones((3, 2)))


def case_constant_flag_through_grad():
    def loss(w, squared):
        return jnp.sum(w**2) if squared else jnp.sum(jnp.abs(w))

    def fn(w):
        return jax.grad(loss)(w, True)

    return fn, (jnp.ones((2)),)


def case_constant_count_through_vmap():
    def smooth(x, passes):
        for _ in range(passes):
            x = (x + jnp.roll(x, 1)) / 2
        return x

    def fn(xs):
        return jax.vmap(smooth, in_axes=(0, None))(xs, 2)

    return fn, (jnp.ones((3, 2)),)


def case_inner_jit_with_static_name():
    @functools.partial(jax.jit, static_argnames="heads")
    def split_heads(t, heads):
        return t.reshape(t.shape[0], heads, -1) if heads > 1 else t

    def fn(x):
        return split_heads(x, heads=x.shape[1] // 2)

    return fn, (jnp.ones((2, 4)),)


def case_checkpointed_block():
    @functools.partial(jax.checkpoint, static_argnums=2)
    def block(w, x, residual):
        y = jnp.tanh(w @ x)
        return x + y if residual else y

    def fn(w, x):
        return jax.grad(lambda w: block(w, x, True).sum())(w)

    return fn, (jnp.ones((2, 2)), jnp.ones((2)))


def case_custom_vjp_clip():
    @jax.custom_vjp
    def clip_gradient(t):
        return t

    clip_gradient.defvjp(lambda t: (t, None), lambda _, g: (jnp.clip(g, -1, 1),))

    def fn(x):
        return jax.grad(lambda t: (5 * clip_gradient(t)).sum())(x)

    return fn, (jnp.ones((2)),)


def case_discounted_returns():
    def fn(rewards, gamma):
        def step(total, reward):
            total = reward + gamma * total
            return total, total

        _, returns = lax.scan(step, 0.0, rewards, reverse=True)
        return returns

    return fn, (jnp.ones((4)), 0.9)


def case_debug_print():
    def fn(x):
        jax.debug.print("loss {:.3f}", x.sum())
        return x * 2

    return fn, (jnp.ones((2)),)


def case_host_code_in_pure_callback():
    def on_host(values):
        values = np.asarray(values)
        return np.sort(values) if values.sum() > 0 else values

    def fn(x):
        return jax.pure_callback(on_host, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    return fn, (jnp.ones((3)),)


def case_logging_in_debug_callback():
    history = []

    def fn(x):
        jax.debug.callback(lambda loss: history.append(float(loss)), x.mean())
        return x + 1

    return fn, (jnp.ones((3)),)


def case_compile_time_table():
    def fn(x):
        with jax.ensure_compile_time_eval():
            size = int(jnp.sum(jnp.arange(3)))
        return x[:size]

    return fn, (jnp.ones((3)),)


def case_numpy_mask_constant():
    def fn(x):
        even = np.arange(x.shape[0]) % 2 == 0
        return x[even]

    return fn, (jnp.ones((4)),)


def case_closed_over_jax_mask():
    observed = jnp.array([True, False, True])

    def fn(x):
        return x[observed].sum()

    return fn, (jnp.ones((3)),)


def case_closed_over_array_as_count():
    depth = jnp.int32(2)

    def fn(x):
        for _ in range(depth):
            x = jnp.sin(x)
        return x

    return fn, (jnp.ones((3)),)


def case_closed_over_table_indexed():
    table = jnp.eye(3)

    def fn(ids):
        return table[ids]

    return fn, (jnp.array([0, 2]),)


def case_numpy_table_converted_first():
    betas = np.linspace(1e-4, 0.02, 10)

    def fn(t):
        return jnp.asarray(np.cumprod(1 - betas))[t]

    return fn, (jnp.int32(1),)


def case_numpy_reductions_delegate():
    def fn(x):
        return np.mean(x, axis=0) + np.max(np.transpose(x), axis=1)

    return fn, (jnp.ones((2, 3)),)


def case_numpy_shape_queries():
    def fn(x):
        if np.ndim(x) == 2 and np.shape(x)[0] > 1:
            x = x.reshape(np.size(x))
        return x

    return fn, (jnp.ones((2, 3)),)


def case_numpy_matrix_on_the_left():
    rotation = np.array([[0.0, -1.0], [1.0, 0.0]])

    def fn(point):
        return rotation @ point + np.ones(2) * point

    return fn, (jnp.ones((2)),)


def case_bincount_with_length():
    def fn(labels):
        return jnp.bincount(labels, length=3) / labels.size

    return fn, (jnp.array([0, 1, 1]),)


def case_segment_sum_with_count():
    def fn(messages, receivers, nodes):
        return nodes + jax.ops.segment_sum(messages, receivers, num_segments=len(nodes))

    return fn, (jnp.ones((3, 2)), jnp.array([0, 1, 1]), jnp.ones((2, 2)))


def case_repeat_with_total_length():
    def fn(x, counts):
        return jnp.repeat(x, counts, total_repeat_length=4)

    return fn, (jnp.ones((2)), jnp.array([1, 3]))


def case_unique_with_size():
    def fn(ids):
        return jnp.unique(ids, size=ids.shape[0], fill_value=-1)

    return fn, (jnp.array([3, 1, 3]),)


def case_mask_from_traced_length():
    def fn(x, length):
        return jnp.sum(x, where=jnp.arange(x.shape[0]) < length) / length

    return fn, (jnp.ones((5)), 3)


def case_top_k_from_shape():
    def fn(logits):
        values, _ = lax.top_k(logits, min(3, logits.shape[-1]))
        return jnp.where(logits < values[-1], -jnp.inf, logits)

    return fn, (jnp.array([0.1, 0.5, 0.3, 0.9]),)


def case_linspace_with_traced_ends():
    def fn(near, far):
        return jnp.linspace(near, far, 8)

    return fn, (0.5, 4.0)


def case_quantile_and_clip():
    def fn(x, q):
        return jnp.clip(x, max=jnp.quantile(x, q))

    return fn, (jnp.array([1.0, 2.0, 9.0]), 0.9)


def case_builtin_abs_pow_divmod():
    def fn(index, x):
        row, col = divmod(index, 3)
        return abs(x - row) + pow(x, col)

    return fn, (7, jnp.ones((2)))


def case_unpack_state_vector():
    def fn(state, dt):
        angle, speed = state
        return jnp.array([angle + dt * speed, speed - dt * jnp.sin(angle)])

    return fn, (jnp.ones((2)), 0.01)


def case_namedtuple_state():
    class State(typing.NamedTuple):
        weight: jax.Array
        step: int

    def fn(state, grad):
        return state._replace(weight=state.weight - grad, step=state.step + 1)

    return fn, (State(jnp.ones((2)), 0), jnp.ones((2)))


def case_static_field_of_dataclass():
    @functools.partial(
        jax.tree_util.register_dataclass, data_fields=["w"], meta_fields=["activate"]
    )
    @dataclasses.dataclass
    class Dense:
        w: jax.Array
        activate: bool

    def fn(layer, x):
        y = layer.w @ x
        return jax.nn.relu(y) if layer.activate else y

    return fn, (Dense(jnp.ones((2, 2)), True), jnp.ones((2)))


def case_config_in_closure():
    config = {"heads": 2, "pool": "max"}

    def fn(x):
        x = x.reshape(x.shape[0], config["heads"], -1)
        return x.max(1) if config["pool"] == "max" else x.mean(1)

    return fn, (jnp.ones((2, 4)),)


def case_default_argument_is_static():
    def fn(x, axis=-1, center=True):
        if center:
            x = x - x.mean(axis=axis, keepdims=True)
        return x

    return fn, (jnp.ones((2, 3)),)


def case_optional_key_in_batch():
    def fn(batch):
        loss = batch["x"] ** 2
        if batch and "weight" in batch:
            loss = loss * batch["weight"]
        return loss.mean()

    return fn, ({"x": jnp.ones((3)), "weight": jnp.ones((3))},)


def case_dtype_dispatch():
    def fn(image):
        if jnp.issubdtype(image.dtype, jnp.integer):
            image = image.astype(jnp.float32) / jnp.iinfo(image.dtype).max
        return image

    return fn, (jnp.ones((2, 2), jnp.uint8),)


def case_assertions_on_shapes():
    def fn(a, b):
        assert a.shape[-1] == b.shape[0], f"cannot multiply {a.shape} by {b.shape}"
        assert isinstance(a, jax.Array)
        return a @ b

    return fn, (jnp.ones((2, 3)), jnp.ones((3, 2)))


def case_host_random_and_clock():
    def fn(x):
        start = time.time()
        noise = np.random.normal(size=x.shape) * random.random()
        return x + noise, time.time() - start

    return fn, (jnp.ones((2)),)


def case_plain_fstring_and_logging():
    def fn(x):
        logging.getLogger("train").debug(f"mean is {x.mean()}")
        return x + 1

    return fn, (jnp.ones((2)),)


def case_counter_mutated_while_tracing():
    calls = collections.Counter()

    def fn(x):
        calls["step"] += 1
        return x * calls["step"]

    return fn, (jnp.ones((2)),)


def case_dict_argument_updated():
    def fn(state, x):
        state["total"] += x
        state["last"] = x
        return state

    return fn, ({"total": jnp.ones((2))}, jnp.ones((2)))


def case_scatter_updates():
    def fn(grid, rows, value):
        return grid.at[rows, 1:].add(value).at[-1].multiply(0.5)

    return fn, (jnp.ones((3, 3)), jnp.array([0, 2]), 2.0)


def case_convolution_and_pooling():
    def fn(x, kernel):
        y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME")
        return lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")

    return fn, (jnp.ones((1, 1, 4, 4)), jnp.ones((2, 1, 3, 3)))


def case_gaussian_process_solve():
    def fn(kernel, y, noise):
        factor = jnp.linalg.cholesky(kernel + noise * jnp.eye(len(y)))
        return jax.scipy.linalg.cho_solve((factor, True), y)

    return fn, (jnp.eye(3), jnp.ones((3)), 0.1)


def case_hessian_vector_product():
    def fn(w, v):
        return jax.jvp(jax.grad(lambda p: jnp.sum(p**4)), (w,), (v,))[1]

    return fn, (jnp.ones((2)), jnp.ones((2)))


def case_associative_scan():
    def combine(left, right):
        return left[0] * right[0], right[0] * left[1] + right[1]

    def fn(decay, x):
        return lax.associative_scan(combine, (decay, x))[1]

    return fn, (jnp.ones((4)), jnp.ones((4)))


def case_equinox_linear():
    def fn(layer, xs):
        return jax.vmap(layer)(xs)

    return fn, (eqx.nn.Linear(2, 3, key=jax.random.key(0)), jnp.ones((4, 2)))


def case_pad_to_multiple():
    def fn(x):
        extra = -x.shape[0] % 4
        return jnp.pad(x, (0, extra)).reshape(-1, 4)

    return fn, (jnp.ones((5)),)


def case_eval_shape_gives_static_sizes():
    def fn(x):
        out = jax.eval_shape(jnp.transpose, x)
        return jnp.zeros(out.shape) if out.shape[0] > 2 else x

    return fn, (jnp.ones((2, 3)),)


def case_named_scope():
    def fn(x):
        with jax.named_scope("gate"):
            return x * jax.nn.sigmoid(x)

    return fn, (jnp.ones((2)),)


def case_flag_used_as_a_number():
    def fn(x, training):
        return x * (1 - 0.1 * training) + jnp.where(training, 0.0, 1.0)

    return fn, (jnp.ones((2)), True)


def case_warmup_with_if():
    def fn(step, rate):
        if step < 10:  # break: DataDependencyControlFlowBreak
            return rate * step / 10
        return rate

    return fn, (3, 0.1)


def case_while_until_converged():
    def fn(x):
        while jnp.abs(x).max() > 0.3:  # break: DataDependencyControlFlowBreak
            x = x / 2
        return x

    return fn, (jnp.ones((2)),)


def case_assert_finite():
    def fn(logits):
        assert jnp.all(jnp.isfinite(logits)), "logits overflowed"  # break: DataDependencyControlFlowBreak
        return jax.nn.log_softmax(logits)

    return fn, (jnp.ones((3)),)


def case_validate_rate():
    def fn(x, rate):
        if not 0 <= rate < 1:  # break: DataDependencyControlFlowBreak
            raise ValueError("rate must lie in [0, 1)")
        return x * (1 - rate)

    return fn, (jnp.ones((3)), 0.1)


def case_builtin_min_for_clipping():
    def fn(grad):
        scale = min(1.0, 1.0 / jnp.linalg.norm(grad))  # break: DataDependencyControlFlowBreak
        return grad * scale

    return fn, (jnp.ones((4)),)


def case_and_of_bounds():
    def fn(position):
        inside = (position > 0) and (position < 1)  # break: DataDependencyControlFlowBreak
        return jnp.where(inside, 1.0, 0.0)

    return fn, (jnp.float32(0.5),)


def case_sorted_by_score():
    def fn(candidates):
        ranked = sorted(candidates, key=jnp.sum)  # break: DataDependencyControlFlowBreak
        return ranked[0]

    return fn, ([jnp.ones((2)), jnp.array([0.0, 0.0])],)


def case_token_in_stop_list():
    def fn(token):
        done = token in (0, 2)  # break: DataDependencyControlFlowBreak
        return jnp.where(done, 0, token)

    return fn, (jnp.int32(2),)


def case_any_over_leaves():
    def fn(grads):
        bad = any(jnp.isnan(g).any() for g in grads.values())  # break: DataDependencyControlFlowBreak
        return jnp.where(bad, 0.0, 1.0)

    return fn, ({"w": jnp.ones((2)), "b": jnp.ones((1))},)


def case_filter_in_comprehension():
    def fn(losses):
        kept = [loss for loss in losses if loss > 0]  # break: DataDependencyControlFlowBreak
        return sum(kept)

    return fn, ([jnp.float32(1.0), jnp.float32(2.0)],)


def case_shape_compared_with_argument():
    def fn(x, width):
        if x.shape[-1] != width:  # break: DataDependencyControlFlowBreak
            raise ValueError("wrong width")
        return x * 2

    return fn, (jnp.ones((2, 3)), 3)


def case_flag_inside_config_argument():
    def fn(x, config):
        x = x * config["scale"]
        if config["normalize"]:  # break: DataDependencyControlFlowBreak
            x = x / x.sum()
        return x

    return fn, (jnp.ones((2)), {"scale": 2.0, "normalize": False})


def case_data_field_of_namedtuple():
    class State(typing.NamedTuple):
        weight: jax.Array
        step: int

    def fn(state):
        if state.step % 2 == 0:  # break: DataDependencyControlFlowBreak
            return state.weight * 0.5
        return state.weight

    return fn, (State(jnp.ones((2)), 4),)


def case_branch_in_method():
    class Scaler:
        def __call__(self, t):
            peak = jnp.abs(t).max()
            return t / peak if peak else t  # break: DataDependencyControlFlowBreak

    scaler = Scaler()

    def fn(x):
        return scaler(x) + 1

    return fn, (jnp.ones((2)),)


def case_coin_flip_from_constant_key():
    def fn(image):
        if jax.random.bernoulli(jax.random.key(0)):  # break: DataDependencyControlFlowBreak
            image = image[::-1]
        return image

    return fn, (jnp.ones((2, 2)),)


def case_outer_flag_in_fori_loop():
    def fn(x, damped):
        def body(_, h):
            return h * 0.5 if damped else h  # break: DataDependencyControlFlowBreak

        return lax.fori_loop(0, 4, body, x)

    return fn, (jnp.ones((2)), True)


def case_read_inside_cond_arm():
    def fn(x, scale):
        def shrink():
            return x / float(scale)  # break: DataDependencyOperationBreak

        return lax.cond(x.sum() > 100, shrink, lambda: x)

    return fn, (jnp.ones((2)), 2.0)


def case_unmapped_argument_still_traced():
    def norm(x, power):
        if power == 1:  # break: DataDependencyControlFlowBreak
            return jnp.abs(x).sum()
        return (x**power).sum()

    def fn(xs, power):
        return jax.vmap(norm, in_axes=(0, None))(xs, power)

    return fn, (jnp.ones((3, 2)), 2)


def case_branch_in_jacobian():
    def dynamics(state):
        if state[0] > 0:  # break: DataDependencyControlFlowBreak
            return -state
        return state

    def fn(x):
        return jax.jacfwd(dynamics)(x)

    return fn, (jnp.ones((2)),)


def case_branch_in_backward_rule():
    @jax.custom_vjp
    def guarded(t):
        return t

    def backward(_, g):
        if jnp.isnan(g).any():  # break: DataDependencyControlFlowBreak
            return (jnp.zeros_like(g),)
        return (g,)

    guarded.defvjp(lambda t: (t, None), backward)

    def fn(x):
        return jax.grad(lambda t: guarded(t).sum())(x)

    return fn, (jnp.ones((2)),)


def case_equinox_dropout_flag():
    dropout = eqx.nn.Dropout(0.5)

    def fn(x, key, inference):
        return dropout(x, key=key, inference=inference)  # break: DataDependencyControlFlowBreak

    return fn, (jnp.ones((3)), jax.random.key(0), False)


def case_item_for_logging():
    history = []

    def fn(x):
        loss = jnp.sum(x**2)
        history.append(loss.item())  # break: DataDependencyOperationBreak
        return loss

    return fn, (jnp.ones((2)),)


def case_int_of_fraction():
    def fn(x, fraction):
        keep = int(x.shape[0] * fraction)  # break: DataDependencyOperationBreak
        return x[:keep]

    return fn, (jnp.ones((4)), 0.5)


def case_math_exp_of_argument():
    def fn(x, step):
        return x * math.exp(-step / 100)  # break: DataDependencyOperationBreak

    return fn, (jnp.ones((2)), 3)


def case_math_isnan_of_loss():
    def fn(x):
        broken = math.isnan(x.sum())  # break: DataDependencyOperationBreak
        return x * (not broken)

    return fn, (jnp.ones((2)),)


def case_int_of_jnp_ceil():
    def fn(x):
        blocks = int(jnp.ceil(x.shape[0] / 2))  # break: DataDependencyOperationBreak
        return x[:blocks]

    return fn, (jnp.ones((5)),)


def case_element_of_closed_over_array():
    bounds = jnp.array([0.0, 1.0])

    def fn(x):
        return jnp.clip(x, float(bounds[0]), float(bounds[1]))  # break: DataDependencyOperationBreak

    return fn, (jnp.ones((2)),)


def case_list_indexed_by_argument():
    def fn(weights, x, layer):
        return x * weights[layer]  # break: DataDependencyOperationBreak

    return fn, ([jnp.ones((2)), jnp.ones((2))], jnp.ones((2)), 1)


def case_dict_keyed_by_argument():
    strides = {0: 8, 1: 16}

    def fn(x, level):
        return x * strides[level]  # break: UnsupportedOperationBreak

    return fn, (jnp.ones((2)), 1)


def case_cached_helper_given_tracer():
    @functools.lru_cache
    def window(n):
        return np.hanning(n)

    def fn(x, size):
        return x * window(size)  # break: UnsupportedOperationBreak

    return fn, (jnp.ones((3)), 3)


def case_list_repeated_by_argument():
    def fn(x, copies):
        return jnp.stack([x] * copies)  # break: UnsupportedOperationBreak

    return fn, (jnp.ones((2)), 2)


def case_numpy_schedule_indexed():
    alphas = np.linspace(1.0, 0.1, 10)

    def fn(x, t):
        return x * alphas[t]  # break: DataDependencyOperationBreak

    return fn, (jnp.ones((2)), jnp.int32(3))


def case_numpy_ufunc_on_tracer():
    def fn(logits):
        weights = np.exp(logits - logits.max())  # break: DataDependencyOperationBreak
        return weights / weights.sum()

    return fn, (jnp.ones((3)),)


def case_numpy_asarray_in_helper():
    def to_host(t):
        return np.asarray(t, dtype=np.float32)  # break: DataDependencyOperationBreak

    def fn(x):
        return to_host(x * 2).sum()

    return fn, (jnp.ones((3)),)


def case_numpy_argument_becomes_tracer():
    def fn(samples):
        return np.median(samples)  # break: DataDependencyOperationBreak

    return fn, (np.ones(4, dtype=np.float32),)


def case_fill_numpy_buffer():
    def fn(x):
        out = np.zeros((2, 3))
        for row in range(2):
            out[row] = x[row] * 2  # break: DataDependencyOperationBreak
        return out

    return fn, (jnp.ones((2, 3)),)


def case_scalar_into_numpy_buffer():
    def fn(x):
        stats = np.zeros(2)
        stats[0] = x.mean()  # break: UnsupportedOperationBreak
        return stats

    return fn, (jnp.ones((3)),)


def case_percent_format_of_loss():
    def fn(x):
        print("loss %.4f" % x.sum())  # break: DataDependencyOperationBreak
        return x

    return fn, (jnp.ones((2)),)


def case_format_method_of_step():
    def fn(x, step):
        warnings.warn("step {:04d}".format(step))  # break: DataDependencyOperationBreak
        return x

    return fn, (jnp.ones((2)), 3)


def case_block_until_ready_method():
    def fn(x):
        y = (x @ x).block_until_ready()  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (jnp.ones((2, 2)),)


def case_in_place_add_on_numpy_argument():
    def fn(counts):
        counts[1:] += 1  # break: SideEffectBreak
        return counts

    return fn, (np.zeros(3, dtype=np.float32),)


def case_masked_update():
    def fn(x):
        return x.at[x < 0].set(0.0)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.array([1.0, -1.0]),)


def case_drop_padding_tokens():
    def fn(loss, labels):
        valid = labels != 0
        return loss[valid].mean()  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((3)), jnp.array([1, 0, 2]))


def case_inverted_closed_over_mask():
    frozen = jnp.array([True, False, True])

    def fn(x):
        return x[~frozen]  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((3)),)


def case_single_argument_where():
    def fn(scores):
        (index,) = jnp.where(scores > 0.5)  # break: DataDependencyDynamicShapeBreak
        return index

    return fn, (jnp.array([0.2, 0.8]),)


def case_argwhere_edges():
    def fn(adjacency):
        return jnp.argwhere(adjacency)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.eye(3),)


def case_bincount_with_minlength():
    def fn(labels):
        return jnp.bincount(labels, minlength=3)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.array([0, 1, 1]),)


def case_segment_sum_without_count():
    def fn(values, ids):
        return jax.ops.segment_sum(values, ids)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((3)), jnp.array([0, 0, 1]))


def case_repeat_by_durations():
    def fn(frames, durations):
        return jnp.repeat(frames, durations, axis=0)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((2, 3)), jnp.array([1, 2]))


def case_window_at_traced_start():
    def fn(series, start):
        return series[start : start + 3]  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((6)), 1)


def case_cache_update_by_slice():
    def fn(cache, position):
        return cache.at[:position].set(0.0)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((6)), 2)


def case_arange_to_argument():
    def fn(length):
        return jnp.arange(length) / length  # break: DataDependencyDynamicShapeBreak

    return fn, (4,)


def case_one_hot_with_traced_classes():
    def fn(labels, classes):
        return jax.nn.one_hot(labels, classes)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.array([0, 1]), 3)


def case_one_hot_with_max_label():
    def fn(labels):
        return jnp.eye(labels.max() + 1)[labels]  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.array([0, 2]),)


def case_reshape_by_traced_heads():
    def fn(x, heads):
        return x.reshape(x.shape[0], heads, x.shape[1] // heads)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((2, 4)), 2)


def case_sample_count_is_traced():
    def fn(key, count):
        return jax.random.normal(key, (count, 2))  # break: DataDependencyDynamicShapeBreak

    return fn, (jax.random.key(0), 4)


def case_split_key_by_argument():
    def fn(key, count):
        return jax.random.split(key, count)  # break: UnsupportedOperationBreak

    return fn, (jax.random.key(0), 3)


def case_top_k_by_argument():
    def fn(logits, k):
        return lax.top_k(logits, k)  # break: DataDependencyControlFlowBreak

    return fn, (jnp.array([0.1, 0.5, 0.3]), 2)


def case_pad_by_argument():
    def fn(x, width):
        return jnp.pad(x, width)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((3)), 1)


def case_tile_by_argument():
    def fn(x, beams):
        return jnp.tile(x, (beams, 1))  # break: UnsupportedOperationBreak

    return fn, (jnp.ones((1, 2)), 3)


def case_scan_length_is_traced():
    def fn(x, steps):
        return lax.scan(lambda h, _: (h * 0.5, h), x, None, length=steps)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((2)), 3)


def case_dynamic_slice_size_is_traced():
    def fn(x, size):
        return lax.dynamic_slice(x, (1,), (size,))  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((5)), 2)


def case_concatenate_on_traced_axis():
    def fn(a, b, axis):
        return jnp.concatenate([a, b], axis=axis)  # break: DataDependencyOperationBreak

    return fn, (jnp.ones((2, 2)), jnp.ones((2, 2)), 1)


def case_norm_order_is_traced():
    def fn(x, order):
        return jnp.linalg.norm(x, ord=order)  # break: UnsupportedOperationBreak

    return fn, (jnp.ones((3)), 1)


def case_split_at_jnp_cumsum():
    def fn(flat):
        ends = jnp.cumsum(jnp.array([2, 3]))[:-1]
        return jnp.split(flat, ends)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((5)),)


def case_gradient_through_traced_trip_count():
    def fn(x, steps):
        def rollout(h):
            return lax.fori_loop(0, steps, lambda _, c: c * 0.5, h)

        return jax.grad(rollout)(x)  # break: UnsupportedOperationBreak

    return fn, (jnp.float32(1.0), 3)


def case_resize_by_traced_factor():
    def fn(image, factor):
        height, width = image.shape
        return jax.image.resize(image, (height * factor, width * factor), "nearest")  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((2, 2)), 2)


def case_first_of_two_errors():
    def fn(x):
        positive = x[x > 0]  # break: DataDependencyDynamicShapeBreak
        if positive.sum() > 1:
            return float(positive.max())
        return positive

    return fn, (jnp.array([1.0, -1.0]),)


def case_rotary_embedding():
    def fn(x, offset):
        half = x.shape[-1] // 2
        angles = (jnp.arange(x.shape[0]) + offset)[:, None] * 10000 ** (-np.arange(half) / half)
        left, right = jnp.split(x, [half], axis=-1)
        return jnp.concatenate([left * jnp.cos(angles), right * jnp.sin(angles)], axis=-1)

    return fn, (jnp.ones((3, 4)), 2)


def case_cross_entropy():
    def fn(logits, labels):
        picked = jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
        return jnp.mean(jax.nn.logsumexp(logits, axis=1) - picked)

    return fn, (jnp.ones((2, 3)), jnp.array([0, 2]))


def case_interpolate_by_search():
    def fn(knots, values, t):
        index = jnp.searchsorted(knots, t)
        return values[index] + jnp.interp(t, knots, values)

    return fn, (jnp.array([0.0, 1.0, 2.0]), jnp.ones((3)), 0.5)


def case_tree_partial_argument():
    def fn(activation, x):
        return activation(x) if callable(activation) else x

    return fn, (jax.tree_util.Partial(jnp.maximum, 0.0), jnp.ones((2)))
