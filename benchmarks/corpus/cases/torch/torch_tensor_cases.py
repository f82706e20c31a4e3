"""Graph-break cases for PyTorch: tensor operations, indexing and tensors used as numbers.

The format is that of torch_cases.py. The markers come from oracle_torch.py.
"""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn


def case_last_token_of_single_sequence():
    def pool(hidden, mask):
        last = mask.sum() - 1
        return hidden[last].tanh()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return pool, (torch.randn(4, 3), torch.tensor([1, 1, 1, 0]))


def case_last_token_of_each_sequence():
    def pool(hidden, mask):
        last = mask.sum(1) - 1
        return hidden[torch.arange(len(hidden)), last]

    torch.manual_seed(0)
    return pool, (torch.randn(2, 4, 3), torch.tensor([[1, 1, 1, 0], [1, 1, 0, 0]]))


def case_same_scalar_index_used_twice():
    def best_detection(boxes, scores):
        best = scores.argmax()
        box = boxes[best]  # break: DataDependencyOperationBreak
        score = scores[best]
        return box * score

    torch.manual_seed(0)
    return best_detection, (torch.randn(5, 4), torch.randn(5))


def case_ring_buffer_pointer_in_buffer():
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("slots", torch.zeros(4, 3))
            self.register_buffer("head", torch.tensor(1))

        def forward(self, x):
            self.slots[self.head] = x
            self.head.add_(1).remainder_(4)
            return self.slots.mean(0)

    torch.manual_seed(0)
    return Memory(), (torch.randn(3),)


def case_ring_buffer_pointer_advanced_first():
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("slots", torch.zeros(4, 3))
            self.register_buffer("head", torch.tensor(1))

        def forward(self, x):
            self.head.add_(1).remainder_(4)
            self.slots[self.head] = x  # break: DataDependencyOperationBreak
            return self.slots.mean(0)

    torch.manual_seed(0)
    return Memory(), (torch.randn(3),)


def case_int32_step_as_index():
    def noise_level(x, sigmas, step):
        return x * sigmas[step]  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return noise_level, (torch.randn(2, 3), torch.linspace(1, 0, 5), torch.tensor(2, dtype=torch.int32))


def case_next_sigma_from_step():
    def euler(x, velocity, sigmas, step):
        current = sigmas[step]
        following = sigmas[step + 1]  # break: DataDependencyOperationBreak
        return x + velocity * (following - current)

    torch.manual_seed(0)
    return euler, (torch.randn(3), torch.randn(3), torch.linspace(1, 0, 5), torch.tensor(2))


def case_length_mask_from_largest_length():
    def length_mask(lengths):
        positions = torch.arange(lengths.max())  # break: DataDependencyOperationBreak
        return positions < lengths[:, None]

    return length_mask, (torch.tensor([2, 4, 1]),)


def case_length_mask_from_scalar_input():
    def length_mask(lengths, longest):
        return torch.arange(longest) < lengths[:, None]

    return length_mask, (torch.tensor([2, 4, 1]), torch.tensor(4))


def case_dynamic_top_k():
    def assign(costs, overlaps):
        count = overlaps.sum().long().clamp(1, 3)
        return costs.topk(count, largest=False).indices  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return assign, (torch.randn(6), torch.rand(6))


def case_roll_by_estimated_lag():
    def align(signal, correlation):
        lag = correlation.argmax()
        return signal.roll(lag)  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return align, (torch.randn(6), torch.randn(6))


def case_clamp_between_number_and_tensor():
    def clip_outliers(x):
        ceiling = x.abs().quantile(0.9)
        return x.clamp(0, ceiling)  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return clip_outliers, (torch.randn(8),)


def case_clamp_between_tensors():
    def dynamic_threshold(x):
        limit = x.abs().flatten(1).quantile(0.9, dim=1, keepdim=True).clamp(min=1.0)
        return x.clamp(-limit, limit) / limit

    torch.manual_seed(0)
    return dynamic_threshold, (torch.randn(2, 8),)


def case_fill_with_batch_minimum():
    def hide(scores, mask):
        floor = scores.min() - 1
        return scores.masked_fill(mask, floor) + torch.full((4,), floor)

    torch.manual_seed(0)
    return hide, (torch.randn(4), torch.tensor([True, False, False, True]))


def case_learned_leak_as_slope():
    torch.manual_seed(0)

    class Leaky(nn.Module):
        def __init__(self):
            super().__init__()
            self.slope = nn.Parameter(torch.tensor(0.2))

        def forward(self, x):
            return F.leaky_relu(x, self.slope.detach().sigmoid())  # break: DataDependencyOperationBreak

    return Leaky(), (torch.randn(4),)


def case_residual_gate_as_alpha():
    def gated(x, update, gate):
        return torch.add(x, update, alpha=gate.tanh())  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return gated, (torch.randn(3), torch.randn(3), torch.tensor(0.3))


def case_scale_from_constant_tensor():
    def attend(q, k):
        scale = torch.sqrt(torch.tensor(q.size(-1), dtype=q.dtype))
        return (q @ k.mT / scale).softmax(-1)

    torch.manual_seed(0)
    return attend, (torch.randn(2, 4), torch.randn(3, 4))


def case_grid_side_from_constant_tensor():
    def to_grid(tokens):
        side = int(torch.tensor(float(tokens.size(0))).sqrt())  # break: DataDependencyOperationBreak
        return tokens.view(side, side, -1)

    torch.manual_seed(0)
    return to_grid, (torch.randn(4, 3),)


def case_math_log_of_temperature():
    def shift(logits, temperature):
        offset = math.log(temperature)  # break: DataDependencyOperationBreak
        return logits - offset

    torch.manual_seed(0)
    return shift, (torch.randn(4), torch.tensor(0.7))


def case_masked_mean_by_selection():
    def masked_loss(errors, valid):
        return errors.square().masked_select(valid).mean()  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return masked_loss, (torch.randn(2, 2), torch.tensor([[True, False], [True, True]]))


def case_masked_mean_by_weights():
    def masked_loss(errors, valid):
        return (errors.square() * valid).sum() / valid.sum().clamp_min(1)

    torch.manual_seed(0)
    return masked_loss, (torch.randn(2, 2), torch.tensor([[True, False], [True, True]]))


def case_halve_negative_entries_in_place():
    def soften(x):
        y = x.clone()
        y[y < 0] *= 0.5  # break: DataDependencyDynamicShapeBreak
        y[y > 2] = 2.0
        return y

    torch.manual_seed(0)
    return soften, (torch.randn(6),)


def case_channels_picked_by_bool_list():
    def keep_channels(x, enabled):
        return x[:, enabled].sum(1)  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return keep_channels, (torch.randn(2, 3), [True, False, True])


def case_channels_picked_by_int_list():
    def to_bgr(image):
        return image[:, [2, 1, 0]].contiguous(memory_format=torch.channels_last)

    torch.manual_seed(0)
    return to_bgr, (torch.randn(1, 3, 2, 2),)


def case_image_features_scattered_into_text():
    def merge(text, image, ids):
        slots = (ids == 7)[..., None].expand_as(text)
        return text.masked_scatter(slots, image)

    torch.manual_seed(0)
    return merge, (torch.randn(4, 3), torch.randn(2, 3), torch.tensor([1, 7, 7, 2]))


def case_image_features_assigned_into_text():
    def merge(text, image, ids):
        text = text.clone()
        text[ids == 7] = image
        return text

    torch.manual_seed(0)
    return merge, (torch.randn(4, 3), torch.randn(2, 3), torch.tensor([1, 7, 7, 2]))


def case_ctc_collapse_repeats():
    def decode(logits):
        path = logits.argmax(-1).unique_consecutive()  # break: DataDependencyDynamicShapeBreak
        return path[path != 0]  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return decode, (torch.randn(6, 3),)


def case_keypoints_above_threshold():
    def keypoints(heatmap):
        peaks = heatmap == F.max_pool2d(heatmap[None], 3, 1, 1)[0]
        points = torch.argwhere(peaks)  # break: DataDependencyDynamicShapeBreak
        if len(points) > 2:
            points = points[:2]
        return points.flip(-1).float()

    torch.manual_seed(0)
    return keypoints, (torch.randn(5, 5),)


def case_fixed_number_of_nonzero():
    def first_hits(flags):
        return torch.nonzero_static(flags, size=3, fill_value=0).squeeze(1)

    return first_hits, (torch.tensor([0, 1, 1, 0, 1]),)


def case_length_regulator():
    def expand(phonemes, durations):
        return phonemes.repeat_interleave(durations, dim=0)  # break: DataDependencyDynamicShapeBreak

    torch.manual_seed(0)
    return expand, (torch.randn(3, 2), torch.tensor([2, 1, 3]))


def case_length_regulator_with_known_total():
    def expand(phonemes, durations, frames):
        return torch.repeat_interleave(phonemes, durations, dim=0, output_size=frames)

    torch.manual_seed(0)
    return expand, (torch.randn(3, 2), torch.tensor([2, 1, 3]), 6)


def case_all_pairs_ranking_loss():
    def ranking(scores):
        pairs = torch.combinations(scores)  # break: DataDependencyDynamicShapeBreak
        return F.softplus(pairs[:, 1] - pairs[:, 0]).mean()

    torch.manual_seed(0)
    return ranking, (torch.randn(4),)


def case_linear_probe_least_squares():
    def probe(features, targets):
        weight = torch.linalg.lstsq(features, targets).solution  # break: DataDependencyDynamicShapeBreak
        return features @ weight

    torch.manual_seed(0)
    return probe, (torch.randn(5, 2), torch.randn(5, 1))


def case_ridge_regression_solve():
    def ridge(features, targets):
        gram = features.T @ features + 0.1 * torch.eye(features.size(1))
        return torch.cholesky_solve(features.T @ targets, torch.linalg.cholesky(gram))

    torch.manual_seed(0)
    return ridge, (torch.randn(5, 2), torch.randn(5, 1))


def case_covariance_penalty():
    def decorrelate(z):
        covariance = torch.cov(z.T)  # break: DataDependencyOperationBreak
        return (covariance - covariance.diag().diag()).square().sum()

    torch.manual_seed(0)
    return decorrelate, (torch.randn(6, 3),)


def case_whitening_by_eigenvectors():
    def whiten(z):
        z = z - z.mean(0)
        values, vectors = torch.linalg.eigh(z.T @ z / len(z))
        return z @ vectors * values.clamp_min(1e-5).rsqrt()

    torch.manual_seed(0)
    return whiten, (torch.randn(6, 3),)


def case_gaussian_likelihood_head():
    def loss(output, target):
        mean, raw = output.chunk(2, -1)
        return F.gaussian_nll_loss(mean, target, F.softplus(raw))  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return loss, (torch.randn(3, 2), torch.randn(3, 1))


def case_self_attention_detected_by_equality():
    def project(query, key, weight):
        if torch.equal(query, key):  # break: DataDependencyOperationBreak
            return (query @ weight,) * 2
        return query @ weight, key @ weight

    torch.manual_seed(0)
    return project, (torch.randn(2, 3), torch.randn(2, 3), torch.randn(3, 3))


def case_self_attention_detected_by_identity():
    def project(query, key, weight):
        if query is key or query.shape != key.shape:
            return (query @ weight,) * 2
        return query @ weight, key @ weight

    torch.manual_seed(0)
    return project, (torch.randn(2, 3), torch.randn(2, 3), torch.randn(3, 3))


def case_padding_id_membership():
    def embed(ids, table):
        padded = 0 in ids  # break: DataDependencyOperationBreak
        vectors = table[ids]
        return vectors.sum(0) if padded else vectors.mean(0)

    torch.manual_seed(0)
    return embed, (torch.tensor([2, 1, 0]), torch.randn(3, 4))


def case_special_tokens_by_isin():
    def ordinary(ids, special):
        return torch.where(torch.isin(ids, special), -100, ids)

    return ordinary, (torch.tensor([2, 1, 0, 5]), torch.tensor([0, 1]))


def case_calibration_histogram():
    def calibrate(confidence, correct):
        bins = torch.bucketize(confidence, torch.linspace(0, 1, 5))
        hits = torch.zeros(6).scatter_add(0, bins, correct)
        return hits, torch.histc(confidence, 4, 0, 1), confidence.median()

    torch.manual_seed(0)
    return calibrate, (torch.rand(8), torch.ones(8))


def case_inverse_transform_sampling():
    def resample(weights, count):
        cdf = weights.softmax(-1).cumsum(-1)
        return torch.searchsorted(cdf, torch.rand(count)).clamp_max(len(weights) - 1)

    torch.manual_seed(0)
    return resample, (torch.randn(5), 3)


def case_split_at_tensor_boundaries():
    def sentence_means(tokens, boundaries):
        sentences = tokens.tensor_split(boundaries)  # break: DataDependencyOperationBreak
        return torch.stack([sentence.mean(0) for sentence in sentences])

    torch.manual_seed(0)
    return sentence_means, (torch.randn(6, 2), torch.tensor([2, 4]))


def case_spectrogram_features():
    def log_spectrogram(audio):
        spectrum = torch.stft(audio, 8, 4, window=torch.hann_window(8), return_complex=True)
        return torch.view_as_real(spectrum).square().sum(-1).log1p()

    torch.manual_seed(0)
    return log_spectrogram, (torch.randn(32),)


def case_fourier_mixing():
    def mix(x):
        modes = torch.fft.rfft(x, dim=1)
        modes[:, 2:] = 0
        return torch.fft.irfft(modes, n=x.size(1), dim=1)

    torch.manual_seed(0)
    return mix, (torch.randn(2, 8),)


def case_common_dtype_by_result_type():
    def add(a, b):
        dtype = torch.result_type(a, b)  # break: UnsupportedOperationBreak
        return a.to(dtype) + b.to(dtype)

    torch.manual_seed(0)
    return add, (torch.randn(3), torch.arange(3))


def case_common_dtype_by_promotion():
    def add(a, b):
        dtype = torch.promote_types(a.dtype, b.dtype)
        shape = torch.broadcast_shapes(a.shape, b.shape)
        return a.to(dtype).expand(shape) + b.to(dtype)

    torch.manual_seed(0)
    return add, (torch.randn(3), torch.arange(2)[:, None])


def case_windows_from_storage_offset():
    def frames(x):
        offset = x.storage_offset()  # break: UnsupportedOperationBreak
        return x.as_strided((3, 4), (2, 1), offset).mean(1)

    torch.manual_seed(0)
    return frames, (torch.randn(8),)


def case_windows_from_strides():
    def frames(x):
        x = x if x.is_contiguous() else x.contiguous()
        step = x.stride(0)
        return x.as_strided((3, 4), (2 * step, step)).mean(1) * x.element_size()

    torch.manual_seed(0)
    return frames, (torch.randn(8),)


def case_tied_weights_by_data_pointer():
    def logits(hidden, embedding, head):
        tied = embedding.data_ptr() == head.data_ptr()  # break: UnsupportedOperationBreak
        return hidden @ head.T * (0.5 if tied else 1.0)

    torch.manual_seed(0)
    return logits, (torch.randn(2, 3), torch.randn(4, 3), torch.randn(4, 3))


def case_batch_axis_added_in_place_to_input():
    def classify(image, weight):
        image.unsqueeze_(0)  # break: UnsupportedOperationBreak
        return image.flatten(1) @ weight

    torch.manual_seed(0)
    return classify, (torch.randn(2, 2), torch.randn(4, 3))


def case_batch_axis_added_in_place_to_result():
    def classify(image, weight):
        scaled = image.mul(2).sub_(1)
        scaled.unsqueeze_(0)
        return scaled.flatten(1) @ weight

    torch.manual_seed(0)
    return classify, (torch.randn(2, 2), torch.randn(4, 3))


def case_workspace_resized():
    def project(x, weight):
        workspace = x.new_empty(0)
        workspace.resize_(x.size(0), weight.size(1))  # break: UnsupportedTorchAPIBreak
        return torch.mm(x, weight, out=workspace)

    torch.manual_seed(0)
    return project, (torch.randn(2, 3), torch.randn(3, 4))


def case_out_argument_grows():
    def project(x, weight):
        result = x.new_empty(0)
        torch.mm(x, weight, out=result)  # break: UnsupportedOperationBreak
        return result.relu()

    torch.manual_seed(0)
    return project, (torch.randn(2, 3), torch.randn(3, 4))


def case_out_argument_fits():
    def project(x, weight, workspace):
        torch.mm(x, weight, out=workspace)
        return workspace.relu()

    torch.manual_seed(0)
    return project, (torch.randn(2, 3), torch.randn(3, 4), torch.empty(2, 4))


def case_sparse_adjacency_as_input():
    def propagate(adjacency, x):
        x = x.relu() * 2
        return torch.sparse.mm(adjacency, x)  # break: UnsupportedTorchAPIBreak

    torch.manual_seed(0)
    return propagate, (torch.eye(3).to_sparse(), torch.randn(3, 2))


def case_legacy_tensor_constructors():
    def anchors(x):
        sizes = torch.FloatTensor([1.0, 2.0, 4.0])
        order = torch.LongTensor([2, 0, 1])
        return x.new(2, 3).zero_() + sizes[order].type_as(x)

    torch.manual_seed(0)
    return anchors, (torch.randn(2, 3),)


def case_tensor_built_from_scalar_tensors():
    def extent(points):
        low, high = points.aminmax()
        return torch.tensor([low, high]) / max(high - low, 1e-6)

    torch.manual_seed(0)
    return extent, (torch.randn(5),)


def case_builtin_pow_on_tensor():
    def focal_weight(probability, gamma):
        return pow(1 - probability, gamma)  # break: BuiltinFunctionBreak

    torch.manual_seed(0)
    return focal_weight, (torch.rand(4), 2)


def case_default_device_lookup():
    def positions(x):
        device = torch.get_default_device()  # break: UnsupportedOperationBreak
        return x + torch.arange(len(x), device=device)

    torch.manual_seed(0)
    return positions, (torch.randn(4),)


def case_work_split_by_thread_count():
    def partial_sums(x):
        parts = min(2, torch.get_num_threads() + 1)  # break: UnsupportedOperationBreak
        return sum(part.sum() for part in x.chunk(parts))

    torch.manual_seed(0)
    return partial_sums, (torch.randn(4),)


def case_backend_and_process_checks():
    def reduce_loss(loss):
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            loss = loss / torch.distributed.get_world_size()
        if torch.jit.is_scripting() or torch.jit.is_tracing() or loss.is_cuda:
            return loss
        return loss.mean().to(torch.get_default_dtype())

    torch.manual_seed(0)
    return reduce_loss, (torch.randn(4),)


def case_fake_quantisation_with_tensor_scale():
    def quantise(weight):
        scale = weight.abs().amax(1, keepdim=True) / torch.iinfo(torch.int8).max
        return (weight / scale).round().clamp(-127, 127).to(torch.int8), scale

    torch.manual_seed(0)
    return quantise, (torch.randn(2, 4),)


def case_fake_quantisation_with_python_scale():
    def quantise(weight):
        scale = float(weight.abs().max()) / 127  # break: DataDependencyOperationBreak
        if scale == 0:
            return weight
        return torch.fake_quantize_per_tensor_affine(weight, scale, 0, -127, 127)

    torch.manual_seed(0)
    return quantise, (torch.randn(2, 4),)


def case_assert_no_nans_negated():
    def checked(x):
        y = x.softmax(-1)
        assert not y.isnan().any(), "softmax overflowed"  # break: DataDependencyControlFlowBreak
        return y

    torch.manual_seed(0)
    return checked, (torch.randn(4),)


def case_assert_chained_range():
    def checked(probability):
        mean = probability.mean()
        assert 0 <= mean <= 1  # break: DataDependencyControlFlowBreak
        return probability - mean

    torch.manual_seed(0)
    return checked, (torch.rand(4),)


def case_asynchronous_assertion():
    def checked(x):
        torch._assert_async(x.isfinite().all(), "input is not finite")
        torch._check(x.size(0) > 0)
        assert x.ndim == 1, f"expected a vector, got {x.shape}"
        return x.cumsum(0)

    torch.manual_seed(0)
    return checked, (torch.randn(4),)


def case_symbolic_assert_on_tensor():
    def checked(variance):
        torch._assert((variance >= 0).all(), "negative variance")  # break: DataDependencyOperationBreak
        return variance.sqrt()

    torch.manual_seed(0)
    return checked, (torch.rand(4),)


def case_crop_to_bounding_box():
    def crop(image, box):
        left, top, right, bottom = box.tolist()  # break: DataDependencyOperationBreak
        patch = image[top:bottom, left:right]
        return F.adaptive_avg_pool2d(patch[None], 1)

    torch.manual_seed(0)
    return crop, (torch.randn(5, 5), torch.tensor([1, 0, 4, 3]))


def case_crop_with_unpacked_tensor_shadowed():
    def crop(image, box):
        left, top, right, bottom = box
        patch = image[top:bottom, left:right]  # break: DataDependencyOperationBreak
        return patch / patch.max().item()

    torch.manual_seed(0)
    return crop, (torch.randn(5, 5), torch.tensor([1, 0, 4, 3]))


def case_warp_by_sampling_grid():
    def warp(image, theta):
        grid = F.affine_grid(theta, list(image.shape), align_corners=False)
        return F.pixel_unshuffle(F.grid_sample(image, grid, align_corners=False), 2)

    torch.manual_seed(0)
    return warp, (torch.randn(1, 1, 4, 4), torch.randn(1, 2, 3))


def case_class_name_by_prediction():
    def predict(logits, names):
        probabilities = logits.softmax(-1)
        return names[probabilities.argmax()], probabilities.max()  # break: DataDependencyOperationBreak

    torch.manual_seed(0)
    return predict, (torch.randn(3), ["cat", "dog", "bird"])


def case_pad_ragged_batch():
    def collate(sequences):
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        return nn.utils.rnn.pad_sequence(sequences, batch_first=True), lengths

    torch.manual_seed(0)
    return collate, ([torch.randn(3, 2), torch.randn(1, 2)],)


def case_snapshot_by_deepcopy():
    def step(state):
        before = copy.deepcopy(state)  # break: UnsupportedOperationBreak
        state["x"] = state["x"] * 0.9
        return state["x"] - before["x"]

    torch.manual_seed(0)
    return step, ({"x": torch.randn(3)},)


def case_tensor_method_waits_for_argument():
    def route(hidden, is_audio):
        return hidden.masked_scatter(  # break: BuiltinFunctionBreak
            is_audio[:, None],
            hidden[is_audio].tanh(),  # break: DataDependencyDynamicShapeBreak
        )

    torch.manual_seed(0)
    return route, (torch.randn(3, 2), torch.tensor([True, False, True]))


def case_rotary_with_complex_numbers():
    def rotate(x):
        angles = torch.outer(torch.arange(x.size(0)), torch.tensor([1.0, 0.1]))
        turned = torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.polar(torch.ones_like(angles), angles)
        return torch.view_as_real(turned).flatten(-2)

    torch.manual_seed(0)
    return rotate, (torch.randn(3, 4),)


def case_segment_maximum_by_scatter():
    def readout(nodes, graph, count):
        index = graph[:, None].expand_as(nodes)
        return nodes.new_zeros(count, 2).scatter_reduce(0, index, nodes, "amax", include_self=False)

    torch.manual_seed(0)
    return readout, (torch.randn(4, 2), torch.tensor([0, 0, 1, 1]), 2)


def case_nibbles_unpacked():
    def dequantise(packed, scale):
        nibbles = torch.stack([packed & 0xF, packed >> 4], -1).flatten(-2)
        return (nibbles.to(scale.dtype) - 8) * scale

    torch.manual_seed(0)
    return dequantise, (torch.tensor([[18, 250]], dtype=torch.uint8), torch.randn(1, 1))


def case_hard_negatives_by_rank():
    def mine(losses, positive):
        rank = losses.masked_fill(positive, 0).argsort(descending=True).argsort()
        chosen = positive | (rank < 3 * positive.sum())
        return (losses * chosen).sum()

    torch.manual_seed(0)
    return mine, (torch.rand(6), torch.tensor([True, False, False, False, False, False]))


def case_peak_coordinates_in_torch():
    def peak(heatmap):
        row, column = torch.unravel_index(heatmap.argmax(), heatmap.shape)
        return torch.stack([column, row]) / torch.tensor(heatmap.shape).flip(0)

    torch.manual_seed(0)
    return peak, (torch.randn(3, 4),)


def case_row_by_one_element_index():
    def best(boxes, scores):
        return boxes[scores.argmax(0, keepdim=True)].squeeze(0)

    torch.manual_seed(0)
    return best, (torch.randn(5, 4), torch.randn(5))


def case_patches_folded_back():
    def overlap_add(image):
        patches = F.unfold(image, 2)
        counts = F.fold(torch.ones_like(patches), image.shape[-2:], 2)
        return F.fold(patches.relu(), image.shape[-2:], 2) / counts

    torch.manual_seed(0)
    return overlap_add, (torch.randn(1, 1, 3, 3),)


def case_upper_triangle_interactions():
    def interact(fields):
        rows, columns = torch.triu_indices(len(fields), len(fields), 1)
        return (fields @ fields.T)[rows, columns]

    torch.manual_seed(0)
    return interact, (torch.randn(3, 2),)


def case_rows_unpacked_and_reversed():
    def discounted(rewards):
        running, returns = 0, []
        for reward in reversed(rewards):
            running = reward + 0.9 * running
            returns.insert(0, running)
        return torch.stack(returns)

    torch.manual_seed(0)
    return discounted, (torch.randn(3),)


def case_mixed_index_assignment():
    def suppress(logits, finished):
        logits = logits.clone()
        logits[finished, 0] = 0.0
        logits[:, torch.tensor([False, True, False])] = -1e9
        return logits

    torch.manual_seed(0)
    return suppress, (torch.randn(2, 3), torch.tensor([True, False]))


def case_tensor_subclass_keeps_type():
    class Image(torch.Tensor):
        pass

    def invert(x):
        image = x.as_subclass(Image)
        return 1 - image if isinstance(image, Image) else image  # break: UnsupportedOperationBreak

    torch.manual_seed(0)
    return invert, (torch.randn(2, 2),)
