"""The third blind round: attention, geometry, image quality, spiking and self-supervised models."""

from functools import partial
from typing import Any

import entmax
import geoopt
import normflows
import piq
import roma
import snntorch
import torch
import torchcde
import torchcrf
from e3nn import o3
from lightly import loss as lightly_loss
from lightly.models import utils as lightly_utils
from snntorch import functional as spike_losses
from snntorch import spikegen
from torch import Tensor, nn
from vit_pytorch import MAE, SimpleViT, ViT, cait, na_vit, pit

from . import Builder, Call, call, images, integers, registrar

WORKLOADS: dict[str, Builder] = {}
register = registrar(WORKLOADS)

SIZES = {"image_size": 16, "patch_size": 4, "num_classes": 2, "dim": 8, "heads": 2, "mlp_dim": 8}


def rows(width: int = 4) -> Tensor:
    return torch.randn(6, width)


register(
    "vit_pytorch",
    plain=lambda: call(ViT(depth=1, **SIZES), images()),
    simple=lambda: call(SimpleViT(depth=1, **SIZES), images()),
    masked_autoencoder=lambda: call(MAE(encoder=ViT(depth=1, **SIZES), decoder_dim=8), images()),
    layer_dropout=lambda: call(
        cait.CaiT(depth=2, cls_depth=1, layer_dropout=0.3, **SIZES), images()
    ),
    pooling=lambda: call(pit.PiT(depth=(1, 1), **SIZES), images()),
    packed=lambda: call(na_vit.NaViT(depth=1, **SIZES), [[images()[0], images(side=8)[0]]]),
)


def two_views(name: str, **options: Any) -> Call:
    return call(getattr(lightly_loss, name)(**options), rows(), rows())


register(
    "lightly",
    nt_xent=partial(two_views, "NTXentLoss"),
    memory_bank=partial(two_views, "NTXentLoss", memory_bank_size=(16, 4)),
    barlow_twins=partial(two_views, "BarlowTwinsLoss"),
    vicreg=partial(two_views, "VICRegLoss"),
    decoupled=partial(two_views, "DCLLoss"),
    swav=lambda: call(lightly_loss.SwaVLoss(), [rows(), rows()], [rows()]),
    dino=lambda: call(lightly_loss.DINOLoss(4), [rows(), rows()], [rows(), rows()], epoch=1),
    momentum=lambda: call(lightly_utils.update_momentum, nn.Linear(4, 4), nn.Linear(4, 4), 0.9),
    token_mask=lambda: call(lightly_utils.random_token_mask, (2, 8)),
)


def compare(name: str, **options: Any) -> Call:
    return call(getattr(piq, name), images(side=32), images(side=32), **options)


register(
    "piq",
    psnr=partial(compare, "psnr"),
    ssim=partial(compare, "ssim"),
    gmsd=partial(compare, "gmsd"),
    haarpsi=partial(compare, "haarpsi"),
    mdsi=partial(compare, "mdsi"),
    vsi=partial(compare, "vsi"),
    total_variation=lambda: call(piq.total_variation, images()),
    kernel_distance=lambda: call(piq.KID(), rows(), rows()),
)

register(
    "roma",
    from_vector=lambda: call(roma.rotvec_to_rotmat, rows(3)),
    to_quaternion=lambda: call(roma.rotmat_to_unitquat, roma.random_rotmat(4)),
    procrustes=lambda: call(roma.special_procrustes, torch.randn(2, 3, 3, requires_grad=True)),
    slerp=lambda: call(
        roma.unitquat_slerp, roma.random_unitquat(2), roma.random_unitquat(2), torch.rand(3)
    ),
    registration=lambda: call(roma.rigid_points_registration, rows(3), rows(3)),
    geodesic=lambda: call(
        roma.rotmat_geodesic_distance, roma.random_rotmat(2), roma.random_rotmat(2)
    ),
    euler=lambda: call(roma.euler_to_rotmat, "xyz", rows(3)),
    rigid=lambda: call(roma.Rigid(roma.random_rotmat(6), rows(3)).apply, rows(3)),
)

register(
    "e3nn",
    harmonics=lambda: call(o3.spherical_harmonics, [0, 1, 2], rows(3), True),
    linear=lambda: call(o3.Linear("1x0e + 1x1o", "2x0e + 1x1o"), rows()),
    tensor_product=lambda: call(
        o3.FullyConnectedTensorProduct("1x1o", "1x1o", "1x0e"), rows(3), rows(3)
    ),
    angles=lambda: call(o3.matrix_to_angles, o3.rand_matrix(2)),
)


def riemannian_step() -> Call:
    point = geoopt.ManifoldParameter(geoopt.Sphere().random(2, 4))
    point.sum().backward()
    return call(geoopt.optim.RiemannianSGD([point], lr=0.1).step)


register(
    "geoopt",
    ball_distance=lambda: call(geoopt.PoincareBall().dist, rows() / 9, rows() / 9),
    sphere_map=lambda: call(geoopt.Sphere().expmap, geoopt.Sphere().random(6, 4), rows()),
    stiefel_projection=lambda: call(geoopt.Stiefel().projx, rows()),
    lorentz_map=lambda: call(geoopt.Lorentz().expmap0, rows()),
    riemannian_sgd=riemannian_step,
)


def unroll(neuron: nn.Module, currents: Tensor) -> Tensor:
    potential, spikes = torch.zeros(4), []
    for current in currents:
        spike, potential = neuron(current, potential)
        spikes.append(spike)
    return torch.stack(spikes)


register(
    "snntorch",
    leaky=lambda: call(unroll, snntorch.Leaky(0.9), torch.rand(2, 4)),
    synaptic=lambda: call(snntorch.Synaptic(0.9, 0.8), rows()),
    parallel=lambda: call(snntorch.LeakyParallel(4, 4), torch.rand(3, 2, 4)),
    delta_code=lambda: call(spikegen.delta, torch.rand(3, 4)),
    rate_code=lambda: call(spikegen.rate, torch.rand(2, 4), num_steps=3),
    latency_code=lambda: call(spikegen.latency, torch.rand(2, 4), num_steps=5, normalize=True),
    count_loss=lambda: call(spike_losses.mse_count_loss(), torch.rand(3, 2, 4), integers(4, 2)),
)


def flow(*layers: nn.Module) -> Any:
    return normflows.NormalizingFlow(normflows.distributions.DiagGaussian(4), list(layers))


register(
    "normflows",
    planar=lambda: call(flow(normflows.flows.Planar((4,))).sample, 3),
    radial=lambda: call(flow(normflows.flows.Radial((4,))).sample, 3),
    coupling=lambda: call(
        flow(normflows.flows.AffineCouplingBlock(normflows.nets.MLP([2, 4, 4]))).forward_kld, rows()
    ),
    spline=lambda: call(
        flow(normflows.flows.CoupledRationalQuadraticSpline(4, 1, 4)).log_prob, rows()
    ),
    act_norm=lambda: call(normflows.flows.ActNorm(4), rows()),
    glow=lambda: call(normflows.flows.GlowBlock(4, 4), images(channels=4, side=4)),
    mixture=lambda: call(normflows.distributions.GaussianMixture(2, 4), 3),
)

register(
    "entmax",
    sparsemax=lambda: call(entmax.sparsemax, rows().requires_grad_()),
    partial_sort=lambda: call(entmax.entmax15, rows(), k=2),
    bisect=lambda: call(entmax.entmax_bisect, rows(), n_iter=3),
    loss=lambda: call(entmax.SparsemaxLoss(ignore_index=0), rows(), integers(4, 6)),
)

register(
    "torchcrf",
    likelihood=lambda: call(torchcrf.CRF(4), torch.randn(3, 2, 4), integers(4, 3, 2)),
    decode=lambda: call(torchcrf.CRF(4).decode, torch.randn(3, 2, 4)),
)


def series() -> Tensor:
    return torch.randn(2, 4, 3)


register(
    "torchcde",
    hermite=lambda: call(torchcde.hermite_cubic_coefficients_with_backward_differences, series()),
    natural=lambda: call(torchcde.natural_cubic_coeffs, series()),
    evaluate=lambda: call(torchcde.LinearInterpolation(series()).evaluate, 1.5),
    derivative=lambda: call(
        torchcde.CubicSpline(torchcde.natural_cubic_coeffs(series())).derivative, torch.rand(2)
    ),
)
