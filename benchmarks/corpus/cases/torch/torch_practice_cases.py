"""Graph-break cases from applied work: recommenders, audio, geometry, science, RL and serving.

The format is that of torch_cases.py. The markers come from oracle_torch.py, which also checks them.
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
import sys
import textwrap
import time
import typing
import uuid
import warnings
import weakref

import numpy as np
import torch
import torch.nn.functional as F
from torch import distributions, nn
from torch.nn.utils import parametrizations, rnn

LOG = logging.getLogger(__name__)


# --- Recommenders and retrieval ---


def case_embedding_bag_with_offsets():
    class Tower(nn.Module):
        def __init__(self):
            super().__init__()
            self.bags = nn.ModuleDict({name: nn.EmbeddingBag(10, 4) for name in ("user", "item")})

        def forward(self, features):
            pooled = [self.bags[name](*features[name]) for name in sorted(features)]
            stacked = torch.stack(pooled, 1)
            rows, columns = torch.triu_indices(2, 2, offset=1)
            return (stacked @ stacked.mT)[:, rows, columns]

    bag = (torch.tensor([1, 2, 3]), torch.tensor([0, 1]))
    return Tower(), ({"user": bag, "item": bag},)


def case_jagged_lengths_to_segments():
    def pool(values, lengths):
        segment = torch.arange(len(lengths)).repeat_interleave(lengths)  # break: DataDependencyDynamicShapeBreak
        return values.new_zeros(len(lengths)).index_add(0, segment, values)

    return pool, (torch.randn(5), torch.tensor([2, 3]))


def case_jagged_lengths_with_output_size():
    def pool(values, lengths):
        segment = torch.repeat_interleave(lengths, output_size=values.shape[0])
        return values.new_zeros(len(lengths)).index_add(0, segment, values)

    return pool, (torch.randn(5), torch.tensor([2, 3]))


def case_deduplicate_ids_before_lookup():
    table = nn.Embedding(10, 4)

    def lookup(ids):
        distinct, inverse = ids.unique(return_inverse=True)  # break: DataDependencyDynamicShapeBreak
        return table(distinct)[inverse]

    return lookup, (torch.tensor([1, 1, 4]),)


def case_hit_rate_by_membership():
    def hit(scores, target):
        best = scores.topk(2).indices
        return 1.0 if target in best else 0.0  # break: DataDependencyOperationBreak

    return hit, (torch.randn(5), torch.tensor(2))


def case_top_k_clamped_by_candidates():
    def retrieve(scores, valid):
        k = min(3, int(valid.sum()))  # break: DataDependencyOperationBreak
        return scores.masked_fill(~valid, -math.inf).topk(k).values

    return retrieve, (torch.randn(5), torch.tensor([True, True, False, True, True]))


def case_heap_of_candidates():
    def best(scores):
        return heapq.nlargest(2, range(len(scores)), key=lambda i: scores[i])  # break: BuiltinFunctionBreak

    return best, (torch.randn(4),)


def case_bucketised_features():
    edges = torch.linspace(-1, 1, 5)

    def encode(x):
        bucket = torch.bucketize(x, edges)
        return F.one_hot(bucket, 6) + torch.searchsorted(edges, x)[:, None]

    return encode, (torch.randn(4),)


def case_labels_mapped_through_a_dict():
    names = {0: "cat", 1: "dog", 2: "bird"}

    def classify(logits):
        return [names[int(index)] for index in logits.argmax(-1)]  # break: DataDependencyOperationBreak

    return classify, (torch.randn(2, 3),)


def case_class_weights_from_counts():
    def loss(logits, target):
        counts = torch.bincount(target, minlength=3).float()  # break: DataDependencyDynamicShapeBreak
        return F.cross_entropy(logits, target, weight=1 / counts.clamp(min=1))

    return loss, (torch.randn(4, 3), torch.tensor([0, 1, 1, 2]))


def case_hard_negatives_by_boolean_mask():
    def contrast(z):
        similarity = z @ z.T
        off_diagonal = ~torch.eye(len(z), dtype=torch.bool)
        return similarity[off_diagonal].view(len(z), -1).logsumexp(1)  # break: DataDependencyDynamicShapeBreak

    return contrast, (torch.randn(3, 4),)


# --- Audio and signals ---


def case_log_mel_front_end():
    def features(wave):
        spectrum = torch.stft(wave, 16, 4, window=torch.hann_window(16), return_complex=True)
        power = spectrum.abs().square().clamp(min=1e-10).log10()
        return torch.maximum(power, power.max() - 8)

    return features, (torch.randn(64),)


def case_vocoder_inverse_transform():
    def synthesise(magnitude, phase):
        return torch.istft(torch.polar(magnitude, phase), 16, 4, window=torch.hann_window(16))

    return synthesise, (torch.rand(9, 6), torch.randn(9, 6))


def case_weight_normalised_convolution():
    layer = parametrizations.weight_norm(nn.Conv1d(2, 2, 3))
    return nn.Sequential(layer, nn.LeakyReLU(0.1)), (torch.randn(1, 2, 8),)


def case_spectral_normalised_critic():
    return nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.Tanh()), (torch.randn(2, 4),)


def case_sequence_mask_from_longest():
    def mask(lengths):
        steps = torch.arange(lengths.max(), device=lengths.device)  # break: DataDependencyOperationBreak
        return steps[None] < lengths[:, None]

    return mask, (torch.tensor([2, 3]),)


def case_time_masking_augmentation():
    def augment(spectrogram):
        start = torch.randint(0, 4, (1,)).item()  # break: DataDependencyOperationBreak
        spectrogram = spectrogram.clone()
        spectrogram[:, start : start + 2] = 0
        return spectrogram

    return augment, (torch.randn(3, 8),)


def case_collapse_repeated_tokens():
    def decode(logits):
        tokens = torch.unique_consecutive(logits.argmax(-1))  # break: DataDependencyDynamicShapeBreak
        return tokens[tokens != 0]  # break: DataDependencyDynamicShapeBreak

    return decode, (torch.randn(6, 3),)


def case_resampling_ratio():
    def resample(wave, source, target):
        ratio = fractions.Fraction(target, source)
        size = wave.shape[-1] * ratio.numerator // ratio.denominator
        return F.interpolate(wave, size=size, mode="linear")

    return resample, (torch.randn(1, 1, 12), 48000, 16000)


def case_padded_utterances():
    def collate(utterances):
        lengths = torch.tensor([len(each) for each in utterances])
        return rnn.pad_sequence(utterances, batch_first=True), lengths

    return collate, ([torch.randn(2, 3), torch.randn(4, 3)],)


def case_trim_each_utterance():
    def trim(batch, lengths):
        return [row[:length] for row, length in zip(batch, lengths)]  # break: DataDependencyOperationBreak

    return trim, (torch.randn(2, 4), torch.tensor([2, 4]))


def case_streaming_ring_buffer():
    class Stream(nn.Module):
        def __init__(self):
            super().__init__()
            self.history = collections.deque([torch.zeros(2)], maxlen=3)

        def forward(self, chunk):
            self.history.append(chunk)
            return torch.cat(list(self.history)).mean()

    return Stream(), (torch.randn(2),)


def case_codebook_initialised_on_first_batch():
    class Quantiser(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("ready", torch.tensor(False))
            self.register_buffer("codes", torch.zeros(3, 2))

        def forward(self, z):
            if not self.ready:  # break: DataDependencyControlFlowBreak
                self.codes.data.copy_(z[:3])
                self.ready.fill_(True)
            return self.codes[torch.cdist(z, self.codes).argmin(1)]

    return Quantiser(), (torch.randn(4, 2),)


# --- Geometry and science ---


def case_radius_graph():
    def neighbours(points):
        source, target = torch.where(torch.cdist(points, points) < 1.5)  # break: DataDependencyDynamicShapeBreak
        return points[source] - points[target]

    return neighbours, (torch.randn(4, 3),)


def case_rigid_alignment_flips_reflection():
    def align(a, b):
        u, _, vh = torch.linalg.svd(a.T @ b)
        if torch.det(u @ vh) < 0:  # break: DataDependencyControlFlowBreak
            u = u * torch.tensor([1.0, 1.0, -1.0])
        return u @ vh

    return align, (torch.randn(5, 3), torch.randn(5, 3))


def case_least_squares_fit():
    def fit(a, b):
        return torch.linalg.lstsq(a, b).solution  # break: DataDependencyDynamicShapeBreak

    return fit, (torch.randn(5, 2), torch.randn(5, 1))


def case_cholesky_with_jitter():
    def factor(kernel):
        lower, info = torch.linalg.cholesky_ex(kernel)
        if info.any():  # break: DataDependencyControlFlowBreak
            lower = torch.linalg.cholesky(kernel + 1e-3 * torch.eye(3))
        return lower

    return factor, (torch.eye(3),)


def case_cholesky_error_caught():
    def factor(kernel):
        try:
            return torch.linalg.cholesky(kernel)
        except torch.linalg.LinAlgError:
            return kernel

    return factor, (torch.eye(3),)


def case_sinkhorn_until_close():
    def balance(plan):
        for _ in range(3):
            previous = plan
            plan = plan / plan.sum(0)
            if torch.allclose(plan, previous):  # break: DataDependencyOperationBreak
                break
        return plan

    return balance, (torch.rand(3, 3),)


def case_rotation_built_from_scalar_tensors():
    def rotate(points, angle):
        cos, sin = angle.cos(), angle.sin()
        return points @ torch.tensor([[cos, -sin], [sin, cos]])

    return rotate, (torch.randn(3, 2), torch.tensor(0.3))


def case_math_function_of_a_tensor():
    def focal_length(field_of_view, width):
        return width / (2 * math.tan(field_of_view.mean() / 2))  # break: DataDependencyOperationBreak

    return focal_length, (torch.rand(2), 64)


def case_depth_samples_between_tensor_bounds():
    def sample(depth):
        return torch.linspace(depth.min(), depth.max(), 4)

    return sample, (torch.rand(5),)


def case_grid_filled_with_a_tensor():
    def background(image):
        return torch.full((2, 2), image.mean())

    return background, (torch.rand(3, 3),)


def case_runge_kutta_steps():
    field = nn.Linear(2, 2)

    def integrate(y, times):
        for start, stop in itertools.pairwise(times):
            step = stop - start
            y = y + step * field(y + step / 2 * field(y))
        return y

    return integrate, (torch.randn(2), torch.linspace(0, 1, 3))


def case_step_size_by_builtin_min():
    def adapt(error, step):
        factor = min(2.0, max(0.2, 0.9 * error.norm() ** -0.2))
        return step * factor

    return adapt, (torch.rand(3), torch.tensor(0.1))


def case_jacobian_by_functional_api():
    def sensitivity(x):
        return torch.autograd.functional.jacobian(lambda y: y.sin(), x)  # break: UnsupportedOperationBreak

    return sensitivity, (torch.randn(3),)


def case_collocation_points_need_gradients():
    net = nn.Linear(1, 1)

    def residual(t):
        t = t.clone().requires_grad_(True)
        u = net(t)
        (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)  # break: UnsupportedTorchAPIBreak
        return slope + u

    return residual, (torch.rand(3, 1),)


def case_fourier_layer():
    weight = torch.randn(3, dtype=torch.cfloat)

    def mix(x):
        modes = torch.fft.rfft(x)
        kept = torch.zeros_like(modes)
        kept[..., :3] = modes[..., :3] * weight
        return torch.fft.irfft(kept, n=x.size(-1))

    return mix, (torch.randn(2, 8),)


def case_covariance_and_quantile():
    def summarise(x):
        spread = torch.quantile(x, 0.9, dim=1)
        return torch.cov(x) / spread  # break: DataDependencyOperationBreak

    return summarise, (torch.randn(2, 6),)


def case_histogram_calibration():
    def calibrate(x):
        return torch.histc(x, bins=4, min=x.min(), max=x.max())  # break: DataDependencyOperationBreak

    return calibrate, (torch.randn(9),)


def case_clamp_between_tensor_bounds():
    def fake_quantise(x):
        scale = x.abs().amax() / 127
        return (x / scale).round().clamp(-scale * 100, scale * 100).to(torch.int8) * scale

    return fake_quantise, (torch.randn(9),)


def case_roll_by_estimated_lag():
    def align(signal):
        return torch.roll(signal, shifts=signal.argmax().item())  # break: DataDependencyOperationBreak

    return align, (torch.randn(6),)


def case_crop_to_box():
    def crop(image, box):
        left, top, right, bottom = box.long()
        return image[top:bottom, left:right]  # break: DataDependencyOperationBreak

    return crop, (torch.randn(5, 5), torch.tensor([1.0, 1.0, 3.0, 4.0]))


def case_matching_on_the_host():
    def match(cost):
        order = np.argsort(cost.detach().cpu().numpy(), axis=1)[:, 0]
        return torch.as_tensor(order, dtype=torch.int64)

    return match, (torch.randn(3, 3),)


def case_numpy_percentile_threshold():
    def prune(weight):
        threshold = np.percentile(weight.abs().numpy(), 50)
        return weight * (weight.abs() > threshold)

    return prune, (torch.randn(3, 3),)


def case_numpy_polynomial_trend():
    def detrend(series):
        steps = np.arange(len(series))
        slope, offset = np.polyfit(steps, series.numpy(), 1)  # break: UnsupportedNumPyAPIBreak
        return series - torch.from_numpy(slope * steps + offset)

    return detrend, (torch.randn(6),)


def case_numpy_channel_offsets():
    def heads(x, sizes):
        ends = np.cumsum(sizes).tolist()  # break: DataDependencyOperationBreak
        return x.tensor_split(ends[:-1], dim=-1)

    return heads, (torch.randn(2, 6), [1, 2, 3])


def case_numpy_scale_of_attention():
    def attend(q, k):
        return (q @ k.T / np.sqrt(q.size(-1)) + np.log(2) * np.pi).softmax(-1)

    return attend, (torch.randn(2, 4), torch.randn(2, 4))


def case_padding_from_numpy_ceiling():
    def pad(x):
        size = int(np.ceil(x.shape[-1] / 4)) * 4
        return F.pad(x, (0, size - x.shape[-1]))

    return pad, (torch.randn(2, 6),)


# --- Reinforcement learning and probability ---


def case_categorical_policy():
    def act(logits):
        policy = distributions.Categorical(logits=logits)
        action = policy.sample()
        return action, policy.log_prob(action), policy.entropy()

    return act, (torch.randn(2, 3),)


def case_divergence_between_gaussians():
    class Posterior(distributions.Normal):
        """A new class each time, because the formula for a pair of classes is remembered."""

    def regulariser(mean, scale):
        posterior = distributions.Independent(Posterior(mean, scale), 1)
        prior = distributions.Independent(distributions.Normal(torch.zeros_like(mean), 1.0), 1)
        return distributions.kl_divergence(posterior, prior)  # break: BuiltinFunctionBreak

    return regulariser, (torch.randn(2, 3), torch.rand(2, 3) + 0.1)


def case_squashed_gaussian():
    def act(mean):
        base = distributions.Normal(mean, torch.ones_like(mean))
        policy = distributions.TransformedDistribution(base, [distributions.TanhTransform()])
        action = policy.rsample()
        return action, policy.log_prob(action)

    return act, (torch.randn(3) / 10,)


def case_beta_mixing_weight():
    def mix(x):
        weight = distributions.Beta(0.4, 0.4).sample()
        return weight * x + (1 - weight) * x.flip(0)

    return mix, (torch.randn(2, 3),)


def case_epsilon_greedy():
    def act(values):
        if torch.rand(()) < 0.1:  # break: DataDependencyControlFlowBreak
            return torch.randint(3, ())
        return values.argmax()

    torch.manual_seed(0)
    return act, (torch.randn(3),)


def case_replay_buffer_sample():
    memory = [torch.randn(2) for _ in range(5)]

    def batch():
        return torch.stack(random.sample(memory, 2))  # break: UnsupportedRandomAPIBreak

    return batch, ()


def case_gaussian_exploration_noise():
    def explore(action):
        return action + random.gauss(0, 0.1)  # break: UnsupportedRandomAPIBreak

    return explore, (torch.randn(3),)


def case_reset_finished_environments():
    def reset(state, done):
        state = state.clone()
        state[done] = torch.zeros(2)
        state[done] += 1  # break: DataDependencyDynamicShapeBreak
        return state

    return reset, (torch.randn(3, 2), torch.tensor([True, False, True]))


def case_discounted_returns_in_reverse():
    def returns(rewards):
        running, out = 0.0, []
        for reward in reversed(rewards):
            running = reward + 0.9 * running
            out.insert(0, running)
        return torch.stack(out)

    return returns, (torch.randn(3),)


def case_forked_random_state():
    def noise(x):
        with torch.random.fork_rng(devices=[]):  # break: UnsupportedOperationBreak
            return x + torch.randn_like(x)

    return noise, (torch.randn(3),)


def case_target_network_synchronised():
    online, target = nn.Linear(2, 2), nn.Linear(2, 2)

    def update(x):
        target.load_state_dict(online.state_dict())  # break: UnsupportedOperationBreak
        return target(x)

    return update, (torch.randn(2),)


def case_evaluation_mode_toggled():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())

    def evaluate(x):
        model.eval()
        with torch.inference_mode():
            y = model(x)
        model.train()
        return y

    return evaluate, (torch.randn(2),)


def case_critic_frozen_for_actor_step():
    critic = nn.Linear(2, 1)

    def actor_loss(action):
        for parameter in critic.parameters():
            parameter.requires_grad = False  # break: UnsupportedOperationBreak
        return -critic(action).mean()

    return actor_loss, (torch.randn(2),)


def case_gradients_clipped():
    model = nn.Linear(2, 1)
    model(torch.ones(2)).backward()

    def clip():
        return nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    return clip, ()


def case_learning_rate_schedule_stepped():
    model = nn.Linear(2, 1)
    schedule = torch.optim.lr_scheduler.StepLR(torch.optim.SGD(model.parameters(), 0.1), 1)

    def step(x):
        y = model(x)
        schedule.step()  # break: InlineCallBreak
        return y

    return step, (torch.randn(2),)


def case_weight_decay_over_named_parameters():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))

    def penalty(x):
        decayed = (p for name, p in model.named_parameters() if not name.endswith("bias"))
        return model(x).sum() + sum(p.square().sum() for p in decayed)

    return penalty, (torch.randn(2),)


def case_head_initialised_lazily():
    class Probe(nn.Module):
        head = None

        def forward(self, x):
            if self.head is None:
                self.weight = nn.Parameter(torch.zeros(x.shape[-1]))  # break: UnsupportedTorchAPIBreak
            return x @ self.weight

    return Probe(), (torch.randn(2, 3),)


def case_lazy_linear():
    return nn.Sequential(nn.LazyLinear(2), nn.ReLU()), (torch.randn(2, 3),)


def case_cumulative_batch_norm():
    norm = nn.BatchNorm1d(3, momentum=None)

    def run(x):
        return norm(x).relu()  # break: DataDependencyOperationBreak

    return run, (torch.randn(4, 3),)


def case_gaussian_likelihood_loss():
    def loss(mean, target, variance):
        return F.gaussian_nll_loss(mean, target, variance)  # break: DataDependencyOperationBreak

    return loss, (torch.randn(3), torch.randn(3), torch.rand(3))


# --- Serving and infrastructure ---


def case_request_tagged_with_id():
    def serve(x):
        return {"id": uuid.uuid4().hex, "output": x.relu()}  # break: BuiltinFunctionBreak

    return serve, (torch.randn(2),)


def case_response_stamped_with_date():
    def serve(x):
        return x.relu(), datetime.datetime.now()  # break: BuiltinFunctionBreak

    return serve, (torch.randn(2),)


def case_options_parsed_from_json():
    def serve(x, text):
        return x * json.loads(text)["scale"]  # break: BuiltinFunctionBreak

    return serve, (torch.randn(2), '{"scale": 2}')


def case_feature_flag_from_environment():
    def serve(x):
        if os.getenv("SERVE_FAST", "0").lower() in {"1", "true"}:
            return x
        return x.softmax(-1)

    return serve, (torch.randn(2),)


def case_stop_file_checked():
    def serve(x):
        if pathlib.Path("no-such-stop-file").exists():  # break: BuiltinFunctionBreak
            return x
        return x + 1

    return serve, (torch.randn(2),)


def case_tokens_streamed_to_queue():
    stream = queue.Queue()

    def step(logits):
        token = logits.argmax()
        stream.put(token)  # break: UnsupportedOperationBreak
        return token + 1

    return step, (torch.randn(3),)


def case_batch_padded_to_bucket():
    def pad(x, buckets):
        size = buckets[bisect.bisect_left(buckets, len(x))]  # break: BuiltinFunctionBreak
        return F.pad(x, (0, size - len(x)))

    return pad, (torch.randn(3), [2, 4, 8])


def case_memory_released_between_stages():
    def run(x):
        y = x.exp()
        gc.collect()  # break: BuiltinFunctionBreak
        torch.cuda.empty_cache()
        return y + 1

    return run, (torch.randn(3),)


def case_profiler_range():
    def run(x):
        with torch.profiler.record_function("stage"), torch.autocast("cpu", enabled=False):
            return x.float().exp()

    return run, (torch.randn(3),)


def case_arguments_filtered_by_signature():
    def scale(x, factor=1.0):
        return x * factor

    def call(x, **options):
        accepted = inspect.signature(scale).parameters
        return scale(x, **{k: v for k, v in options.items() if k in accepted})

    return functools.partial(call, factor=2.0, unused=1), (torch.randn(3),)


def case_debug_logging_guarded():
    def run(x):
        if LOG.isEnabledFor(logging.DEBUG):  # break: SideEffectBreak
            LOG.debug("mean %s", x.mean())
        return x + 1

    return run, (torch.randn(3),)


def case_progress_written_to_stdout():
    def run(x):
        y = x + 1
        sys.stdout.write(".")  # break: SideEffectBreak
        return y * 2

    return run, (torch.randn(3),)


def case_warnings_silenced_around_call():
    def run(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # break: SideEffectBreak
            return x.std()

    return run, (torch.randn(3),)


def case_timer_context_manager():
    spent = collections.defaultdict(float)

    @contextlib.contextmanager
    def timer(name):
        start = time.monotonic()  # break: BuiltinFunctionBreak
        yield
        spent[name] += time.monotonic() - start

    def run(x):
        with timer("stage"):
            return x.exp()

    return run, (torch.randn(3),)


def case_exit_stack_of_optional_contexts():
    def run(x, frozen):
        with contextlib.ExitStack() as stack:
            if frozen:
                stack.enter_context(torch.no_grad())  # break: UnsupportedTorchAPIBreak
            return x.exp()

    return run, (torch.randn(3), True)


def case_running_average_meter():
    @dataclasses.dataclass
    class Meter:
        total: float = 0.0
        count: int = 0

        def update(self, value):
            self.total += float(value)  # break: DataDependencyOperationBreak
            self.count += 1

    meter = Meter()

    def step(x):
        loss = x.square().mean()
        meter.update(loss.detach())
        return loss

    return step, (torch.randn(3),)


def case_mean_latency_from_statistics():
    def throttle(x, latencies):
        return x * statistics.mean(latencies)  # break: UnsupportedOperationBreak

    return throttle, (torch.randn(3), [0.1, 0.3])


def case_batch_moved_recursively():
    class Batch(typing.NamedTuple):
        x: torch.Tensor
        extras: dict

    def move(value):
        match value:
            case torch.Tensor():
                return value.to("cpu", non_blocking=True)
            case collections.abc.Mapping():
                return type(value)({k: move(v) for k, v in value.items()})
            case tuple() if hasattr(value, "_fields"):
                return type(value)(*map(move, value))
        return value

    return move, (Batch(torch.randn(2), {"mask": torch.ones(2), "name": "a"}),)


def case_state_replaced_and_listed():
    @dataclasses.dataclass(frozen=True)
    class State:
        position: torch.Tensor
        step: int = 0

    def advance(state):
        state = dataclasses.replace(state, position=state.position + 1, step=state.step + 1)
        return {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}

    return advance, (State(torch.randn(2)),)


def case_state_turned_into_a_dict():
    @dataclasses.dataclass
    class Output:
        logits: torch.Tensor

    def run(x):
        return dataclasses.asdict(Output(x + 1))  # break: UnsupportedOperationBreak

    return run, (torch.randn(2),)


def case_cached_property_table():
    class Table(nn.Module):
        @functools.cached_property
        def steps(self):
            return torch.arange(3.0)

        def forward(self, x):
            return x + self.steps  # break: UnsupportedOperationBreak

    return Table(), (torch.randn(3),)


def case_single_dispatch_on_input():
    @functools.singledispatch
    def double(value):
        return value

    @double.register
    def _(value: torch.Tensor):
        return value * 2

    def run(x):
        return double(x) + 1

    return run, (torch.randn(3),)


def case_abstract_strategy_with_flags():
    class Stage(enum.Flag):
        SCALE = enum.auto()
        SHIFT = enum.auto()

    class Strategy(abc.ABC):
        @abc.abstractmethod
        def apply(self, x): ...

    class Affine(Strategy):
        stages = Stage.SCALE | Stage.SHIFT

        def apply(self, x):
            return x * 2 if Stage.SCALE in self.stages else x

    def run(x):
        strategy = Affine()
        return strategy.apply(x) if isinstance(strategy, Strategy) else x

    return run, (torch.randn(3),)


def case_parent_held_by_weak_reference():
    parent = nn.Linear(3, 3)
    owner = weakref.ref(parent)

    def run(x, keep_alive):
        return operator.attrgetter("weight.T")(owner()) @ x

    return run, (torch.randn(3), parent)


def case_weights_compared_by_address():
    def project(x, first, second):
        if first.data_ptr() == second.data_ptr():  # break: UnsupportedOperationBreak
            return x @ first
        return x @ second

    return project, (torch.randn(2), torch.randn(2, 2), torch.randn(2, 2))


def case_cache_entry_deep_copied():
    def branch(cache):
        forked = copy.deepcopy(cache)  # break: UnsupportedOperationBreak
        return forked["key"] + 1

    return branch, ({"key": torch.randn(2)},)


def case_error_message_built_only_on_failure():
    def run(x):
        if x.ndim != 2:
            raise ValueError(textwrap.dedent(f"expected a matrix, got {tuple(x.shape)}"))
        assert not x.isnan().any(), "not a number"  # break: DataDependencyControlFlowBreak
        return x.T

    return run, (torch.randn(2, 2),)


def case_range_check_that_raises():
    def embed(ids):
        if (ids < 0).any():  # break: DataDependencyControlFlowBreak
            raise ValueError("negative id")
        return ids + 1

    return embed, (torch.tensor([1, 2]),)


def case_loss_formatted_with_precision():
    def step(x):
        loss = x.square().mean()
        return loss, f"loss {loss:.3f}"

    return step, (torch.randn(3),)


def case_all_finite_over_outputs():
    def check(outputs):
        return all(each.isfinite().all() for each in outputs)  # break: DataDependencyControlFlowBreak

    return check, ([torch.randn(2), torch.randn(2)],)


def case_legacy_tensor_constructors():
    def run(x):
        ones = torch.autograd.Variable(torch.FloatTensor([1.0, 2.0]))  # break: BuiltinFunctionBreak
        return x.type(torch.FloatTensor) + ones + x.new(2).zero_()

    return run, (torch.randn(2),)


def case_weights_clipped_through_data():
    layer = nn.Linear(2, 2)

    def run(x):
        layer.weight.data = layer.weight.data.clamp(-0.1, 0.1)
        return layer(x)

    return run, (torch.randn(2),)


def case_attention_backend_chosen():
    def attend(q):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, q, q, is_causal=True)

    return attend, (torch.randn(1, 1, 3, 4),)


def case_precision_flag_switched():
    def multiply(a):
        before = torch.backends.cuda.matmul.allow_tf32
        torch.backends.cuda.matmul.allow_tf32 = False
        product = a @ a
        torch.backends.cuda.matmul.allow_tf32 = before
        return product

    return multiply, (torch.randn(2, 2),)


def case_averaged_over_ranks_if_distributed():
    def reduce(loss):
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.all_reduce(loss)
        return loss / 2

    return reduce, (torch.randn(()),)


def case_deprecated_autocast_switched_off():
    def rotate(x):
        with torch.cuda.amp.autocast(enabled=False):
            return x.float().cos()

    return rotate, (torch.randn(2),)


def case_kernel_chosen_by_build():
    def run(x):
        fused = torch.backends.cuda.is_built()  # break: UnsupportedOperationBreak
        return x.relu() if fused else x.clamp(min=0)

    return run, (torch.randn(2),)


def case_module_copied_shallowly():
    layer = nn.Linear(2, 2)

    def run(x):
        return copy.copy(layer)(x)  # break: InlineCallBreak

    return run, (torch.randn(2),)


def case_transform_detected():
    def run(x):
        inside = torch._C._functorch.is_functorch_wrapped_tensor(x)  # break: UnsupportedTorchAPIBreak
        return x.sin() if inside else x.cos()

    return run, (torch.randn(2),)
