"""Cases for the jax.jit target drawn from application areas, checked by oracle_jax.py.

The format is that of jax_cases.py.
"""

import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import itertools
import json
import math
import operator
import random
import statistics
import typing

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree


def case_warmup_with_python_min():
    def fn(grad, step):
        return grad * min(1.0, step / 100)  # break: DataDependencyControlFlowBreak

    return fn, (jnp.ones(3), 5)


def case_cosine_schedule_with_math():
    def fn(grad, step):
        progress = step / 100
        return grad * 0.5 * (1 + math.cos(math.pi * progress))  # break: DataDependencyOperationBreak

    return fn, (jnp.ones(3), 5)


def case_piecewise_schedule_with_bisect():
    def fn(grad, step):
        return grad * 0.1 ** bisect.bisect([10, 20], step)  # break: DataDependencyControlFlowBreak

    return fn, (jnp.ones(3), 15)


def case_adam_bias_correction():
    def fn(m, v, step, b1):
        return m / (1 - b1**step) / (jnp.sqrt(v / (1 - pow(0.999, step))) + abs(-1e-8))

    return fn, (jnp.ones(3), jnp.ones(3), 2, 0.9)


def case_position_with_divmod():
    def fn(grid, index):
        row, column = divmod(index, grid.shape[1])
        return grid[row, column]

    return fn, (jnp.ones((3, 3)), 4)


def case_keep_count_rounded():
    def fn(scores, ratio):
        k = round(ratio * scores.shape[0])
        return lax.top_k(scores, k)[0]  # break: DataDependencyControlFlowBreak

    return fn, (jnp.ones(4), 0.5)


def case_one_hot_classes_from_labels():
    def fn(labels):
        return jax.nn.one_hot(labels, labels.max() + 1)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.array([0, 2]),)


def case_segment_sum_without_count():
    def fn(messages, receivers):
        return jax.ops.segment_sum(messages, receivers)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((3, 2)), jnp.array([0, 1, 1]))


def case_segment_softmax_with_count():
    def fn(logits, receivers, nodes):
        peak = jax.ops.segment_max(logits, receivers, num_segments=len(nodes))
        weights = jnp.exp(logits - peak[receivers])
        return weights / jnp.bincount(receivers, weights, length=len(nodes))[receivers]

    return fn, (jnp.ones(3), jnp.array([0, 1, 1]), jnp.ones((2, 4)))


def case_keys_for_traced_batch():
    def fn(key, batch):
        return jax.random.split(key, batch)  # break: UnsupportedOperationBreak

    return fn, (jax.random.key(0), 4)


def case_key_from_traced_seed():
    def fn(seed, step, x):
        key, other = jax.random.split(jax.random.fold_in(jax.random.PRNGKey(seed), step))
        return x * jax.random.bernoulli(key, 0.9, x.shape) + jax.random.randint(other, (), 0, step)

    return fn, (0, 3, jnp.ones(3))


def case_minibatch_choice_of_traced_population():
    def fn(key, data, filled):
        return data[jax.random.choice(key, filled, (2,))]  # break: DataDependencyDynamicShapeBreak

    return fn, (jax.random.key(0), jnp.ones((6, 2)), 4)


def case_python_random_bound():
    def fn(x, limit):
        return jnp.roll(x, random.randint(0, limit))  # break: DataDependencyOperationBreak

    return fn, (jnp.ones(4), 2)


def case_numpy_noise_with_traced_scale():
    def fn(x, sigma):
        return x + np.random.normal(0, sigma, x.shape)  # break: DataDependencyOperationBreak

    return fn, (jnp.ones(4), 0.1)


def case_padding_to_traced_length():
    def fn(tokens, length):
        return jnp.pad(tokens, (0, length - len(tokens)))  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(3), 5)


def case_resize_by_traced_factor():
    def fn(image, factor):
        h, w = image.shape
        return jax.image.resize(image, (h * factor, w * factor), "nearest")  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((2, 2)), 2)


def case_heads_from_config_dict():
    def fn(x, config):
        heads = config["heads"]
        return x.reshape(x.shape[0], heads, -1)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((2, 4)), {"heads": 2})


def case_named_tuple_config_flag():
    class Config(typing.NamedTuple):
        rate: float
        residual: bool

    def fn(x, config):
        y = x * config.rate
        if config.residual:  # break: DataDependencyControlFlowBreak
            y += x
        return y

    return fn, (jnp.ones(3), Config(0.5, True))


def case_registered_dataclass_static_field():
    @functools.partial(jax.tree_util.register_dataclass, data_fields=["w"], meta_fields=["depth"])
    @dataclasses.dataclass
    class Model:
        w: jax.Array
        depth: int

    def fn(model, x):
        for _ in range(model.depth):
            x = x @ model.w
        return dataclasses.replace(model, w=model.w * 0.9), x

    return fn, (Model(jnp.eye(2), 2), jnp.ones(2))


def case_pytree_class_validates_in_init():
    @jax.tree_util.register_pytree_node_class
    class Gaussian:
        def __init__(self, scale):
            assert jnp.all(scale > 0)  # break: DataDependencyControlFlowBreak
            self.scale = scale

        def tree_flatten(self):
            return (self.scale,), None

        @classmethod
        def tree_unflatten(cls, aux, children):
            return cls(*children)

    def fn(x):
        return Gaussian(jnp.exp(x)).scale

    return fn, (jnp.ones(3),)


def case_weight_decay_by_path():
    def fn(params):
        def decay(path, leaf):
            return leaf if "bias" in jax.tree_util.keystr(path) else leaf * 0.99

        return jax.tree_util.tree_map_with_path(decay, params)

    return fn, ({"bias": jnp.ones(2), "kernel": jnp.ones((2, 2))},)


def case_frozen_mask_as_argument():
    def fn(grads, frozen):
        return jax.tree.map(lambda g, f: jnp.zeros_like(g) if f else g, grads, frozen)  # break: DataDependencyControlFlowBreak

    return fn, ({"a": jnp.ones(2)}, {"a": True})


def case_all_finite_with_tree_all():
    def fn(grads):
        finite = jax.tree.all(jax.tree.map(lambda g: jnp.isfinite(g).all(), grads))  # break: DataDependencyControlFlowBreak
        return grads, finite

    return fn, ({"a": jnp.ones(2), "b": jnp.ones(2)},)


def case_global_norm_with_tree_reduce():
    def fn(grads):
        total = jax.tree.reduce(operator.add, jax.tree.map(lambda g: jnp.vdot(g, g), grads))
        count = sum(np.prod(g.shape) for g in jax.tree.leaves(grads))
        return jnp.sqrt(total / count)

    return fn, ({"a": jnp.ones(2), "b": jnp.ones(2)},)


def case_largest_gradient_with_tree_reduce():
    def fn(grads):
        peaks = jax.tree.map(jnp.max, grads)
        return jax.tree.reduce(max, peaks)  # break: DataDependencyControlFlowBreak

    return fn, ({"a": jnp.ones(2), "b": jnp.ones(2)},)


def case_newton_step_on_flat_parameters():
    def fn(params):
        flat, unravel = ravel_pytree(params)
        loss = lambda v: jnp.sum(unravel(v)["w"] ** 4)
        return unravel(flat - jnp.linalg.solve(jax.hessian(loss)(flat), jax.grad(loss)(flat)))

    return fn, ({"w": jnp.ones(2)},)


def case_conjugate_gradient_solver():
    def fn(a, b):
        solution, _ = jsp.sparse.linalg.cg(lambda v: a @ v, b, maxiter=5)
        return solution

    return fn, (jnp.eye(3), jnp.ones(3))


def case_gaussian_process_likelihood():
    def fn(kernel, y):
        factor = jsp.linalg.cho_factor(kernel, lower=True)
        return y @ jsp.linalg.cho_solve(factor, y) + len(y) * np.log(2 * np.pi)

    return fn, (jnp.eye(3), jnp.ones(3))


def case_rank_truncated_svd():
    def fn(a):
        u, s, vt = jnp.linalg.svd(a)
        rank = jnp.sum(s > 1e-3)
        return u[:, :rank]  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.eye(3),)


def case_matrix_power_of_traced_steps():
    def fn(transition, steps):
        return jnp.linalg.matrix_power(transition, steps)  # break: UnsupportedOperationBreak

    return fn, (jnp.eye(2), 3)


def case_time_grid_from_traced_step():
    def fn(y, dt):
        times = jnp.arange(0.0, 1.0, dt)  # break: DataDependencyDynamicShapeBreak
        return y * times.sum()

    return fn, (jnp.ones(2), 0.25)


def case_time_grid_with_traced_ends():
    def fn(y, start, stop):
        times = jnp.linspace(start, stop, 5)
        return jnp.interp(0.3, times, y) + jnp.trapezoid(y, times)

    return fn, (jnp.ones(5), 0.0, 1.0)


def case_scan_of_traced_length():
    def fn(state, steps):
        return lax.scan(lambda s, _: (s * 0.9, s), state, None, length=steps)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(2), 3)


def case_linear_recurrence_associative():
    def fn(a, b):
        def combine(left, right):
            return left[0] * right[0], right[0] * left[1] + right[1]

        return lax.associative_scan(combine, (a, b))[1]

    return fn, (jnp.ones(4), jnp.ones(4))


def case_action_with_switch():
    def fn(position, action):
        moves = [lambda p, d=d: p + d for d in (-1, 0, 1)]
        return lax.switch(action, moves, position)

    return fn, (jnp.zeros(2), 2)


def case_action_from_python_tuple():
    def fn(position, action):
        moves = (-1.0, 0.0, 1.0)
        return position + moves[action]  # break: DataDependencyOperationBreak

    return fn, (jnp.zeros(2), 2)


def case_action_from_dict():
    def fn(position, action):
        moves = {0: -1.0, 1: 1.0}
        return position + moves.get(action, 0.0)  # break: UnsupportedOperationBreak

    return fn, (jnp.zeros(2), 1)


def case_inside_bounds_chained():
    def fn(position):
        inside = 0 <= position[0] < 5  # break: DataDependencyControlFlowBreak
        return jnp.where(inside, 1.0, -1.0)

    return fn, (jnp.ones(2),)


def case_done_flag_negated():
    def fn(reward, value, done):
        return reward + 0.99 * value * (not done)  # break: DataDependencyControlFlowBreak

    return fn, (jnp.ones(()), jnp.ones(()), False)


def case_done_flag_as_number():
    def fn(reward, value, done):
        return reward + 0.99 * value * (1 - done) + (done & (reward > 0))

    return fn, (jnp.ones(()), jnp.ones(()), False)


def case_special_token_membership():
    def fn(token, logits):
        special = token in (0, 1, 2)  # break: DataDependencyControlFlowBreak
        return logits * special

    return fn, (jnp.array(1), jnp.ones(3))


def case_match_on_traced_mode():
    def fn(x, mode):
        match mode:
            case 0:  # break: DataDependencyControlFlowBreak
                return x.mean()
            case _:
                return x.sum()

    return fn, (jnp.ones(3), 0)


def case_best_candidates_with_heapq():
    def fn(scores):
        return jnp.stack(heapq.nlargest(2, list(scores)))  # break: DataDependencyControlFlowBreak

    return fn, (jnp.arange(4.0),)


def case_mean_loss_with_statistics():
    def fn(a, b):
        losses = [a.sum(), b.sum()]
        return statistics.fmean(losses)  # break: DataDependencyOperationBreak

    return fn, (jnp.ones(2), jnp.ones(2))


def case_metrics_serialised():
    def fn(x, step):
        line = json.dumps({"step": step})  # break: UnsupportedOperationBreak
        return x * len(line)

    return fn, (jnp.ones(2), 3)


def case_checkpoint_name_padded():
    def fn(x, step):
        name = "step_%05d" % step  # break: UnsupportedOperationBreak
        return x * len(name)

    return fn, (jnp.ones(2), 3)


def case_debug_print_and_callback():
    def fn(x):
        jax.debug.print("mean {m:.2f}", m=x.mean())
        sort = lambda v: np.sort(np.asarray(v))
        return jax.pure_callback(sort, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    return fn, (jnp.ones(3),)


def case_metrics_fetched_to_host():
    def fn(x):
        loss = jax.device_get(x.sum())
        return loss * 2

    return fn, (jnp.ones(3),)


def case_waits_for_result():
    def fn(x):
        y = (x @ x).block_until_ready()  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (jnp.eye(2),)


def case_device_of_argument():
    def fn(x):
        device = next(iter(x.devices()))  # break: DataDependencyOperationBreak
        return jax.device_put(jnp.ones(2), device) + x

    return fn, (jnp.ones(2),)


def case_numpy_testing_check():
    def fn(probs):
        np.testing.assert_allclose(probs.sum(), 1.0)  # break: DataDependencyOperationBreak
        return jnp.log(probs)

    return fn, (jnp.full(2, 0.5),)


def case_numpy_buffer_filled():
    def fn(x):
        out = np.zeros(3)
        for i in range(3):
            out[i] = x[i] * 2  # break: UnsupportedOperationBreak
        return out

    return fn, (jnp.ones(3),)


def case_numpy_accumulator_added_in_place():
    def fn(x):
        total = np.zeros(3)
        total += x
        return total

    return fn, (jnp.ones(3),)


def case_numpy_matrix_on_the_left():
    basis = np.eye(3, dtype="float32")

    def fn(x):
        return basis @ x + np.float32(2) * x + np.ndim(x) + np.shape(x)[0]

    return fn, (jnp.ones(3),)


def case_numpy_dot_method():
    basis = np.eye(3, dtype="float32")

    def fn(x):
        return basis.dot(x)  # break: DataDependencyOperationBreak

    return fn, (jnp.ones(3),)


def case_numpy_scalar_cast():
    def fn(x, count):
        return x / np.float32(count)  # break: DataDependencyOperationBreak

    return fn, (jnp.ones(3), 4)


def case_static_numpy_mask():
    def fn(distances):
        upper = np.triu(np.ones(distances.shape, bool), 1)
        return distances[upper].mean()

    return fn, (jnp.ones((3, 3)),)


def case_mask_from_jnp_constants():
    def fn(distances):
        off_diagonal = ~jnp.eye(3, dtype=bool)
        return distances[off_diagonal].mean()  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((3, 3)),)


def case_update_through_boolean_at():
    def fn(x):
        return x.at[x < 0].set(0.0)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(3),)


def case_sum_through_boolean_at():
    def fn(x, y):
        return x.at[x > 0].add(y[0])  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(3), jnp.ones(3))


def case_split_points_from_cumsum():
    def fn(x):
        points = jnp.cumsum(jnp.array([1, 2]))
        return jnp.split(x, points)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(5),)


def case_split_points_from_itertools():
    def fn(x):
        return jnp.split(x, list(itertools.accumulate([1, 2])))

    return fn, (jnp.ones(5),)


def case_constants_at_compile_time():
    def fn(x):
        with jax.ensure_compile_time_eval():
            width = int(jnp.array([1, 2]).sum())
        return x[:width]

    return fn, (jnp.ones(5),)


def case_durations_repeated():
    def fn(phones, durations):
        return jnp.repeat(phones, durations, axis=0)  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones((2, 3)), jnp.array([1, 2]))


def case_leave_one_out_delete():
    def fn(x, i):
        return jnp.delete(x, i).mean()  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(4), 1)


def case_histogram_and_quantile():
    def fn(x, q):
        counts, _ = jnp.histogram(x, bins=4)
        return counts, jnp.quantile(x, q), jnp.digitize(x, jnp.arange(3.0))

    return fn, (jnp.arange(6.0), 0.9)


def case_layers_listed_by_multiplication():
    def fn(x, depth):
        return jnp.stack([x] * depth)  # break: UnsupportedOperationBreak

    return fn, (jnp.ones(2), 3)


def case_batches_taken_with_islice():
    def fn(batches, count):
        return sum(itertools.islice(batches, count))  # break: UnsupportedOperationBreak

    return fn, ([jnp.ones(2)] * 3, 2)


def case_cached_table_keyed_by_argument():
    @functools.lru_cache
    def table(length):
        return np.arange(length)

    def fn(x, length):
        return x + table(length)  # break: UnsupportedOperationBreak

    return fn, (jnp.ones(3), 3)


def case_state_deep_copied():
    def fn(state):
        new = copy.deepcopy(state)
        new["step"] += 1
        new["w"] -= 0.1
        return collections.OrderedDict(sorted(new.items()))

    return fn, ({"step": 0, "w": jnp.ones(2)},)


def case_gradient_clipped_in_backward_rule():
    @jax.custom_vjp
    def clip(x):
        return x

    def backward(_, g):
        return (g / jnp.maximum(1.0, jnp.linalg.norm(g)),)

    clip.defvjp(lambda x: (x, None), backward)

    def fn(x):
        return jax.grad(lambda v: jax.checkpoint(clip)(v).sum())(x)

    return fn, (jnp.ones(3),)


def case_vectorized_function_and_named_scope():
    @functools.partial(jnp.vectorize, signature="(n)->()")
    def norm(v):
        return jnp.sqrt(v @ v)

    def fn(x):
        with jax.named_scope("norms"):
            return jnp.apply_along_axis(jnp.sum, 0, x) + norm(x)

    return fn, (jnp.ones((2, 2)),)


def case_norm_order_as_argument():
    def fn(x, order):
        return jnp.linalg.norm(x, ord=order)  # break: UnsupportedOperationBreak

    return fn, (jnp.ones(3), 1)


def case_keepdims_as_argument():
    def fn(x, keepdims):
        return x.mean(-1, keepdims=keepdims)  # break: UnsupportedOperationBreak

    return fn, (jnp.ones((2, 3)), True)


def case_scalar_argument_type_checked():
    def fn(x, scale):
        if isinstance(scale, (int, float)):
            scale = [scale] * 2
        return x * jnp.asarray(scale)

    return fn, (jnp.ones(2), 2.0)


def case_float_method_on_argument():
    def fn(x, power):
        whole = power.is_integer()  # break: UnsupportedOperationBreak
        return x**power * whole

    return fn, (jnp.ones(2), 2.0)


# Longer programs, in which a value meets a break or passes through other code


def case_train_state_logs_every_tenth_step():
    class State(typing.NamedTuple):
        step: int
        weights: jax.Array

    def fn(state, x):
        grads = jax.grad(lambda w: jnp.sum((x @ w) ** 2))(state.weights)
        state = state._replace(step=state.step + 1, weights=state.weights - 0.1 * grads)
        if state.step % 10 == 0:  # break: DataDependencyControlFlowBreak
            print("step", state.step)
        return state

    return fn, (State(0, jnp.ones(2)), jnp.ones((3, 2)))


def case_cache_object_tracks_length():
    class Cache:
        def __init__(self, keys, length):
            self.keys, self.length = keys, length

        def append(self, key):
            self.keys = self.keys.at[self.length].set(key)
            self.length += 1

        def filled(self):
            return self.keys[: self.length]  # break: DataDependencyDynamicShapeBreak

    def fn(keys, length, key):
        cache = Cache(keys, length)
        cache.append(key)
        return cache.filled()

    return fn, (jnp.zeros((4, 2)), 1, jnp.ones(2))


def case_options_forwarded_as_keywords():
    def pool(x, *, window=2, **_):
        return x.reshape(-1, window).mean(1)  # break: DataDependencyDynamicShapeBreak

    def fn(x, options):
        return pool(x, **{**options, "name": "pool"})

    return fn, (jnp.ones(4), {"window": 2})


def case_default_keyword_stays_static():
    def pool(x, *, window=2, scale=1.0):
        return x.reshape(-1, window).mean(1) * scale

    def fn(x, options):
        return pool(x, **options)

    return fn, (jnp.ones(4), {"scale": 2})


def case_layer_sizes_zipped():
    def fn(key, sizes):
        keys = jax.random.split(key, len(sizes) - 1)
        return [jax.random.normal(k, (m, n)) for k, m, n in zip(keys, sizes, sizes[1:])]  # break: DataDependencyDynamicShapeBreak

    return fn, (jax.random.key(0), [2, 3, 1])


def case_last_layer_skips_activation():
    def fn(layers, x):
        for index, (name, layer) in enumerate(sorted(layers.items())):
            x = x @ layer["w"] + layer.get("b", 0)
            if index < len(layers) - 1 and not name.endswith("out"):
                x = jax.nn.relu(x)
        return x

    return fn, ({"a": {"w": jnp.eye(2), "b": 1}, "b": {"w": jnp.eye(2)}}, jnp.ones(2))


def case_dropout_skipped_at_rate_zero():
    def dropout(key, x, rate):
        if rate == 0.0:  # break: DataDependencyControlFlowBreak
            return x
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)

    def fn(key, x, rate):
        return jax.vmap(functools.partial(dropout, rate=rate))(jax.random.split(key, 2), x)

    return fn, (jax.random.key(0), jnp.ones((2, 3)), 0.1)


def case_metropolis_step_in_scan():
    def fn(key, start, width):
        def step(x, key):
            a, b = jax.random.split(key)
            proposal = x + width * jax.random.normal(a)
            accept = jnp.log(jax.random.uniform(b)) < (x**2 - proposal**2) / 2
            return lax.select(accept, proposal, x), accept

        return lax.scan(step, start, jax.random.split(key, 4))

    return fn, (jax.random.key(0), jnp.zeros(()), 0.5)


def case_line_search_in_python():
    def fn(x):
        loss = lambda v: jnp.sum(v**2)
        value, grad = jax.value_and_grad(loss)(x)
        sizes = (0.5**k for k in range(4))
        size = next(s for s in sizes if loss(x - s * grad) < value)  # break: DataDependencyControlFlowBreak
        return x - size * grad

    return fn, (jnp.ones(2),)


def case_steps_from_horizon():
    def fn(y, horizon, dt):
        for _ in range(int(horizon / dt)):  # break: DataDependencyOperationBreak
            y = y - dt * y
        return y

    return fn, (jnp.ones(2), 1.0, 0.5)


def case_patches_from_static_shape():
    def fn(tokens):
        side = math.isqrt(tokens.shape[0])
        rates = np.linspace(0, 0.1, side)
        rows = tokens.reshape(side, side)
        return jnp.stack([row * (1 - r) if r > 0 else row for row, r in zip(rows, rates)])

    return fn, (jnp.ones(4),)


def case_drop_rates_from_jnp_linspace():
    def fn(x):
        for rate in jnp.linspace(0, 0.1, 2):
            x = x * (1 - rate) if rate > 0 else x  # break: DataDependencyControlFlowBreak
        return x

    return fn, (jnp.ones(4),)


def case_closed_over_schedule_indexed():
    betas = jnp.linspace(0.1, 0.2, 4)

    def fn(x):
        return x * math.sqrt(1 - betas[0])  # break: DataDependencyOperationBreak

    return fn, (jnp.ones(2),)


def case_closed_over_array_iterated():
    widths = jnp.array([1, 2])

    def fn(x):
        return [x[:width] for width in widths]  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(3),)


def case_closed_over_array_listed():
    widths = jnp.array([1, 2])

    def fn(x):
        return [x[:width] for width in widths.tolist()]

    return fn, (jnp.ones(3),)


def case_metrics_averaged_with_numpy():
    def fn(batches):
        history = collections.defaultdict(list)
        for batch in batches:
            history["loss"].append(batch.mean())
        return {name: np.mean(values) for name, values in history.items()}  # break: DataDependencyOperationBreak

    return fn, ([jnp.ones(2), jnp.ones(2)],)


def case_config_validated_in_post_init():
    @dataclasses.dataclass
    class Sampling:
        temperature: float

        def __post_init__(self):
            if self.temperature <= 0:  # break: DataDependencyControlFlowBreak
                raise ValueError("temperature must be positive")

    def fn(logits, temperature):
        return logits / Sampling(temperature).temperature

    return fn, (jnp.ones(3), 0.7)


def case_rate_set_with_setattr():
    class Options:
        def __init__(self, **values):
            for name, value in values.items():
                setattr(self, name, value)

    def fn(x, k):
        return lax.top_k(x, Options(k=k).k)  # break: DataDependencyControlFlowBreak

    return fn, (jnp.ones(3), 2)


def case_options_copied_into_instance_dict():
    class Options:
        def __init__(self, **values):
            self.__dict__.update(values)

    def fn(x, k):
        return jnp.sort(x)[-Options(k=k).k :]  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(3), 2)


def case_sizes_converted_with_map():
    def fn(image, size):
        height, width = map(int, size)  # break: DataDependencyOperationBreak
        return image[:height, :width]

    return fn, (jnp.ones((3, 3)), (2, 2))


def case_partial_carries_a_size():
    def crop(size, x):
        return x[:size]  # break: DataDependencyDynamicShapeBreak

    def fn(transform, x):
        return transform(x) * 2

    return fn, (jax.tree_util.Partial(crop, 2), jnp.ones(3))


def case_inner_jit_with_static_shape():
    @functools.partial(jax.jit, static_argnames="length")
    def positions(start, length):
        return start + jnp.arange(length)

    def fn(x, start):
        return x + positions(start, length=x.shape[0])

    return fn, (jnp.ones(3), 2)


def case_positions_from_traced_start():
    def fn(x, start):
        return x + jnp.arange(start, start + x.shape[0])  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(3), 2)


def case_nucleus_cutoff_by_searchsorted():
    def fn(logits, p):
        ordered = jnp.sort(logits)[::-1]
        cutoff = ordered[jnp.searchsorted(jnp.cumsum(jax.nn.softmax(ordered)), p)]
        return jnp.where(logits < cutoff, -jnp.inf, logits)

    return fn, (jnp.arange(4.0), 0.9)


def case_environment_reset_with_tree_select():
    def fn(state, fresh, done):
        pick = lambda new, old: jnp.where(done, new, old)
        state = jax.tree.map(pick, fresh, state)
        return state, state["time"] >= 10

    return fn, ({"time": 3, "x": jnp.ones(2)}, {"time": 0, "x": jnp.zeros(2)}, False)


def case_custom_jvp_with_flag():
    @functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
    def quantize(x, signed):
        return jnp.round(x) if signed else jnp.round(jnp.abs(x))

    quantize.defjvp(lambda signed, primals, tangents: (quantize(*primals, signed), tangents[0]))

    def fn(x):
        return jax.grad(lambda v: quantize(v, True).sum())(x)

    return fn, (jnp.ones(2),)


def case_example_library_optimizer():
    from jax.example_libraries import optimizers

    init, update, weights_of = optimizers.momentum(0.1, 0.9)

    def fn(step, state):
        grads = jax.grad(lambda w: jnp.sum(w**2))(weights_of(state))
        return update(step, grads, state)

    return fn, (0, init(jnp.ones(2)))


def case_example_library_network():
    from jax.example_libraries import stax

    init, apply = stax.serial(stax.Dense(3), stax.Relu, stax.Dense(1))

    def fn(weights, x):
        out = apply(weights, x)
        return out if out.sum() > 0 else -out  # break: DataDependencyControlFlowBreak

    return fn, (init(jax.random.key(0), (-1, 2))[1], jnp.ones((1, 2)))


def case_initializer_called_in_function():
    def fn(key, x):
        weight = jax.nn.initializers.glorot_uniform()(key, (x.shape[-1], 2))
        return x @ weight

    return fn, (jax.random.key(0), jnp.ones((1, 3)))


def case_sharding_constraint_on_one_device():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))

    def fn(x):
        rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
        return lax.with_sharding_constraint(x * 2, rows).sum()

    return fn, (jnp.ones((2, 2)),)


# Variations on what the cases above showed


def case_static_and_traced_flag_in_partial():
    def apply(train, scale, x):
        return x * scale if train else x

    def fn(x, scale):
        return functools.partial(apply, True)(scale, x)

    return fn, (jnp.ones(2), True)


def case_depths_zipped_with_equal_weights():
    def fn(x, weights):
        for depth, weight in zip(range(1, 3), weights):
            x = x * weight if depth > 1 else x
        return x

    return fn, (jnp.ones(2), [1, 2])


def case_dataclass_built_from_keywords():
    @dataclasses.dataclass
    class Window:
        size: int

    def fn(x, options):
        return x[: Window(**options).size]  # break: DataDependencyDynamicShapeBreak

    return fn, (jnp.ones(3), {"size": 2})


def case_forward_rule_calls_the_function():
    @jax.custom_vjp
    def double(x):
        return x * 2

    double.defvjp(lambda x: (double(x), None), lambda _, g: (g,))

    def fn(x):
        return jax.grad(lambda v: double(v).sum())(x)

    return fn, (jnp.ones(3),)
