"""The second blind round: diffusion, segmentation, flows, solvers, optimizers and audio."""

from functools import partial
from typing import Any

import auraloss
import diffusers
import julius
import segmentation_models_pytorch as smp
import torch
import torch_optimizer
import torchdiffeq
import zuko
from diffusers import image_processor, training_utils
from diffusers.models import embeddings
from nflows import distributions, flows, transforms
from torch import Tensor, nn

from . import Builder, Call, call, images, integers, registrar

WORKLOADS: dict[str, Builder] = {}
register = registrar(WORKLOADS)


def denoise(name: str, **options: Any) -> Call:
    scheduler = getattr(diffusers, f"{name}Scheduler")(**options)
    scheduler.set_timesteps(4)
    return call(scheduler.step, images(), scheduler.timesteps[0], images())


def unet() -> Call:
    net = diffusers.UNet2DModel(
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
    )
    return call(net, images(side=8), 3)


def autoencoder() -> Call:
    net = diffusers.AutoencoderKL(block_out_channels=(4,), norm_num_groups=2)
    return call(net, images(side=8), sample_posterior=True)


def diffusion_transformer() -> Call:
    net = diffusers.DiTTransformer2DModel(2, 4, 3, num_layers=1, sample_size=8)
    return call(net, images(side=8), integers(10, 2), integers(10, 2))


register(
    "diffusers",
    unet=unet,
    autoencoder=autoencoder,
    diffusion_transformer=diffusion_transformer,
    ddpm=partial(denoise, "DDPM"),
    ddim=partial(denoise, "DDIM"),
    euler=partial(denoise, "EulerDiscrete"),
    dpm_solver=partial(denoise, "DPMSolverMultistep"),
    flow_match=partial(denoise, "FlowMatchEulerDiscrete"),
    pndm=partial(denoise, "PNDM", skip_prk_steps=True),
    add_noise=lambda: call(diffusers.DDPMScheduler().add_noise, images(), images(), integers(9, 2)),
    set_timesteps=lambda: call(diffusers.EulerDiscreteScheduler().set_timesteps, 4),
    rotary=lambda: call(embeddings.get_1d_rotary_pos_embed, 8, 6, use_real=True),
    ema=lambda: call(
        training_utils.EMAModel(nn.Linear(4, 4).parameters()).step,
        list(nn.Linear(4, 4).parameters()),
    ),
    postprocess=lambda: call(image_processor.VaeImageProcessor().postprocess, images(), "np"),
)


def segment(name: str, *args: Any, **options: Any) -> Call:
    return call(getattr(smp.losses, name)(*args, **options), images(), integers(3, 2, 16, 16))


register(
    "segmentation_models_pytorch",
    linknet=lambda: call(smp.Linknet(encoder_depth=3, encoder_weights=None).eval(), images(1)),
    dice=partial(segment, "DiceLoss", "multiclass"),
    jaccard=partial(segment, "JaccardLoss", "multiclass", classes=[0, 2]),
    focal=partial(segment, "FocalLoss", "multiclass", ignore_index=2),
    lovasz=partial(segment, "LovaszLoss", "multiclass"),
    soft_cross_entropy=partial(segment, "SoftCrossEntropyLoss", smooth_factor=0.1),
    statistics=lambda: call(
        smp.metrics.get_stats, integers(3, 2, 8), integers(3, 2, 8), "multiclass", num_classes=3
    ),
)


def points() -> Tensor:
    return torch.randn(5, 4)


def spline_flow() -> Any:
    spline = transforms.MaskedPiecewiseRationalQuadraticAutoregressiveTransform(
        4, 8, tails="linear", num_blocks=1
    )
    return flows.Flow(spline, distributions.StandardNormal([4]))


register(
    "nflows",
    autoregressive=lambda: call(flows.MaskedAutoregressiveFlow(4, 8, 1, 1).log_prob, points()),
    real_nvp_sample=lambda: call(flows.SimpleRealNVP(4, 8, 2, 1).sample, 3),
    spline=lambda: call(spline_flow().log_prob, points()),
    act_norm=lambda: call(transforms.ActNorm(4), points()),
    lu_linear=lambda: call(transforms.LULinear(4), points()),
    logit=lambda: call(transforms.Logit(), torch.rand(5, 4)),
    householder=lambda: call(transforms.HouseholderSequence(4, 2), points()),
)


def density(flow: Any, x: Tensor) -> Tensor:
    return flow().log_prob(x)


def draw(flow: Any) -> Tensor:
    return flow().rsample((3,))


register(
    "zuko",
    autoregressive=lambda: call(density, zuko.flows.MAF(4, transforms=1), points()),
    spline=lambda: call(density, zuko.flows.NSF(4, transforms=1), points()),
    coupling_sample=lambda: call(draw, zuko.flows.NICE(4, transforms=1)),
    mixture=lambda: call(density, zuko.mixtures.GMM(4), points()),
    monotonic=lambda: call(zuko.nn.MonotonicMLP(4, 2), points()),
    bisection=lambda: call(zuko.utils.bisection, torch.tanh, torch.rand(3) / 2, -2.0, 2.0, n=3),
)


class Dynamics(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, time: Tensor, state: Tensor) -> Tensor:
        return self.linear(state).tanh()


def solve(solver: Any, method: str, **options: Any) -> Call:
    return call(solver, Dynamics(), points(), torch.linspace(0, 0.1, 3), method=method, **options)


register(
    "torchdiffeq",
    euler=partial(solve, torchdiffeq.odeint, "euler"),
    runge_kutta=partial(solve, torchdiffeq.odeint, "rk4", options={"step_size": 0.05}),
    adaptive=partial(solve, torchdiffeq.odeint, "bosh3", rtol=0.1, atol=0.1),
    adjoint=partial(solve, torchdiffeq.odeint_adjoint, "midpoint"),
)


def step(name: str) -> Call:
    net = nn.Linear(4, 4, bias=False)
    net(points()).square().mean().backward()
    return call(getattr(torch_optimizer, name)(net.parameters(), lr=0.01).step)


register(
    "torch_optimizer",
    ada_belief=partial(step, "AdaBelief"),
    ada_bound=partial(step, "AdaBound"),
    diff_grad=partial(step, "DiffGrad"),
    lamb=partial(step, "Lamb"),
    madgrad=partial(step, "MADGRAD"),
    novo_grad=partial(step, "NovoGrad"),
    shampoo=partial(step, "Shampoo"),
    sgdp=partial(step, "SGDP"),
    yogi=partial(step, "Yogi"),
)


def sound() -> Tensor:
    return torch.randn(2, 1, 256)


register(
    "julius",
    resample=lambda: call(julius.ResampleFrac(4, 3), sound()),
    resample_function=lambda: call(julius.resample_frac, sound(), 2, 3),
    lowpass=lambda: call(julius.lowpass_filter, sound(), 0.25),
    split_bands=lambda: call(julius.SplitBands(800, n_bands=3), sound()),
    fft_convolution=lambda: call(julius.fft_conv1d, sound(), torch.randn(2, 1, 16)),
    bandpass=lambda: call(julius.BandPassFilter(0.1, 0.3), sound()),
    volume=lambda: call(julius.core.volume, sound()),
)

register(
    "auraloss",
    stft=lambda: call(auraloss.freq.STFTLoss(64, 16, 64), sound(), sound()),
    multi_resolution=lambda: call(
        auraloss.freq.MultiResolutionSTFTLoss([32, 64], [8, 16], [32, 64]), sound(), sound()
    ),
    random_resolution=lambda: call(
        auraloss.freq.RandomResolutionSTFTLoss(2, 16, 64, windows=["hann_window"]), sound(), sound()
    ),
    signal_distortion=lambda: call(auraloss.time.SISDRLoss(), sound(), sound()),
    log_cosh=lambda: call(auraloss.time.LogCoshLoss(), sound(), sound()),
    pre_emphasis=lambda: call(auraloss.perceptual.FIRFilter("hp"), sound(), sound()),
)
