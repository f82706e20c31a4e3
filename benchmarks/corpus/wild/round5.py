"""The fifth blind round: reinforcement learning, wavelets, tabular and recurrent models."""

from functools import partial
from typing import Any

import denoising_diffusion_pytorch as diffusion
import numpy as np
import performer_pytorch
import ptwt
import pytorch_optimizer
import tab_transformer_pytorch as tabular
import torch
import torch_dct
from gymnasium import spaces
from ncps import torch as liquid
from ncps import wirings
from pytorch_tabnet import metrics as tabnet_metrics
from pytorch_tabnet import sparsemax, tab_network
from stable_baselines3 import dqn, sac, td3
from stable_baselines3.common import buffers, policies
from stable_baselines3.common import utils as rl_utils
from torch import Tensor, nn

from . import Builder, Call, call, images, integers, registrar

WORKLOADS: dict[str, Builder] = {}
register = registrar(WORKLOADS)


def rows() -> Tensor:
    return torch.randn(6, 4)


def box(size: int) -> Any:
    return spaces.Box(-1, 1, (size,))


def policy(family: Any, actions: Any, **options: Any) -> Any:
    return family(box(4), actions, lambda progress: 0.01, net_arch=[4], **options)


def actor_critic(actions: Any, **options: Any) -> Any:
    return policy(policies.ActorCriticPolicy, actions, **options)


def replay() -> Call:
    buffer = buffers.ReplayBuffer(8, box(4), box(2), device="cpu")
    state = np.ones((1, 4), np.float32)
    buffer.add(state, state, state[:, :2], np.ones(1), np.zeros(1), [{}])
    return call(buffer.sample, 2)


register(
    "stable_baselines3",
    discrete=lambda: call(actor_critic(spaces.Discrete(3)), rows()),
    continuous=lambda: call(actor_critic(box(2)).evaluate_actions, rows(), torch.rand(6, 2)),
    multi_discrete=lambda: call(actor_critic(spaces.MultiDiscrete([2, 3])), rows()),
    state_dependent=lambda: call(actor_critic(box(2), use_sde=True), rows()),
    predict=lambda: call(actor_critic(box(2)).predict, np.ones(4, np.float32)),
    q_network=lambda: call(policy(dqn.MlpPolicy, spaces.Discrete(3)), rows()),
    soft_actor=lambda: call(policy(sac.MlpPolicy, box(2)).actor.action_log_prob, rows()),
    twin_critic=lambda: call(policy(td3.MlpPolicy, box(2)).critic, rows(), torch.rand(6, 2)),
    polyak=lambda: call(rl_utils.polyak_update, [rows()], [rows()], 0.1),
    replay=replay,
)


def step(name: str) -> Call:
    net = nn.Linear(4, 4, bias=False)
    net(rows()).square().mean().backward()
    return call(getattr(pytorch_optimizer, name)(net.parameters(), lr=0.01).step)


def classify(name: str) -> Call:
    return call(getattr(pytorch_optimizer, name)(), torch.rand(6, 4), integers(2, 6, 4).float())


register(
    "pytorch_optimizer",
    adan=partial(step, "Adan"),
    ada_factor=partial(step, "AdaFactor"),
    adopt=partial(step, "ADOPT"),
    came=partial(step, "CAME"),
    lars=partial(step, "LARS"),
    prodigy=partial(step, "Prodigy"),
    ranger=partial(step, "Ranger"),
    sm3=partial(step, "SM3"),
    soap=partial(step, "SOAP"),
    stable_adamw=partial(step, "StableAdamW"),
    tiger=partial(step, "Tiger"),
    lion=partial(step, "Lion"),
    ada_shift=partial(step, "AdaShift"),
    pid=partial(step, "PID"),
    sign_sgd=partial(step, "SignSGD"),
    focal=partial(classify, "FocalLoss"),
    soft_f1=partial(classify, "SoftF1Loss"),
    tversky=partial(classify, "TverskyLoss"),
)


def signal() -> Tensor:
    return torch.randn(2, 32)


register(
    "ptwt",
    decompose=lambda: call(ptwt.wavedec, signal(), "db2", level=2),
    reconstruct=lambda: call(ptwt.waverec, ptwt.wavedec(signal(), "haar", level=2), "haar"),
    image=lambda: call(ptwt.wavedec2, images(), "haar", level=1),
    separable=lambda: call(ptwt.fswavedec2, images()[0], "haar", level=1),
    stationary=lambda: call(ptwt.swt, signal(), "haar", level=1),
    continuous=lambda: call(ptwt.cwt, signal(), np.arange(1, 3), "mexh"),
)

register(
    "torch_dct",
    forward=lambda: call(torch_dct.dct, signal(), norm="ortho"),
    inverse=lambda: call(torch_dct.idct, signal()),
    first_kind=lambda: call(torch_dct.dct1, signal()),
    image=lambda: call(torch_dct.dct_2d, images()),
    layer=lambda: call(torch_dct.LinearDCT(32, "dct"), signal()),
)


def sequence() -> Tensor:
    return torch.randn(2, 2, 4)


register(
    "ncps",
    closed_form=lambda: call(liquid.CfC(4, 4, backbone_units=4), sequence()),
    wired=lambda: call(liquid.CfC(4, wirings.AutoNCP(6, 1)), sequence()),
    mixed_memory=lambda: call(liquid.CfC(4, 4, mixed_memory=True, mode="pure"), sequence()),
    time_constant=lambda: call(liquid.LTC(4, 4, ode_unfolds=2), sequence()),
)


def tabnet(family: Any, *args: Any) -> Any:
    return family(4, *args, n_steps=1, n_shared=1, group_attention_matrix=torch.eye(4))


register(
    "pytorch_tabnet",
    forward=lambda: call(tabnet(tab_network.TabNet, 2), rows()),
    masks=lambda: call(tabnet(tab_network.TabNet, 2).forward_masks, rows()),
    pretraining=lambda: call(tabnet(tab_network.TabNetPretraining), rows()),
    ghost_norm=lambda: call(tab_network.GBN(4, 3), rows()),
    entmax=lambda: call(sparsemax.entmax15, rows().requires_grad_()),
    loss=lambda: call(tabnet_metrics.UnsupervisedLoss, rows(), rows(), torch.ones(6, 4)),
)


def table(family: Any) -> Call:
    net = family(categories=(3, 4), num_continuous=4, dim=8, depth=1, heads=2)
    return call(net, integers(3, 6, 2), rows())


register(
    "tab_transformer_pytorch",
    tab=partial(table, tabular.TabTransformer),
    feature_tokens=partial(table, tabular.FTTransformer),
)


class Denoiser(nn.Module):
    channels = out_dim = 3
    self_condition = False
    random_or_learned_sinusoidal_cond = False

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1)

    def forward(self, x: Tensor, time: Tensor, condition: Tensor | None = None) -> Tensor:
        return self.conv(x) + time.view(-1, 1, 1, 1)


def gaussian(**options: Any) -> Any:
    return diffusion.GaussianDiffusion(Denoiser(), image_size=8, timesteps=3, **options)


register(
    "denoising_diffusion_pytorch",
    unet=lambda: call(
        diffusion.Unet(8, dim_mults=(1,), attn_dim_head=4), images(side=8), integers(9, 2)
    ),
    loss=lambda: call(gaussian(), images(side=8)),
    immiscible=lambda: call(gaussian(immiscible=True), images(side=8)),
    sample=lambda: call(gaussian().sample, 1),
    implicit_sample=lambda: call(gaussian(sampling_timesteps=2).sample, 1),
    one_step=lambda: call(gaussian().p_sample, images(side=8), 1),
    noising=lambda: call(gaussian().q_sample, images(side=8), integers(3, 2)),
)


def performer(**options: Any) -> Call:
    net = performer_pytorch.PerformerLM(
        num_tokens=16, max_seq_len=8, dim=8, depth=1, heads=2, dim_head=4, **options
    )
    return call(net, integers(16, 2, 8))


register(
    "performer_pytorch",
    language_model=performer,
    fixed_features=partial(performer, auto_check_redraw=False),
    reversible=partial(performer, reversible=True, auto_check_redraw=False),
    causal=partial(performer, causal=True, generalized_attention=True, auto_check_redraw=False),
    attention=lambda: call(performer_pytorch.SelfAttention(4, heads=2, dim_head=2), sequence()),
    redraw=lambda: call(performer_pytorch.FastAttention(4).redraw_projection_matrix, "cpu"),
)
