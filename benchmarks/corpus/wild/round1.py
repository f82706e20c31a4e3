"""The first blind round: vision models, image processing, metrics and quantizers."""

from functools import partial
from typing import Any

import kornia
import timm.loss
import timm.optim
import timm.utils
import torch
import torchmetrics
import vector_quantize_pytorch as quantizers
from pytorch_metric_learning import losses as metric_losses
from pytorch_metric_learning import miners
from timm import layers
from timm.data import Mixup
from timm.data.random_erasing import RandomErasing
from torch import Tensor, nn
from torchmetrics import functional as metrics
from torchvision import models, ops, tv_tensors
from torchvision.transforms import v2

from . import Builder, Call, call, images, integers, registrar

WORKLOADS: dict[str, Builder] = {}
register = registrar(WORKLOADS)


def optimize(net: nn.Module, optimizer: Any, x: Tensor) -> Tensor:
    loss = net(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def timm_optimizer(name: str) -> Call:
    net = nn.Linear(4, 4)
    return call(optimize, net, timm.optim.create_optimizer_v2(net, name, lr=0.1), torch.randn(2, 4))


def transformer(family: Any, **options: Any) -> Call:
    net = family(img_size=16, patch_size=4, embed_dim=16, depth=1, num_heads=2, **options)
    return call(net, images())


register(
    "timm",
    vit_patch_dropout=partial(transformer, timm.models.VisionTransformer, patch_drop_rate=0.25),
    eva_rotary=partial(transformer, timm.models.Eva, use_rot_pos_emb=True),
    convnext=lambda: call(timm.models.ConvNeXt(depths=(1,) * 4, dims=(8,) * 4), images(side=32)),
    drop_block=lambda: call(layers.DropBlock2d(0.1, 3), images()),
    blur_pool=lambda: call(layers.BlurPool2d(3), images()),
    resample_positions=lambda: call(layers.resample_abs_pos_embed, torch.randn(1, 17, 8), [6, 6]),
    mixup=lambda: call(Mixup(cutmix_alpha=1.0, num_classes=4), images(), integers(4, 2)),
    random_erasing=lambda: call(RandomErasing(1.0, mode="pixel", device="cpu"), images()),
    ema=lambda: call(timm.utils.ModelEmaV3(nn.Linear(4, 4)).update, nn.Linear(4, 4), step=3),
    asymmetric_loss=lambda: call(
        timm.loss.AsymmetricLossMultiLabel(), torch.randn(2, 4), integers(2, 2, 4)
    ),
    lamb=partial(timm_optimizer, "lamb"),
    adamp=partial(timm_optimizer, "adamp"),
)


def boxes(count: int = 6) -> Tensor:
    corner = torch.rand(count, 2) * 8
    return torch.cat([corner, corner + 2 + torch.rand(count, 2) * 5], 1)


def annotated() -> tuple[Any, Any]:
    marks = tv_tensors.BoundingBoxes(boxes(), format="XYXY", canvas_size=(16, 16))
    return tv_tensors.Image(images()[0]), marks


register(
    "torchvision",
    residual_block=lambda: call(models.resnet.BasicBlock(3, 3), images()),
    vit=lambda: call(models.VisionTransformer(16, 8, 1, 2, 8, 8), images()),
    swin=lambda: call(models.SwinTransformer([2, 2], 8, [2], [2], [4, 4]), images()),
    batched_nms=lambda: call(ops.batched_nms, boxes(), torch.rand(6), integers(2, 6), 0.5),
    roi_align=lambda: call(ops.roi_align, images(1), [boxes()], 2),
    generalized_iou_loss=lambda: call(ops.generalized_box_iou_loss, boxes(), boxes()),
    masks_to_boxes=lambda: call(ops.masks_to_boxes, images()[0] > 0.5),
    feature_pyramid=lambda: call(
        ops.FeaturePyramidNetwork([3, 3], 4), {"fine": images(), "coarse": images(side=8)}
    ),
    resize_normalize=lambda: call(
        v2.Compose([v2.Resize(8), v2.Normalize([0.5] * 3, [0.2] * 3)]), images()
    ),
    random_resized_crop=lambda: call(v2.RandomResizedCrop(8), images()),
    color_jitter=lambda: call(v2.ColorJitter(0.2, 0.2), images()),
    flip_boxes=lambda: call(v2.RandomHorizontalFlip(1.0), *annotated()),
    matcher=lambda: call(models.detection._utils.Matcher(0.7, 0.3, True), torch.rand(3, 6)),
)


register(
    "kornia",
    gaussian_blur=lambda: call(kornia.filters.gaussian_blur2d, images(), (3, 3), (1.0, 1.0)),
    canny=lambda: call(kornia.filters.canny, images(1)),
    rgb_to_hsv=lambda: call(kornia.color.rgb_to_hsv, images()),
    equalize=lambda: call(kornia.enhance.equalize, images(1, 1)),
    rotate=lambda: call(kornia.geometry.rotate, images(), torch.tensor([10.0, 20.0])),
    homography=lambda: call(
        kornia.geometry.find_homography_dlt, torch.rand(1, 6, 2), torch.rand(1, 6, 2)
    ),
    quaternion=lambda: call(kornia.geometry.rotation_matrix_to_quaternion, torch.eye(3)[None]),
    dilation=lambda: call(kornia.morphology.dilation, images(), torch.ones(3, 3)),
    dice_loss=lambda: call(kornia.losses.dice_loss, images(), integers(3, 2, 16, 16)),
    harris=lambda: call(kornia.feature.harris_response, images()),
    random_flip=lambda: call(kornia.augmentation.RandomHorizontalFlip(p=0.5), images()),
    random_brightness=lambda: call(kornia.augmentation.RandomBrightness((0.8, 1.2)), images()),
)


def classes() -> tuple[Tensor, Tensor]:
    return torch.randn(8, 3), integers(3, 8)


def binary() -> tuple[Tensor, Tensor]:
    return torch.rand(8), integers(2, 8)


def regression() -> tuple[Tensor, Tensor]:
    return torch.randn(8), torch.randn(8)


register(
    "torchmetrics",
    accuracy=lambda: call(torchmetrics.Accuracy("multiclass", num_classes=3), *classes()),
    mean_squared_error=lambda: call(torchmetrics.MeanSquaredError().update, *regression()),
    running_mean=lambda: call(torchmetrics.MeanMetric(), torch.randn(4)),
    auroc=lambda: call(metrics.auroc, *binary(), task="binary"),
    f1=lambda: call(metrics.f1_score, *binary(), task="binary", validate_args=False),
    pearson=lambda: call(metrics.pearson_corrcoef, *regression()),
    r2=lambda: call(metrics.r2_score, *regression()),
    ssim=lambda: call(metrics.image.structural_similarity_index_measure, images(), images()),
    signal_noise=lambda: call(metrics.audio.scale_invariant_signal_noise_ratio, *regression()),
    perplexity=lambda: call(metrics.text.perplexity, torch.randn(2, 4, 5), integers(5, 2, 4)),
    ndcg=lambda: call(metrics.retrieval.retrieval_normalized_dcg, *binary()),
    cosine=lambda: call(metrics.pairwise_cosine_similarity, torch.randn(4, 3)),
)


def quantize(name: str, **options: Any) -> Call:
    return call(getattr(quantizers, name)(**options), torch.randn(2, 6, 4))


register(
    "vector_quantize_pytorch",
    plain=partial(quantize, "VectorQuantize", dim=4, codebook_size=8),
    expiring=partial(quantize, "VectorQuantize", dim=4, codebook_size=8, threshold_ema_dead_code=2),
    residual=partial(
        quantize, "ResidualVQ", dim=4, codebook_size=8, num_quantizers=2, quantize_dropout=True
    ),
    finite_scalar=partial(quantize, "FSQ", levels=[3, 3, 3, 3]),
    lookup_free=partial(quantize, "LFQ", dim=4, codebook_size=16),
    sim=partial(quantize, "SimVQ", dim=4, codebook_size=8),
)


def embed(module: nn.Module) -> Call:
    return call(module, torch.randn(8, 4), torch.arange(8) % 3)


register(
    "pytorch_metric_learning",
    triplet=lambda: embed(metric_losses.TripletMarginLoss()),
    nt_xent=lambda: embed(metric_losses.NTXentLoss()),
    arc_face=lambda: embed(metric_losses.ArcFaceLoss(3, 4)),
    proxy_anchor=lambda: embed(metric_losses.ProxyAnchorLoss(3, 4)),
    normalized_softmax=lambda: embed(metric_losses.NormalizedSoftmaxLoss(3, 4)),
    multi_similarity_miner=lambda: embed(miners.MultiSimilarityMiner()),
    batch_hard_miner=lambda: embed(miners.BatchHardMiner()),
)
