"""The fourth blind round: probabilistic models, attribution, tensor algebra and training aids."""

from functools import partial
from typing import Any

import geotorch
import lion_pytorch
import local_attention
import pyro
import pytorch_msssim
import schedulefree
import tensorly
import torch
import torchsde
from captum import attr
from ema_pytorch import EMA
from hyper_connections import HyperConnections
from pyro import distributions
from pyro.distributions import transforms
from pyro.ops import stats
from rotary_embedding_torch import RotaryEmbedding
from tensorly import decomposition, tenalg
from tensorly.tenalg import proximal
from torch import Tensor, nn

from . import Builder, Call, call, images, integers, registrar

WORKLOADS: dict[str, Builder] = {}
register = registrar(WORKLOADS)

tensorly.set_backend("pytorch")


def rows() -> Tensor:
    return torch.randn(6, 4)


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))


def attribute(name: str, **options: Any) -> Call:
    return call(getattr(attr, name)(perceptron()).attribute, rows(), target=0, **options)


register(
    "captum",
    saliency=partial(attribute, "Saliency"),
    input_times_gradient=partial(attribute, "InputXGradient"),
    integrated_gradients=partial(attribute, "IntegratedGradients", n_steps=3),
    deep_lift=partial(attribute, "DeepLift"),
    guided_backprop=partial(attribute, "GuidedBackprop"),
    ablation=partial(attribute, "FeatureAblation"),
    occlusion=partial(attribute, "Occlusion", sliding_window_shapes=(3,)),
)


def score(family: Any, value: Tensor, *args: Any, **options: Any) -> Tensor:
    return family(*args, **options).log_prob(value)


def regression(x: Tensor, y: Tensor) -> Tensor:
    slope = pyro.sample("slope", distributions.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        return pyro.sample("y", distributions.Normal(slope * x, 1.0), obs=y)


def log_joint(x: Tensor, y: Tensor) -> Tensor:
    return pyro.poutine.trace(regression).get_trace(x, y).log_prob_sum()


def positive() -> Tensor:
    return torch.rand(4) + 0.5


register(
    "pyro",
    model=lambda: call(regression, torch.randn(4), torch.randn(4)),
    log_joint=lambda: call(log_joint, torch.randn(4), torch.randn(4)),
    beta_binomial=lambda: call(
        score, distributions.BetaBinomial, torch.ones(4), positive(), positive(), 3
    ),
    zero_inflated=lambda: call(
        score, distributions.ZeroInflatedPoisson, torch.ones(4), positive(), gate=torch.rand(4)
    ),
    student=lambda: call(
        score, distributions.MultivariateStudentT, rows(), 3.0, positive(), torch.eye(4)
    ),
    planar=lambda: call(transforms.Planar(4), rows()),
    spline=lambda: call(transforms.Spline(4), rows()),
    autoregressive=lambda: call(transforms.affine_autoregressive(4), rows()),
    quantile=lambda: call(stats.quantile, rows(), [0.1, 0.9]),
    autocorrelation=lambda: call(stats.autocorrelation, rows()),
    ranked_score=lambda: call(stats.crps_empirical, rows(), torch.randn(4)),
)


def cube() -> Tensor:
    return torch.rand(3, 4, 4)


register(
    "tensorly",
    unfold=lambda: call(tensorly.unfold, cube(), 1),
    mode_product=lambda: call(tenalg.mode_dot, cube(), rows(), 1),
    khatri_rao=lambda: call(tenalg.khatri_rao, [rows(), rows()]),
    kronecker=lambda: call(tenalg.kronecker, [rows(), rows()]),
    from_factors=lambda: call(tensorly.cp_to_tensor, (torch.ones(4), [rows(), rows(), rows()])),
    parafac=lambda: call(decomposition.parafac, cube(), 2, n_iter_max=2),
    tensor_train=lambda: call(decomposition.tensor_train, cube(), [1, 2, 2, 1]),
    soft_threshold=lambda: call(proximal.soft_thresholding, rows(), 0.1),
)


def constrained(name: str, *args: Any) -> Call:
    layer = nn.Linear(4, 4)
    getattr(geotorch, name)(layer, "weight", *args)
    return call(nn.Sequential(layer, nn.Tanh()), rows())


register(
    "geotorch",
    orthogonal=partial(constrained, "orthogonal"),
    sphere=partial(constrained, "sphere"),
    symmetric=partial(constrained, "symmetric"),
    low_rank=partial(constrained, "low_rank", 2),
    positive_definite=partial(constrained, "positive_definite"),
)


class Diffusion(nn.Module):
    noise_type = "diagonal"

    def __init__(self, sde_type: str) -> None:
        super().__init__()
        self.sde_type = sde_type
        self.drift = nn.Linear(4, 4)

    def f(self, time: Tensor, state: Tensor) -> Tensor:
        return self.drift(state)

    def g(self, time: Tensor, state: Tensor) -> Tensor:
        return state.sigmoid()


def integrate(sde_type: str, method: str) -> Call:
    times = torch.tensor([0.0, 0.1])
    return call(torchsde.sdeint, Diffusion(sde_type), rows(), times, method=method, dt=0.05)


register(
    "torchsde",
    euler=partial(integrate, "ito", "euler"),
    heun=partial(integrate, "stratonovich", "heun"),
    brownian=lambda: call(torchsde.BrownianInterval(0.0, 1.0, size=(2, 4)), 0.1, 0.4),
)


def with_gradients() -> nn.Module:
    net = nn.Linear(4, 4)
    net(rows()).square().mean().backward()
    return net


def free_step(name: str, **options: Any) -> Call:
    optimizer = getattr(schedulefree, name)(with_gradients().parameters(), lr=0.1, **options)
    optimizer.train()
    return call(optimizer.step)


def evaluate(net: nn.Module, optimizer: Any, x: Tensor) -> Tensor:
    optimizer.eval()
    return net(x)


def evaluation() -> Call:
    net = with_gradients()
    optimizer = schedulefree.AdamWScheduleFree(net.parameters())
    optimizer.train()
    optimizer.step()
    return call(evaluate, net, optimizer, rows())


register(
    "schedulefree",
    adamw=partial(free_step, "AdamWScheduleFree"),
    adamw_loop=partial(free_step, "AdamWScheduleFree", foreach=False),
    sgd=partial(free_step, "SGDScheduleFree"),
    radam=partial(free_step, "RAdamScheduleFree"),
    evaluation=evaluation,
)


def train(net: nn.Module, optimizer: Any, x: Tensor) -> Tensor:
    loss = net(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def lion_training() -> Call:
    net = perceptron()
    return call(train, net, lion_pytorch.Lion(net.parameters()), rows())


register(
    "lion_pytorch",
    step=lambda: call(lion_pytorch.Lion(with_gradients().parameters()).step),
    training=lion_training,
)


def warmed_average() -> Any:
    average = EMA(perceptron(), update_after_step=0, update_every=1)
    average.update()
    average.update()
    return average


register(
    "ema_pytorch",
    first_update=lambda: call(EMA(perceptron()).update),
    later_update=lambda: call(warmed_average().update),
    forward=lambda: call(EMA(perceptron()), rows()),
    copy=lambda: call(EMA(perceptron()).copy_params_from_model_to_ema),
)


def heads() -> Tensor:
    return torch.randn(1, 2, 8, 8)


register(
    "rotary_embedding_torch",
    rotate=lambda: call(RotaryEmbedding(4).rotate_queries_or_keys, heads()),
    learned=lambda: call(RotaryEmbedding(4, learned_freq=True).rotate_queries_or_keys, heads()),
    extrapolating=lambda: call(
        RotaryEmbedding(4, use_xpos=True).rotate_queries_and_keys, heads(), heads()
    ),
    cached_keys=lambda: call(
        RotaryEmbedding(4).rotate_queries_with_cached_keys, heads()[:, :, :1], heads()
    ),
    axial=lambda: call(RotaryEmbedding(4, freqs_for="pixel").get_axial_freqs, 3, 3),
)


def local_model() -> Any:
    return local_attention.LocalTransformer(
        num_tokens=16, max_seq_len=8, dim=8, depth=1, local_attn_window_size=4, dim_head=4, heads=2
    )


register(
    "local_attention",
    causal=lambda: call(local_attention.LocalAttention(4, causal=True), heads(), heads(), heads()),
    padded=lambda: call(
        local_attention.LocalAttention(3, dim=8, autopad=True), heads(), heads(), heads()
    ),
    multi_head=lambda: call(
        local_attention.LocalMHA(dim=8, window_size=4, dim_head=4, heads=2), heads()[0]
    ),
    loss=lambda: call(local_model(), integers(16, 2, 9), return_loss=True),
    generate=lambda: call(local_model().generate, integers(16, 1, 4), 2),
)

register(
    "hyper_connections",
    branch=lambda: call(HyperConnections(2, dim=8, branch=nn.Linear(8, 8)), heads()[0]),
    fractions=lambda: call(
        HyperConnections(2, dim=8, num_fracs=2, branch=nn.Linear(8, 8)), heads()[0]
    ),
)

register(
    "pytorch_msssim",
    function=lambda: call(pytorch_msssim.ssim, images(), images(), data_range=1),
    module=lambda: call(pytorch_msssim.SSIM(1, nonnegative_ssim=True), images(), images()),
    small=lambda: call(pytorch_msssim.ssim, images(side=8), images(side=8)),
    multi_scale=lambda: call(
        pytorch_msssim.ms_ssim, images(side=48), images(side=48), data_range=1, win_size=3
    ),
)
