"""The sixth blind round: optimal transport, privacy, spectrograms and long sequences."""

from functools import partial
from typing import Any

import asteroid_filterbanks as filterbanks
import efficientnet_pytorch.utils as efficientnet
import geomloss
import linformer
import mixture_of_experts as experts
import opacus
import ot
import perceiver_pytorch
import pytorch_tcn
import reformer_pytorch
import torch
import torchkbnufft
from asteroid_filterbanks import transforms as spectra
from mambapy import mamba
from nnAudio import features
from opacus import layers as private_layers
from opacus.optimizers import DPOptimizer
from torch import Tensor, nn

from . import Builder, Call, call, images, integers, registrar

WORKLOADS: dict[str, Builder] = {}
register = registrar(WORKLOADS)


def rows() -> Tensor:
    return torch.randn(6, 4)


def sequence() -> Tensor:
    return torch.randn(2, 8, 8)


def transport(solver: Any, *args: Any, **options: Any) -> Call:
    mass = torch.full((6,), 1 / 6)
    return call(solver, mass, mass.clone(), torch.rand(6, 6), *args, **options)


register(
    "ot",
    distances=lambda: call(ot.dist, rows(), rows()),
    exact=partial(transport, ot.emd2),
    sinkhorn=partial(transport, ot.sinkhorn, 1.0, numItermax=3, warn=False),
    log_sinkhorn=partial(transport, ot.sinkhorn2, 1.0, "sinkhorn_log", 3, warn=False),
    unbalanced=partial(transport, ot.sinkhorn_unbalanced, 1.0, 1.0, numItermax=2),
    line=lambda: call(ot.wasserstein_1d, rows(), rows()),
    sliced=lambda: call(ot.sliced_wasserstein_distance, rows(), rows(), n_projections=3, seed=0),
    circle=lambda: call(ot.wasserstein_circle, torch.rand(6), torch.rand(6)),
    simplex=lambda: call(ot.utils.proj_simplex, rows()),
)


def samples_loss(name: str, **options: Any) -> Call:
    return call(geomloss.SamplesLoss(name, backend="tensorized", **options), rows(), rows())


register(
    "geomloss",
    sinkhorn=partial(samples_loss, "sinkhorn", blur=1.0),
    bounded=partial(samples_loss, "sinkhorn", blur=1.0, diameter=4.0),
    energy=partial(samples_loss, "energy"),
    gaussian=partial(samples_loss, "gaussian"),
    laplacian=partial(samples_loss, "laplacian"),
)


def private_step() -> Call:
    net = opacus.GradSampleModule(nn.Linear(4, 2))
    optimizer = DPOptimizer(
        torch.optim.SGD(net.parameters(), 0.1),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        expected_batch_size=6,
    )
    net(rows()).mean().backward()
    return call(optimizer.step)


register(
    "opacus",
    lstm=lambda: call(private_layers.DPLSTM(4, 4), torch.randn(2, 2, 4)),
    gru=lambda: call(private_layers.DPGRU(4, 4, batch_first=True), torch.randn(2, 2, 4)),
    attention=lambda: call(
        private_layers.DPMultiheadAttention(8, 2), sequence(), sequence(), sequence()
    ),
    rnn=lambda: call(private_layers.DPRNN(4, 4, bidirectional=True), torch.randn(2, 2, 4)),
    per_sample=lambda: call(opacus.GradSampleModule(nn.Linear(4, 2)), rows()),
    step=private_step,
)


def sound() -> Tensor:
    return torch.randn(2, 1, 256)


def spectrogram(name: str, **options: Any) -> Call:
    return call(getattr(features, name)(n_fft=32, hop_length=8, verbose=False, **options), sound())


def inverse_stft() -> Call:
    stft = features.STFT(n_fft=32, hop_length=8, iSTFT=True, verbose=False)
    return call(stft.inverse, stft(sound()))


register(
    "nnAudio",
    stft=partial(spectrogram, "STFT"),
    magnitude=partial(spectrogram, "STFT", output_format="Magnitude", trainable=True),
    mel=partial(spectrogram, "MelSpectrogram", n_mels=4),
    cepstrum=partial(spectrogram, "MFCC", n_mels=4, n_mfcc=3),
    gammatone=partial(spectrogram, "Gammatonegram", n_bins=4),
    inverse=inverse_stft,
)


def encode(name: str) -> Call:
    return call(
        filterbanks.Encoder(getattr(filterbanks, name)(16, 15 + (name == "STFTFB"))), sound()
    )


register(
    "asteroid_filterbanks",
    free=partial(encode, "FreeFB"),
    stft=partial(encode, "STFTFB"),
    analytic=partial(encode, "AnalyticFreeFB"),
    sinc=partial(encode, "ParamSincFB"),
    decode=lambda: call(filterbanks.Decoder(filterbanks.FreeFB(8, 8)), sequence()),
    magnitude=lambda: call(spectra.mag, sequence()),
    angle=lambda: call(spectra.angle, sequence()),
    mask=lambda: call(spectra.apply_complex_mask, sequence(), sequence()),
)

register(
    "pytorch_tcn",
    causal=lambda: call(pytorch_tcn.TCN(8, [4, 4]), sequence()),
    skips=lambda: call(
        pytorch_tcn.TCN(8, [4, 4], use_skip_connections=True, use_norm="layer_norm"), sequence()
    ),
    streaming=lambda: call(pytorch_tcn.TCN(8, [4]).eval(), sequence()[:1], inference=True),
    convolution=lambda: call(pytorch_tcn.TemporalConv1d(8, 4, 3), sequence()),
)


def state_space(**options: Any) -> Any:
    return mamba.Mamba(mamba.MambaConfig(d_model=8, n_layers=1, d_state=2, **options))


register(
    "mambapy",
    parallel=lambda: call(state_space(), sequence()),
    sequential=lambda: call(state_space(pscan=False), sequence()[:, :3]),
    step=lambda: call(state_space().step, torch.randn(2, 8), [(None, torch.zeros(2, 16, 3))]),
)

register(
    "linformer",
    attention=lambda: call(linformer.LinformerSelfAttention(8, 8, k=4, heads=2), sequence()),
    language_model=lambda: call(linformer.LinformerLM(16, 8, 8, 1, 4, 2), integers(16, 2, 8)),
    reversible=lambda: call(linformer.Linformer(8, 8, 1, 4, 2, reversible=True), sequence()),
)

HASHING = {"bucket_size": 2, "n_hashes": 2}

register(
    "reformer_pytorch",
    hashing=lambda: call(reformer_pytorch.LSHAttention(**HASHING), sequence(), sequence()),
    attention=lambda: call(reformer_pytorch.LSHSelfAttention(8, 2, **HASHING), sequence()),
    full=lambda: call(reformer_pytorch.LSHSelfAttention(8, 2, use_full_attn=True), sequence()),
    language_model=lambda: call(
        reformer_pytorch.ReformerLM(16, 8, 1, 8, heads=2, causal=True, **HASHING),
        integers(16, 2, 8),
    ),
)

register(
    "mixture_of_experts",
    training=lambda: call(experts.MoE(8, 4), sequence()),
    threshold=lambda: call(experts.MoE(8, 4, second_policy_eval="threshold").eval(), sequence()),
    hierarchy=lambda: call(experts.HeirarchicalMoE(8, (2, 2)), sequence()),
)

LATENTS = {"depth": 1, "num_latents": 4, "latent_dim": 8, "latent_heads": 2}

register(
    "perceiver_pytorch",
    image=lambda: call(
        perceiver_pytorch.Perceiver(num_freq_bands=2, max_freq=4.0, **LATENTS),
        torch.rand(2, 4, 4, 3),
    ),
    queries=lambda: call(
        perceiver_pytorch.PerceiverIO(dim=8, queries_dim=4, **LATENTS), sequence(), queries=rows()
    ),
    dropped=lambda: call(
        perceiver_pytorch.PerceiverIO(dim=8, queries_dim=4, seq_dropout_prob=0.3, **LATENTS),
        sequence(),
    ),
)


def trajectory() -> Tensor:
    return torch.rand(2, 5)


def complex_values(*shape: int) -> Tensor:
    return torch.randn(1, 1, *shape, dtype=torch.complex64)


register(
    "torchkbnufft",
    forward=lambda: call(
        torchkbnufft.KbNufft((4, 4), numpoints=2), complex_values(4, 4), trajectory()
    ),
    adjoint=lambda: call(
        torchkbnufft.KbNufftAdjoint((4, 4), numpoints=2), complex_values(5), trajectory()
    ),
    toeplitz=lambda: call(
        torchkbnufft.ToepNufft(),
        complex_values(4, 4),
        torchkbnufft.calc_toeplitz_kernel(trajectory(), (4, 4)),
    ),
    product=lambda: call(torchkbnufft.inner_product, complex_values(4), complex_values(4)),
)

register(
    "efficientnet_pytorch",
    swish=lambda: call(efficientnet.MemoryEfficientSwish(), rows().requires_grad_()),
    drop_connect=lambda: call(efficientnet.drop_connect, images(), 0.2, True),
    dynamic_padding=lambda: call(efficientnet.Conv2dDynamicSamePadding(3, 4, 3, 2), images()),
    static_padding=lambda: call(
        efficientnet.Conv2dStaticSamePadding(3, 4, 3, 2, image_size=16), images()
    ),
    pooling=lambda: call(efficientnet.MaxPool2dDynamicSamePadding(3, 2), images()),
)
