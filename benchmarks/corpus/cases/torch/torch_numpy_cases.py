"""Graph-break cases for PyTorch: NumPy and random numbers.

The format is that of torch_cases.py. The markers come from oracle_torch.py.
"""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def case_numpy_standardise():
    def standardise(features):
        centred = features - features.mean(axis=0, keepdims=True)
        return torch.from_numpy(centred / (centred.std(axis=0) + 1e-6))

    return standardise, (np.arange(6.0).reshape(3, 2),)


def case_numpy_mean_ignoring_gaps():
    def impute(series):
        typical = np.nanmean(series)  # break: UnsupportedNumPyAPIBreak
        return torch.as_tensor(np.where(np.isnan(series), typical, series))

    return impute, (np.array([1.0, np.nan, 3.0]),)


def case_numpy_pad_signal():
    def frame(audio):
        padded = np.pad(audio, (2, 2))  # break: DataDependencyOperationBreak
        return torch.from_numpy(padded).unfold(0, 4, 2)

    return frame, (np.arange(6.0),)


def case_numpy_pad_by_concatenation():
    def frame(audio):
        silence = np.zeros(2)
        padded = np.concatenate([silence, audio, silence])
        return torch.from_numpy(padded).unfold(0, 4, 2) * torch.from_numpy(np.hanning(4))

    return frame, (np.arange(6.0),)


def case_numpy_output_follows_input_dtype():
    def blank_like(image):
        canvas = np.zeros((4, 4), dtype=image.dtype)  # break: UnsupportedNumPyAPIBreak
        canvas[:2, :2] = image
        return torch.from_numpy(canvas)

    return blank_like, (np.ones((2, 2), np.float32),)


def case_numpy_paste_on_canvas():
    def letterbox(image):
        canvas = np.full((4, 4, 3), 114, dtype=np.uint8)
        canvas[1:3, 1:3] = image
        return torch.from_numpy(canvas.transpose(2, 0, 1).astype(np.float32) / 255)

    return letterbox, (np.ones((2, 2, 3), np.uint8),)


def case_numpy_valid_depths():
    def mean_depth(depth):
        valid = depth[depth > 0]  # break: DataDependencyDynamicShapeBreak
        return torch.as_tensor(valid.mean())

    return mean_depth, (np.array([0.0, 2.0, 4.0]),)


def case_numpy_overwrite_invalid_depths():
    def clean(depth):
        depth = depth.copy()
        depth[depth <= 0] = 10.0
        return torch.from_numpy(np.log(np.clip(depth, 0.1, 10)))

    return clean, (np.array([0.0, 2.0, 4.0]),)


def case_numpy_class_weights():
    def class_weights(labels):
        counts = np.bincount(labels)  # break: DataDependencyDynamicShapeBreak
        return torch.from_numpy(counts.sum() / counts)

    return class_weights, (np.array([0, 1, 1, 2]),)


def case_numpy_relabel_instances():
    def relabel(mask):
        _, compact = np.unique(mask.numpy(), return_inverse=True)  # break: DataDependencyDynamicShapeBreak
        return torch.from_numpy(compact)

    return relabel, (torch.tensor([10, 30, 10]),)


def case_numpy_precision_envelope():
    def average_precision(precision, recall):
        envelope = np.maximum.accumulate(precision)  # break: UnsupportedNumPyAPIBreak
        return torch.as_tensor(np.sum(np.diff(recall) * envelope[1:]))

    return average_precision, (np.array([0.5, 0.4, 0.9]), np.array([0.0, 0.5, 1.0]))


def case_numpy_grid_by_index_trick():
    def coordinates(x):
        grid = np.mgrid[:2, :3]  # break: UnsupportedNumPyAPIBreak
        return x + torch.from_numpy(grid).sum(0)

    torch.manual_seed(0)
    return coordinates, (torch.randn(2, 3),)


def case_numpy_grid_by_meshgrid():
    def coordinates(x):
        rows, columns = np.meshgrid(np.linspace(-1, 1, 2), np.linspace(-1, 1, 3), indexing="ij")
        return x + torch.from_numpy(np.hypot(rows, columns)).float()

    torch.manual_seed(0)
    return coordinates, (torch.randn(2, 3),)


def case_numpy_peak_position():
    def peak(heatmap):
        row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)  # break: UnsupportedNumPyAPIBreak
        return torch.as_tensor(np.stack([row, column]))

    return peak, (np.eye(3),)


def case_numpy_best_row():
    def best(candidates, scores):
        winner = np.argmax(scores)
        return torch.from_numpy(candidates[winner])  # break: DataDependencyOperationBreak

    return best, (np.eye(3), np.array([0.1, 0.7, 0.2]))


def case_numpy_best_rows():
    def best(candidates, scores):
        winners = np.argsort(-scores)[:2]
        return torch.from_numpy(candidates[winners])

    return best, (np.eye(3), np.array([0.1, 0.7, 0.2]))


def case_numpy_side_from_token_count():
    def to_image(tokens):
        side = int(np.sqrt(tokens.shape[1]))
        return tokens.transpose(1, 2).reshape(len(tokens), -1, side, side)

    torch.manual_seed(0)
    return to_image, (torch.randn(1, 9, 2),)


def case_numpy_levels_from_log():
    def pyramid(x):
        levels = int(np.log2(x.size(-1)))
        for _ in range(levels):
            x = F.avg_pool1d(x, 2)
        return x

    torch.manual_seed(0)
    return pyramid, (torch.randn(1, 1, 8),)


def case_numpy_branch_on_constant():
    def pad_to_power_of_two(x):
        target = 2 ** np.ceil(np.log2(x.size(0)))
        if target > x.size(0):  # break: DataDependencyControlFlowBreak
            x = F.pad(x, (0, int(target) - x.size(0)))
        return x

    torch.manual_seed(0)
    return pad_to_power_of_two, (torch.randn(6),)


def case_numpy_product_as_view_size():
    def flatten(x):
        return x.view(-1, np.prod(x.shape[1:])).sum(1)  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return flatten, (torch.randn(2, 2, 3),)


def case_numpy_scalar_attribute_in_arithmetic():
    torch.manual_seed(0)

    class Embedding(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = np.sqrt(4)
            self.table = nn.Embedding(5, 4)

        def forward(self, ids):
            return self.table(ids) * self.scale

    return Embedding(), (torch.tensor([1, 2]),)


def case_numpy_scalar_attribute_in_branch():
    class Branch(nn.Module):
        def __init__(self):
            super().__init__()
            self.rate = np.linspace(0, 0.2, 3)[1]

        def forward(self, x):
            if self.rate > 0:  # break: DataDependencyControlFlowBreak
                x = x * (1 - self.rate)
            return x

    torch.manual_seed(0)
    return Branch(), (torch.randn(3),)


def case_numpy_logit_scale_ceiling():
    def similarity(a, b, log_scale):
        scale = log_scale.clamp(max=np.log(100)).exp()
        return scale * a @ b.T + np.finfo(np.float32).eps

    torch.manual_seed(0)
    return similarity, (torch.randn(2, 3), torch.randn(2, 3), torch.tensor(2.0))


def case_numpy_scalar_or_array_argument():
    def scale(x, factor):
        if np.isscalar(factor):  # break: UnsupportedNumPyAPIBreak
            return x * factor
        return x * torch.as_tensor(factor)

    torch.manual_seed(0)
    return scale, (torch.randn(3), 2.0)


def case_numpy_isinstance_dispatch():
    def to_tensor(value):
        if isinstance(value, np.ndarray) and value.ndim == 2:
            value = torch.from_numpy(np.ascontiguousarray(value[..., None]))
        return value.permute(2, 0, 1)

    return to_tensor, (np.ones((2, 3)),)


def case_numpy_rotation_matrix():
    def rotate(points, degrees):
        angle = np.deg2rad(degrees)
        cos, sin = np.cos(angle), np.sin(angle)
        return points @ torch.as_tensor(np.array([[cos, -sin], [sin, cos]])).float()  # break: UnsupportedNumPyAPIBreak

    torch.manual_seed(0)
    return rotate, (torch.randn(3, 2), 30.0)


def case_numpy_camera_inverse():
    def unproject(pixels, intrinsics):
        rays = np.einsum("ij,nj->ni", np.linalg.inv(intrinsics), pixels.numpy().astype(np.float64))
        return torch.from_numpy(rays / np.linalg.norm(rays, axis=1, keepdims=True))

    torch.manual_seed(0)
    return unproject, (torch.randn(2, 3), np.eye(3))


def case_numpy_trend_removed():
    def detrend(series):
        steps = np.arange(len(series))
        slope, intercept = np.polyfit(steps, series, 1)  # break: UnsupportedNumPyAPIBreak
        return torch.from_numpy(series - slope * steps - intercept)

    return detrend, (np.array([1.0, 3.0, 2.0, 5.0]),)


def case_numpy_convergence_check():
    def update(old, x):
        new = (old + x.numpy()) / 2
        converged = np.allclose(old, new)  # break: DataDependencyOperationBreak
        return torch.from_numpy(new), converged

    torch.manual_seed(0)
    return update, (np.zeros(3), torch.randn(3))


def case_numpy_errors_silenced():
    def ratio(hits, totals):
        with np.errstate(divide="ignore"):  # break: UnsupportedNumPyAPIBreak
            rates = hits / totals
        return torch.from_numpy(np.nan_to_num(rates))

    return ratio, (np.ones(2), np.array([0.0, 2.0]))


def case_numpy_metric_as_float():
    def accuracy(logits, labels):
        predictions = logits.detach().cpu().numpy().argmax(1)
        return float((predictions == labels).mean())  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return accuracy, (torch.randn(3, 2), np.array([0, 1, 1]))


def case_numpy_string_labels():
    def name_of(logits, names):
        order = logits.argsort().numpy()
        return names[order]  # break: UnsupportedNumPyAPIBreak

    torch.manual_seed(0)
    return name_of, (torch.randn(2), np.array(["cat", "dog"]))


def case_numpy_spectrum():
    def spectrum(audio):
        power = np.abs(np.fft.rfft(audio * np.hamming(len(audio)))) ** 2
        return torch.from_numpy(10 * np.log10(np.maximum(power, 1e-10)))

    return spectrum, (np.arange(8.0),)


def case_numpy_beta_schedule():
    def add_noise(x, noise, steps):
        kept = torch.from_numpy(np.cumprod(1 - np.linspace(1e-4, 0.02, 10)))[steps, None]
        return kept.sqrt() * x + (1 - kept).sqrt() * noise

    torch.manual_seed(0)
    return add_noise, (torch.randn(2, 3), torch.randn(2, 3), torch.tensor([1, 7]))


def case_numpy_split_points_as_list():
    def heads(x, widths):
        ends = np.cumsum(widths).tolist()  # break: DataDependencyOperationBreak
        return [x[:, end - width : end] for end, width in zip(ends, widths)]

    torch.manual_seed(0)
    return heads, (torch.randn(2, 5), [2, 3])


def case_numpy_bucket_ids():
    def buckets(ages, table):
        ids = np.digitize(ages, [18, 65])  # break: UnsupportedNumPyAPIBreak
        return table[torch.from_numpy(ids)]

    torch.manual_seed(0)
    return buckets, (np.array([10, 40, 80]), torch.randn(3, 2))


def case_numpy_percentile_window():
    def window(scan):
        low, high = np.percentile(scan, 5), np.percentile(scan, 95)
        return torch.from_numpy((scan.clip(low, high) - low) / (high - low))

    return window, (np.arange(10.0),)


def case_numpy_noise_array():
    def perturb(x):
        noise = np.random.normal(0, 0.1, size=tuple(x.shape))
        return x + torch.from_numpy(noise).float()

    torch.manual_seed(0)
    np.random.seed(0)
    return perturb, (torch.randn(2, 3),)


def case_numpy_coin_flip():
    def maybe_flip(image):
        if np.random.rand() < 0.5:  # break: UnsupportedRandomAPIBreak
            image = image.flip(-1)
        return image * 2

    torch.manual_seed(0)
    np.random.seed(0)
    return maybe_flip, (torch.randn(2, 3),)


def case_numpy_replay_indices():
    def sample(buffer):
        rows = np.random.randint(0, len(buffer), size=2)
        return buffer[torch.from_numpy(rows)]

    torch.manual_seed(0)
    np.random.seed(0)
    return sample, (torch.randn(5, 3),)


def case_numpy_sample_without_replacement():
    def subsample(points):
        rows = np.random.choice(len(points), 3, replace=False)  # break: UnsupportedRandomAPIBreak
        return points[rows]

    torch.manual_seed(0)
    np.random.seed(0)
    return subsample, (torch.randn(5, 3),)


def case_numpy_permutation():
    def shuffle(x):
        order = np.random.permutation(len(x))  # break: UnsupportedRandomAPIBreak
        return x[torch.from_numpy(order)]

    torch.manual_seed(0)
    np.random.seed(0)
    return shuffle, (torch.randn(4, 2),)


def case_numpy_generator_object():
    def explore(action, rng):
        noise = rng.standard_normal(3)  # break: UnsupportedRandomAPIBreak
        return (action + torch.from_numpy(noise)).clamp(-1, 1)

    torch.manual_seed(0)
    return explore, (torch.randn(3), np.random.default_rng(0))


def case_numpy_random_crop_offset():
    def crop(image):
        top = np.random.randint(0, 2)  # break: UnsupportedRandomAPIBreak
        left = np.random.randint(0, 2)  # break: UnsupportedRandomAPIBreak
        return image[top : top + 3, left : left + 3]

    torch.manual_seed(0)
    np.random.seed(0)
    return crop, (torch.randn(4, 4),)


def case_random_gain_on_tensor():
    def brighten(image):
        return (image * random.uniform(0.8, 1.2)).clamp(0, 1)

    torch.manual_seed(0)
    random.seed(0)
    return brighten, (torch.rand(2, 2),)


def case_random_gain_with_python_arithmetic():
    def blend(a, b):
        share = random.uniform(0.3, 0.7)
        rest = 1 - share  # break: UnsupportedOperationBreak
        return a * share + b * rest

    torch.manual_seed(0)
    random.seed(0)
    return blend, (torch.randn(3), torch.randn(3))


def case_random_crop_start():
    def drop_prefix(audio):
        start = random.randint(0, 3)
        return audio[start:].mean()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    random.seed(0)
    return drop_prefix, (torch.randn(8),)


def case_random_quarter_turns():
    def rotate(image):
        turns = random.randrange(4)
        return torch.rot90(image, turns)  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    random.seed(0)
    return rotate, (torch.randn(3, 3),)


def case_random_augmentation_choice():
    def augment(x):
        change = random.choice([torch.neg, torch.abs, torch.tanh])  # break: UnsupportedRandomAPIBreak
        return change(x)

    torch.manual_seed(0)
    random.seed(0)
    return augment, (torch.randn(3),)


def case_random_layer_order():
    def shuffled(x, weights):
        order = list(range(len(weights)))
        random.shuffle(order)  # break: UnsupportedRandomAPIBreak
        for index in order:
            x = x @ weights[index]
        return x

    torch.manual_seed(0)
    random.seed(0)
    return shuffled, (torch.randn(2, 2), [torch.randn(2, 2), torch.randn(2, 2)])


def case_random_instance_gain():
    def jitter(x, rng):
        return x + rng.uniform(-0.1, 0.1)

    torch.manual_seed(0)
    return jitter, (torch.randn(3), random.Random(0))


def case_random_instance_sample():
    def keep_some(x, rng):
        rows = rng.sample(range(len(x)), 2)  # break: BuiltinFunctionBreak
        return x[rows]

    torch.manual_seed(0)
    return keep_some, (torch.randn(4, 2), random.Random(0))


def case_torch_coin_flip_branch():
    def maybe_drop(condition):
        if torch.rand(1) < 0.1:  # break: DataDependencyControlFlowBreak
            return torch.zeros_like(condition)
        return condition * 1

    torch.manual_seed(0)
    return maybe_drop, (torch.randn(3),)


def case_torch_coin_flip_where():
    def maybe_drop(condition):
        dropped = torch.bernoulli(torch.full((len(condition), 1), 0.1)).bool()
        return torch.where(dropped, 0.0, condition)[torch.randperm(len(condition))]

    torch.manual_seed(0)
    return maybe_drop, (torch.randn(3, 2),)


def case_fresh_seeded_generator():
    torch.manual_seed(0)

    def fixed_noise(x, seed):
        generator = torch.Generator()  # break: UnsupportedOperationBreak
        generator.manual_seed(seed)  # break: UnsupportedOperationBreak
        return x + torch.randn(x.shape, generator=generator)  # break: UnsupportedRandomAPIBreak

    return fixed_noise, (torch.randn(3), 1)


def case_optional_generator_left_out():
    def add_noise(x, generator=None):
        return x + torch.randn(x.shape, generator=generator) * torch.empty_like(x).uniform_()

    torch.manual_seed(0)
    return add_noise, (torch.randn(3),)


def case_rng_state_saved_and_restored():
    def twice(x):
        state = torch.get_rng_state()  # break: UnsupportedRandomAPIBreak
        first = F.dropout(x)
        torch.set_rng_state(state)  # break: UnsupportedRandomAPIBreak
        return first - F.dropout(x)

    torch.manual_seed(0)
    return twice, (torch.randn(4),)


def case_forked_rng():
    torch.manual_seed(0)

    def probe(x):
        with torch.random.fork_rng(devices=[]):  # break: UnsupportedOperationBreak
            noise = torch.randn_like(x)
        return x + noise

    return probe, (torch.randn(3),)


def case_gumbel_codebook():
    def quantise(logits, codebook):
        return F.gumbel_softmax(logits, tau=0.5, hard=True) @ codebook

    torch.manual_seed(0)
    return quantise, (torch.randn(2, 4), torch.randn(4, 3))


def case_categorical_policy():
    def act(logits):
        policy = torch.distributions.Categorical(logits=logits)
        action = policy.sample()
        return action, policy.log_prob(action), policy.entropy()

    torch.manual_seed(0)
    return act, (torch.randn(2, 4),)


def case_beta_mixup_in_torch():
    def mixup(x):
        share = torch.distributions.Beta(0.4, 0.4).sample()
        return torch.lerp(x, x.roll(1, 0), share)

    torch.manual_seed(0)
    return mixup, (torch.randn(3, 2),)


def case_truncated_normal_noise():
    torch.manual_seed(0)

    def latent(x):
        noise = nn.init.trunc_normal_(torch.empty_like(x), std=0.5)  # break: DataDependencyOperationBreak
        return x + noise

    return latent, (torch.randn(3),)


def case_numpy_one_hot_by_identity():
    def encode(labels):
        return torch.from_numpy(np.eye(3, dtype=np.float32)[labels])

    return encode, (np.array([0, 2]),)


def case_numpy_box_conversion():
    def to_corners(boxes):
        corners = np.empty_like(boxes)
        corners[:, :2] = boxes[:, :2] - boxes[:, 2:] / 2
        corners[:, 2:] = boxes[:, :2] + boxes[:, 2:] / 2
        return torch.from_numpy(corners)

    return to_corners, (np.ones((2, 4)),)


def case_numpy_observation_statistics():
    class Normaliser:
        def __init__(self):
            self.mean, self.count = np.zeros(2), 1

        def __call__(self, batch):
            self.count += len(batch)
            self.mean += (batch.mean(0) - self.mean) * len(batch) / self.count
            return torch.as_tensor(batch - self.mean, dtype=torch.float32)

    def observe(batch, normaliser):
        return normaliser(batch).tanh()

    return observe, (np.ones((3, 2)), Normaliser())


def case_numpy_padding_from_ceiling():
    def pad_same(x, stride):
        windows = int(np.ceil(x.size(-1) / stride))
        return F.pad(x, (0, windows * stride - x.size(-1))) * float(np.sqrt(2))

    torch.manual_seed(0)
    return pad_same, (torch.randn(7), 2)


def case_numpy_tiled_anchors():
    def anchors(scores):
        centres = np.tile(np.arange(2) + 0.5, 2)
        sizes = np.repeat(np.array([1.0, 2.0]), 2)
        return scores[:, None] * torch.from_numpy(np.column_stack([centres, sizes]))

    torch.manual_seed(0)
    return anchors, (torch.randn(4),)


def case_numpy_random_mask_array():
    def drop(x):
        keep = np.random.rand(*x.shape) > 0.2
        return x * torch.from_numpy(keep)

    torch.manual_seed(0)
    np.random.seed(0)
    return drop, (torch.randn(2, 3),)
