"""Image classifiers, cut into stages that run on the whole image and stages that run on regions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
from detectron2.layers import FrozenBatchNorm2d
from torch import Tensor, nn

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.vit import PatchTokens
from wsod2_d2.modeling.weights import State, hub_file, load_whole, read_weights

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# For a model whose stored weights are about to be loaded.
UNSET = "unset"
DINOV2_SMALL = "vit_small_patch14_reg4_dinov2.lvd142m"


@dataclass
class Network:
    trunk: list[nn.Module]
    channels: int
    head: Callable[[], list[nn.Module]]  # built on request, since fc6 is 400 MB
    head_width: int
    pool_size: int | None = None  # the only size that the head takes, if it has one
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


def build_network(name: str, weights: str, stride: int) -> Network:
    """`weights` is "pretrained", "random", UNSET or a file."""
    family = name.split(".")[0]
    if "vit" in family:
        return _vit(name, weights, stride)
    strides = (8, 16) if family.startswith("vgg") else (16,)
    if stride not in strides:
        raise UserError(f"WSOD.NETWORK.STRIDE is {stride}, but {name} takes one of {strides}.")
    if name in ("vgg16.tv_in1k", "vgg-tiny"):
        return _vgg(name, weights, stride)
    if name == "alexnet":
        return _alexnet(weights)
    if family.startswith("resnet"):
        return _resnet(name, weights)
    raise UserError(
        f"WSOD.NETWORK.NAME is {name!r}. Choose vgg16.tv_in1k, alexnet, or one of timm's "
        "ResNets or vision transformers, such as resnet50.a1_in1k."
    )


def _create(
    make: Callable[[], nn.Module],
    weights: str,
    download: Callable[[], State],
    convert: Callable[[State], State] = dict,
) -> Any:
    if weights == "random":
        return make()
    with torch.device("meta"):
        model = make()
    if dict(model.named_buffers()).keys() <= model.state_dict().keys():
        model.to_empty(device="cpu")
    else:
        model = make()  # no file holds some of its buffers
    if weights != UNSET:
        state = download() if weights == "pretrained" else read_weights(weights)
        load_whole(model, convert(state), weights)
    return model


def _vgg(name: str, weights: str, stride: int) -> Network:
    model = _create(
        _tiny_vgg if name == "vgg-tiny" else torchvision.models.vgg16,
        weights,
        lambda: read_weights(hub_file(f"timm/{name}")),
        _from_timm_vgg,
    )
    stages: list[list[Any]] = [[]]
    for layer in list(model.features)[:-1]:
        if isinstance(layer, nn.MaxPool2d):
            stages.append([])
        stages[-1].append(layer)
    if stride == 8:
        del stages[4][0]
        for conv in stages[4][::2]:
            conv.dilation = conv.padding = (2, 2)
    return _with_fully_connected_head(model, stages, pool_size=7)


def _tiny_vgg() -> nn.Module:
    model = nn.Module()
    widths = [8, "M", 16, "M", 32, "M", 32, "M", 32, "M"]
    model.features = torchvision.models.vgg.make_layers(widths)
    model.classifier = nn.Sequential(nn.Linear(32 * 7 * 7, 128), nn.Linear(128, 128))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return model


def _from_timm_vgg(state: State) -> State:
    """timm keeps fc6 and fc7 as convolutions. torchvision's own files pass unchanged."""
    names = {"pre_logits.fc1": "0", "pre_logits.fc2": "3", "head.fc": "6"}
    converted = {}
    for key, value in state.items():
        layer, _, kind = key.rpartition(".")
        if layer in names:
            key, value = f"classifier.{names[layer]}.{kind}", value.flatten(int(value.dim() > 1))
        converted[key] = value
    return converted


def _alexnet(weights: str) -> Network:
    def download() -> State:
        try:
            return torchvision.models.AlexNet_Weights.IMAGENET1K_V1.get_state_dict()
        except OSError as error:
            raise UserError(
                f"Could not download torchvision's AlexNet ({error}). "
                "Give a copy's path as WSOD.NETWORK.WEIGHTS."
            ) from None

    model = _create(torchvision.models.alexnet, weights, download)
    layers = list(model.features)
    # Half a kernel of padding centres cell u on pixel 16u, as ZLDN's Eq. 9 takes it.
    layers[0].padding, layers[2].padding, layers[5].padding = (5, 5), 1, 1
    stages = [layers[a:b] for a, b in ((0, 2), (2, 5), (5, 8), (8, 10), (10, 12))]
    return _with_fully_connected_head(model, stages, pool_size=6)


class _FlattenChannelsLast(nn.Module):
    def forward(self, pooled: Tensor) -> Tensor:
        return pooled.permute(0, 2, 3, 1).flatten(1)


def _with_fully_connected_head(
    model: Any, stages: list[list[nn.Module]], pool_size: int
) -> Network:
    fc6, fc7 = [layer for layer in model.classifier if isinstance(layer, nn.Linear)][:2]
    channels = fc6.in_features // pool_size**2

    def head() -> list[nn.Module]:
        # Reordering fc6's columns once saves reordering every pooled region.
        columns = fc6.weight.detach().unflatten(1, (channels, -1)).transpose(1, 2)
        fc6.weight = nn.Parameter(columns.flatten(1))
        return [
            nn.Sequential(_FlattenChannelsLast(), fc6, nn.ReLU(inplace=True)),
            nn.Sequential(fc7, nn.ReLU(inplace=True)),
        ]

    trunk: list[nn.Module] = [nn.Sequential(*stage) for stage in stages]
    return Network(trunk, channels, head, fc7.out_features, pool_size)


def _from_timm(name: str, weights: str) -> Any:
    import timm  # slow to import, and VGG16 and the commands without a model do not need it

    try:
        description = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise UserError(f"WSOD.NETWORK.NAME is {name!r}, which timm does not know.") from None
    assert description is not None
    repository = description.hf_hub_id
    return _create(
        lambda: timm.create_model(name),
        weights,
        lambda: read_weights(hub_file(repository)),
    )


def _resnet(name: str, weights: str) -> Network:
    """Fast R-CNN's form: res5 runs on each region. Batch norm is frozen throughout."""
    from timm.models import ResNet

    model = _from_timm(name, weights)
    if not isinstance(model, ResNet):
        raise UserError(f"{name} is not a plain ResNet. Use one such as resnet50.a1_in1k.")
    model = FrozenBatchNorm2d.convert_frozen_batchnorm(model)
    stem = nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool)
    return Network(
        trunk=[stem, model.layer1, model.layer2, model.layer3],
        channels=model.feature_info[-2]["num_chs"],
        head=lambda: [nn.Sequential(model.layer4, model.global_pool)],
        head_width=model.num_features,
        mean=model.pretrained_cfg["mean"],
        std=model.pretrained_cfg["std"],
    )


def _vit(name: str, weights: str, stride: int) -> Network:
    from timm.layers import PatchEmbed
    from timm.models import VisionTransformer

    model = _from_timm(name, weights)
    plain = (
        type(model) is VisionTransformer
        and type(model.patch_embed) is PatchEmbed
        and model.pos_embed is not None
        and model.num_prefix_tokens
        and all(hasattr(block, "attn") for block in model.blocks)
        # `PatchTokens` has no such layer. A stored run is used as it was trained.
        and (weights == UNSET or isinstance(model.norm_pre, nn.Identity))
    )
    if not plain:
        raise UserError(f"{name} is not a plain vision transformer. Use one of DINOv2's.")
    if (patch := model.patch_embed.patch_size[0]) != stride:
        raise UserError(f"WSOD.NETWORK.STRIDE is {stride}, but {name} has patches of {patch}.")
    mean, std = (model.pretrained_cfg[key] for key in ("mean", "std"))
    return Network([PatchTokens(model)], model.embed_dim, list, 0, None, mean, std)
