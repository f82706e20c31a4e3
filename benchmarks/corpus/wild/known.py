"""Calls into twelve libraries, on which the rules were developed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import einops
import gpytorch
import monai
import peft
import tensordict
import torch
import transformers
import x_transformers
from einops.layers.torch import EinMix
from monai.networks import nets
from sentence_transformers import SentenceTransformer
from sentence_transformers import util as sentence_util
from sentence_transformers.sentence_transformer import losses as sentence_losses
from sentence_transformers.sentence_transformer.modules import Dense, Pooling
from tensordict import nn as dict_nn
from torch import Tensor, distributions, nn, optim
from torch.nn.utils import parametrizations, prune, rnn
from torch_geometric import nn as gnn
from torch_geometric import transforms as graph_transforms
from torch_geometric import utils as graph_utils
from torch_geometric.data import Batch, Data

from . import Builder, Call, call, images, integers, registrar

WORKLOADS: dict[str, Builder] = {}
register = registrar(WORKLOADS)


# --- transformers ---


def language_model() -> Any:
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=0,
    )
    return transformers.LlamaForCausalLM(config).eval()


def tokens() -> Tensor:
    return 3 + integers(29, 2, 6)


def generate(**options: Any) -> Call:
    return call(language_model().generate, tokens(), max_new_tokens=2, **options)


def process_logits(name: str, *args: Any) -> Call:
    return call(getattr(transformers, name)(*args), tokens(), torch.randn(2, 32))


def ctc_model() -> Call:
    config = transformers.Wav2Vec2Config(
        vocab_size=32,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(4,),
        conv_stride=(5,),
        conv_kernel=(10,),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    return call(transformers.Wav2Vec2ForCTC(config).train(), torch.randn(2, 200), labels=tokens())


def bert_head(head: str, **labels: Tensor) -> Call:
    config = transformers.BertConfig(
        vocab_size=32,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    return call(getattr(transformers, f"BertFor{head}")(config).train(), tokens(), **labels)


def detection_loss() -> Call:
    config = transformers.YolosConfig(
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=[16, 16],
        patch_size=8,
        num_detection_tokens=4,
    )
    target = {"class_labels": integers(2, 2), "boxes": 0.2 + torch.rand(2, 4) / 4}
    return call(transformers.YolosForObjectDetection(config).train(), images(1), labels=[target])


register(
    "transformers",
    generate_greedy=generate,
    generate_sampled=partial(generate, do_sample=True, top_p=0.9, repetition_penalty=1.2),
    generate_beams=partial(generate, num_beams=2),
    causal_lm_loss=lambda: call(language_model().train(), tokens(), labels=tokens()),
    ctc_loss=ctc_model,
    detection_loss=detection_loss,
    classification_loss=lambda: bert_head("SequenceClassification", labels=integers(2, 2)),
    no_repeat_ngram=partial(process_logits, "NoRepeatNGramLogitsProcessor", 2),
    bad_words=partial(process_logits, "NoBadWordsLogitsProcessor", [[4], [5, 6]]),
    typical=partial(process_logits, "TypicalLogitsWarper", 0.5),
    eta=partial(process_logits, "EtaLogitsWarper", 0.1),
    length_penalty=partial(process_logits, "ExponentialDecayLengthPenalty", (1, 1.1), 2, 2),
    watermark=partial(process_logits, "WatermarkLogitsProcessor", 32, "cpu"),
    max_time=partial(process_logits, "MaxTimeCriteria", 3600.0),
)


# --- peft ---


def adapted(method: str, **options: Any) -> Any:
    config = getattr(peft, f"{method}Config")(target_modules=["0"], **options)
    return peft.get_peft_model(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2)), config)


def adapter_forward(method: str, **options: Any) -> Call:
    return call(adapted(method, **options).train(), torch.randn(4, 8))


def adapted_language_model(method: str, **options: Any) -> Call:
    config = getattr(peft, f"{method}Config")(task_type="CAUSAL_LM", **options)
    model = peft.get_peft_model(language_model(), config).train()
    return call(model, input_ids=tokens(), attention_mask=torch.ones(2, 6).long(), labels=tokens())


def without_adapter(model: Any, x: Tensor) -> Tensor:
    with model.disable_adapter():
        reference = model(x)
    return model(x) - reference


def merged_forward(model: Any, x: Tensor) -> Tensor:
    model.merge_adapter(safe_merge=True)
    return model(x)


register(
    "peft",
    lora_language_model=partial(adapted_language_model, "Lora", r=2),
    prefix_tuning=partial(adapted_language_model, "PrefixTuning", num_virtual_tokens=2),
    p_tuning_lstm=partial(
        adapted_language_model,
        "PromptEncoder",
        num_virtual_tokens=2,
        encoder_hidden_size=4,
        encoder_reparameterization_type="LSTM",
    ),
    adalora=partial(adapted_language_model, "AdaLora", init_r=4, target_r=2, total_step=10),
    dora=partial(adapter_forward, "Lora", r=2, use_dora=True),
    loha=partial(adapter_forward, "LoHa", r=2, module_dropout=0.1),
    oft=partial(adapter_forward, "OFT", oft_block_size=4),
    vera=partial(adapter_forward, "Vera", r=2),
    mixed_batch=lambda: call(
        adapted("Lora", r=2).eval(), torch.randn(2, 8), adapter_names=["default", "__base__"]
    ),
    disabled_adapter=lambda: call(without_adapter, adapted("Lora", r=2), torch.randn(4, 8)),
    merge=lambda: call(merged_forward, adapted("Lora", r=2), torch.randn(4, 8)),
)


# --- sentence_transformers ---


def sentences() -> dict[str, Tensor]:
    return {"token_embeddings": torch.randn(4, 5, 8), "attention_mask": torch.ones(4, 5).long()}


def sentence_loss(name: str, columns: int, **options: Any) -> Call:
    model = SentenceTransformer(modules=[Pooling(8), Dense(8, 8)], device="cpu")
    loss = getattr(sentence_losses, name)(model, **options)
    return call(loss, [sentences() for _ in range(columns)], torch.arange(4.0) % 2)


register(
    "sentence_transformers",
    multiple_negatives=partial(sentence_loss, "MultipleNegativesRankingLoss", 2),
    cached_multiple_negatives=partial(
        sentence_loss, "CachedMultipleNegativesRankingLoss", 2, mini_batch_size=2
    ),
    cosent=partial(sentence_loss, "CoSENTLoss", 2),
    online_contrastive=partial(sentence_loss, "OnlineContrastiveLoss", 2),
    batch_all_triplet=partial(sentence_loss, "BatchAllTripletLoss", 1),
    semi_hard_triplet=partial(sentence_loss, "BatchSemiHardTripletLoss", 1),
    semantic_search=lambda: call(
        sentence_util.semantic_search, torch.randn(2, 8), torch.randn(6, 8), top_k=2
    ),
    community_detection=lambda: call(sentence_util.community_detection, torch.rand(6, 8), 0.7, 2),
)


# --- x_transformers ---


def decoder(**options: Any) -> nn.Module:
    layers = x_transformers.Decoder(dim=16, depth=1, heads=2, **options)
    return x_transformers.TransformerWrapper(num_tokens=32, max_seq_len=16, attn_layers=layers)


register(
    "x_transformers",
    rotary_flash=lambda: call(
        decoder(rotary_pos_emb=True, attn_flash=True),
        integers(32, 2, 6),
        mask=torch.ones(2, 6).bool(),
    ),
    alibi=lambda: call(decoder(alibi_pos_bias=True), integers(32, 2, 6)),
    relative_bias_layer_dropout=lambda: call(
        decoder(rel_pos_bias=True, layer_dropout=0.1), integers(32, 2, 6)
    ),
    autoregressive_loss=lambda: call(
        x_transformers.AutoregressiveWrapper(decoder(), mask_prob=0.2), integers(32, 2, 8)
    ),
    generate=lambda: call(
        x_transformers.AutoregressiveWrapper(decoder()).generate, integers(32, 2, 4), 2, eos_token=1
    ),
)


# --- einops ---


def pack_and_unpack(token: Tensor, grid: Tensor) -> list[Tensor]:
    packed, shapes = einops.pack([token, grid], "b * c")
    return einops.unpack(packed.tanh(), shapes, "b * c")


register(
    "einops",
    rearrange=lambda: call(einops.rearrange, images(), "b c (h p) w -> b h w (p c)", p=2),
    pack=lambda: call(pack_and_unpack, torch.randn(2, 16), images()),
    parse_shape=lambda: call(einops.parse_shape, images(), "b _ h w"),
    ein_mix=lambda: call(EinMix("b c h w -> b d h w", "c d", c=3, d=4), images()),
)


# --- monai ---


def segmentation() -> tuple[Tensor, Tensor]:
    return torch.randn(2, 3, 16, 16), integers(3, 2, 1, 16, 16)


def masks() -> Tensor:
    return images(2, 2).round()


def random_transform(transform: Any, sample: Any) -> Call:
    return call(transform.set_random_state(0), sample)


register(
    "monai",
    dice_ce_loss=lambda: call(
        monai.losses.DiceCELoss(to_onehot_y=True, softmax=True), *segmentation()
    ),
    generalized_dice_loss=lambda: call(
        monai.losses.GeneralizedDiceLoss(to_onehot_y=True), *segmentation()
    ),
    focal_loss=lambda: call(
        monai.losses.FocalLoss(to_onehot_y=True, weight=[1.0, 2.0, 3.0]), *segmentation()
    ),
    hausdorff_loss=lambda: call(monai.losses.HausdorffDTLoss(), images(1, 2), images(1, 2).round()),
    ssim_loss=lambda: call(monai.losses.SSIMLoss(2), images(), images()),
    mutual_information_loss=lambda: call(
        monai.losses.GlobalMutualInformationLoss(), images(), images()
    ),
    local_correlation_loss=lambda: call(
        monai.losses.LocalNormalizedCrossCorrelationLoss(2), images(), images()
    ),
    unet=lambda: call(nets.UNet(2, 3, 2, (4, 8), (2,), num_res_units=1), images()),
    segresnet_vae=lambda: call(
        nets.SegResNetVAE((16, 16), spatial_dims=2, blocks_down=(1, 1), blocks_up=(1,)),
        images(channels=1),
    ),
    unetr=lambda: call(nets.UNETR(3, 2, 32, 4, 8, 8, 2, spatial_dims=2), images(1, 3, 32)),
    vqvae=lambda: call(
        nets.VQVAE(2, 3, 3, (4, 4), 1, (4, 4), [(2, 4, 1, 1)] * 2, [(2, 4, 1, 1, 0)] * 2), images()
    ),
    warp=lambda: call(monai.networks.blocks.Warp(), images(), images(channels=2)),
    sliding_window=lambda: call(
        monai.inferers.sliding_window_inference,
        images(1),
        (12, 12),
        2,
        nn.Conv2d(3, 2, 1),
        mode="gaussian",
    ),
    dice_metric=lambda: call(monai.metrics.DiceMetric(), masks(), masks()),
    surface_distance=lambda: call(monai.metrics.compute_average_surface_distance, masks(), masks()),
    normalize_intensity=lambda: call(
        monai.transforms.NormalizeIntensity(nonzero=True), images()[0]
    ),
    random_noise=lambda: random_transform(monai.transforms.RandGaussianNoise(1.0), images()[0]),
    random_flip=lambda: random_transform(
        monai.transforms.RandFlipd("image", 1.0), {"image": images()[0]}
    ),
    meta_tensor_input=lambda: call(
        nets.UNet(2, 3, 2, (4, 8), (2,)), monai.data.MetaTensor(images())
    ),
)


# --- torch_geometric ---


def edges() -> Tensor:
    return integers(8, 2, 20)


def graph() -> tuple[Tensor, Tensor]:
    return torch.randn(8, 4), edges()


def membership() -> Tensor:
    return torch.arange(8) // 4


def graph_data() -> Data:
    return Data(*graph())


register(
    "torch_geometric",
    gcn_conv=lambda: call(gnn.GCNConv(4, 4), *graph()),
    gat_conv=lambda: call(gnn.GATConv(4, 4, heads=2), *graph()),
    sage_conv=lambda: call(gnn.SAGEConv(4, 4), *graph()),
    lazy_sage_conv=lambda: call(gnn.SAGEConv(-1, 4), *graph()),
    cheb_conv=lambda: call(gnn.ChebConv(4, 4, 2), *graph()),
    rgcn_conv=lambda: call(gnn.RGCNConv(4, 4, 2), *graph(), integers(2, 20)),
    transformer_conv=lambda: call(gnn.TransformerConv(4, 4, heads=2), *graph()),
    hgt_conv=lambda: call(
        gnn.HGTConv(4, 4, (["a"], [("a", "to", "a")])),
        {"a": torch.randn(8, 4)},
        {("a", "to", "a"): edges()},
    ),
    gps_conv=lambda: call(gnn.GPSConv(4, gnn.GINConv(nn.Linear(4, 4))), *graph(), membership()),
    top_k_pooling=lambda: call(gnn.TopKPooling(4), *graph(), batch=membership()),
    edge_pooling=lambda: call(gnn.EdgePooling(4), *graph(), membership()),
    asa_pooling=lambda: call(gnn.ASAPooling(4), *graph()),
    global_mean_pool=lambda: call(gnn.global_mean_pool, torch.randn(8, 4), membership()),
    set2set=lambda: call(gnn.Set2Set(4, 2), torch.randn(8, 4), membership()),
    graph_norm=lambda: call(gnn.GraphNorm(4), torch.randn(8, 4), membership()),
    to_dense_adj=lambda: call(graph_utils.to_dense_adj, edges()),
    to_undirected=lambda: call(graph_utils.to_undirected, edges()),
    negative_sampling=lambda: call(graph_utils.negative_sampling, edges(), 8),
    k_hop_subgraph=lambda: call(graph_utils.k_hop_subgraph, 0, 2, edges(), relabel_nodes=True),
    dropout_edge=lambda: call(graph_utils.dropout_edge, edges()),
    collate=lambda: call(Batch.from_data_list, [graph_data(), graph_data()]),
    random_walk_encoding=lambda: call(graph_transforms.AddRandomWalkPE(3), graph_data()),
)


# --- gpytorch ---


class ExactRegression(gpytorch.models.ExactGP):
    def __init__(self) -> None:
        super().__init__(
            torch.rand(6, 2), torch.randn(6), gpytorch.likelihoods.GaussianLikelihood()
        )
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x: Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def marginal_likelihood(model: ExactRegression) -> Tensor:
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    return objective(model(*model.train_inputs), model.train_targets)


def posterior_mean(model: ExactRegression, x: Tensor) -> Tensor:
    return model(x).mean


def covariance(kernel: Any, x: Tensor) -> Tensor:
    return kernel(x).to_dense()


def positive_definite() -> Tensor:
    root = torch.randn(5, 5)
    return root @ root.T + torch.eye(5)


register(
    "gpytorch",
    marginal_likelihood=lambda: call(marginal_likelihood, ExactRegression()),
    posterior_mean=lambda: call(posterior_mean, ExactRegression().eval(), torch.rand(3, 2)),
    matern_kernel=lambda: call(covariance, gpytorch.kernels.MaternKernel(), torch.rand(5, 2)),
    periodic_kernel=lambda: call(
        gpytorch.kernels.PeriodicKernel().forward, torch.rand(5, 2), torch.rand(4, 2)
    ),
    solve=lambda: call(gpytorch.solve, positive_definite(), torch.randn(5, 1)),
    log_normal_cdf=lambda: call(gpytorch.functions.log_normal_cdf, torch.randn(8)),
)


# --- tensordict ---


def transitions() -> Any:
    fields = {"obs": torch.randn(4, 3), "next": {"reward": torch.randn(4, 1)}}
    return tensordict.TensorDict(fields, batch_size=[4])


def rewarded(data: Any) -> Any:
    return data[data["next", "reward"].squeeze(-1) > 0]


def stack_and_split(first: Any, second: Any) -> Any:
    return torch.stack([first, second]).reshape(-1).split(4)


def lazily_stacked(first: Any, second: Any) -> Tensor:
    return tensordict.lazy_stack([first, second])["obs"]


def with_parameters(parameters: Any, net: nn.Module, x: Tensor) -> Tensor:
    with parameters.to_module(net):
        return net(x)


def policy() -> Call:
    net = nn.Sequential(nn.Linear(3, 4), dict_nn.NormalParamExtractor())
    actor = dict_nn.ProbabilisticTensorDictSequential(
        dict_nn.TensorDictModule(net, ["obs"], ["loc", "scale"]),
        dict_nn.ProbabilisticTensorDictModule(
            ["loc", "scale"],
            ["action"],
            distribution_class=torch.distributions.Normal,
            return_log_prob=True,
        ),
    )
    return call(actor, transitions())


register(
    "tensordict",
    module=lambda: call(
        dict_nn.TensorDictModule(nn.Linear(3, 2), ["obs"], ["action"]), transitions()
    ),
    policy=policy,
    mask=lambda: call(rewarded, transitions()),
    stack_and_split=lambda: call(stack_and_split, transitions(), transitions()),
    lazy_stack=lambda: call(lazily_stacked, transitions(), transitions()),
    flatten_keys=lambda: call(transitions().flatten_keys),
    to_module=lambda: call(
        with_parameters, tensordict.from_module(nn.Linear(3, 2)), nn.Linear(3, 2), torch.randn(4, 3)
    ),
)


# --- torch.distributions ---


def sample_and_score(family: Callable[..., Any], *parameters: Any) -> tuple[Tensor, Tensor]:
    distribution = family(*parameters)
    sample = distribution.rsample() if distribution.has_rsample else distribution.sample()
    return sample, distribution.log_prob(sample)


def squashed_normal(mean: Tensor, scale: Tensor) -> Any:
    squash = distributions.TanhTransform(cache_size=1)
    return distributions.TransformedDistribution(distributions.Normal(mean, scale), squash)


def mixture(weights: Tensor, means: Tensor) -> Any:
    return distributions.MixtureSameFamily(
        distributions.Categorical(weights), distributions.Normal(means, 1.0)
    )


def divergence(mean: Tensor, scale: Tensor) -> Tensor:
    return distributions.kl_divergence(
        distributions.Normal(mean, scale), distributions.Normal(0.0, 1.0)
    )


def positive() -> Tensor:
    return torch.rand(2, 3) + 0.5


register(
    "torch.distributions",
    categorical=lambda: call(sample_and_score, distributions.Categorical, positive()),
    beta=lambda: call(sample_and_score, distributions.Beta, positive(), positive()),
    multivariate_normal=lambda: call(
        sample_and_score, distributions.MultivariateNormal, positive(), torch.eye(3)
    ),
    multinomial=lambda: call(sample_and_score, distributions.Multinomial, 5, positive()),
    von_mises=lambda: call(sample_and_score, distributions.VonMises, positive(), positive()),
    wishart=lambda: call(sample_and_score, distributions.Wishart, torch.tensor(5.0), torch.eye(3)),
    squashed_normal=lambda: call(sample_and_score, squashed_normal, positive(), positive()),
    mixture=lambda: call(sample_and_score, mixture, positive(), positive()),
    kl_divergence=lambda: call(divergence, positive(), positive()),
)


# --- torch.optim ---


def train_step(net: nn.Module, optimizer: Any, x: Tensor) -> list[Tensor]:
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
    return list(net.parameters())


def closure_step(net: nn.Module, optimizer: Any, x: Tensor) -> Tensor:
    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        return loss

    return optimizer.step(closure)


def training(name: str, step: Callable[..., Any] = train_step, **options: Any) -> Call:
    net = nn.Linear(4, 4, bias=False)
    return call(step, net, getattr(optim, name)(net.parameters(), **options), torch.randn(2, 4))


def schedule_step(scheduler: Any, *metric: Tensor) -> list[float]:
    scheduler.step(*metric)
    return scheduler.get_last_lr()


def schedule(name: str, *metric: Tensor, **options: Any) -> Call:
    optimizer = optim.SGD(nn.Linear(4, 4).parameters(), lr=0.1, momentum=0.9)
    optimizer.step()
    return call(schedule_step, getattr(optim.lr_scheduler, name)(optimizer, **options), *metric)


def average_parameters(average: Any, net: nn.Module) -> list[Tensor]:
    average.update_parameters(net)
    return list(average.parameters())


register(
    "torch.optim",
    sgd=partial(training, "SGD", momentum=0.9),
    adamw=partial(training, "AdamW"),
    adafactor=partial(training, "Adafactor"),
    muon=partial(training, "Muon"),
    lbfgs=partial(training, "LBFGS", closure_step, max_iter=2),
    one_cycle=partial(schedule, "OneCycleLR", max_lr=0.1, total_steps=10),
    plateau=lambda: schedule("ReduceLROnPlateau", torch.tensor(0.5)),
    averaged_model=lambda: call(
        average_parameters, optim.swa_utils.AveragedModel(nn.Linear(4, 4)), nn.Linear(4, 4)
    ),
)


# --- torch.nn.utils ---


def forward(net: nn.Module, x: Tensor) -> Tensor:
    return net(x).tanh()


def reparametrized(wrap: Callable[..., nn.Module], *args: Any) -> Call:
    return call(forward, wrap(nn.Linear(4, 4), *args), torch.randn(2, 4))


def clip_gradients(net: nn.Module) -> Tensor:
    return nn.utils.clip_grad_norm_(net.parameters(), 0.1, error_if_nonfinite=True)


def with_gradients() -> nn.Module:
    net = nn.Linear(4, 4)
    net(torch.randn(2, 4)).sum().backward()
    return net


def pack_and_pad(sequences: list[Tensor], lengths: Tensor) -> Tensor:
    padded = rnn.pad_sequence(sequences)
    packed = rnn.pack_padded_sequence(padded, lengths, enforce_sorted=False)
    return rnn.pad_packed_sequence(packed)[0]


def halve_parameters(net: nn.Module) -> Tensor:
    vector = nn.utils.parameters_to_vector(net.parameters())
    nn.utils.vector_to_parameters(vector / 2, net.parameters())
    return vector


def prune_weights(net: nn.Module) -> Tensor:
    prune.l1_unstructured(net, "weight", 0.5)
    return net.weight


register(
    "torch.nn.utils",
    weight_norm=partial(reparametrized, parametrizations.weight_norm),
    orthogonal=partial(reparametrized, parametrizations.orthogonal),
    hooked_spectral_norm=partial(reparametrized, nn.utils.spectral_norm),
    pruned_forward=partial(reparametrized, prune.random_unstructured, "weight", 0.5),
    prune=lambda: call(prune_weights, nn.Linear(4, 4)),
    clip_grad_norm=lambda: call(clip_gradients, with_gradients()),
    pack_and_pad=lambda: call(
        pack_and_pad, [torch.randn(2, 4), torch.randn(3, 4)], torch.tensor([2, 3])
    ),
    parameter_vector=lambda: call(halve_parameters, nn.Linear(4, 4)),
)
