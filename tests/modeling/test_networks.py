import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import CONFIGS, tiny
from safetensors.torch import save_file
from torch.nn import functional

from wsod2_d2.config.loading import load_config
from wsod2_d2.data.scenes import draw_scene
from wsod2_d2.errors import UserError
from wsod2_d2.modeling import int8
from wsod2_d2.modeling.low_rank import factor_linear_layers
from wsod2_d2.modeling.networks import UNSET, _tiny_vgg, build_network
from wsod2_d2.modeling.onnx_graphs import in_onnx_runtime
from wsod2_d2.models import new_model

PHOTO = torch.from_numpy(draw_scene(np.random.default_rng(0))[0]).permute(2, 0, 1)[None].float()
PHOTO = functional.interpolate(PHOTO, (224, 224))


def model_from(path, name, stride=16, **overrides):
    network = {"WSOD.NETWORK.NAME": name, "WSOD.NETWORK.WEIGHTS": str(path)}
    return new_model(
        tiny("wsod2_voc", network | {"WSOD.NETWORK.STRIDE": stride} | overrides)
    ).eval()


@pytest.mark.parametrize("name", ["vgg16.tv_in1k", "resnet18.a1_in1k", "resnet50.a1_in1k"])
@torch.no_grad()
def test_both_halves_give_timms_features(name, tmp_path):
    torch.manual_seed(0)
    reference, path = timm.create_model(name).eval(), tmp_path / "weights.safetensors"
    save_file(reference.state_dict(), path)
    mean, std = (torch.tensor(reference.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    maps = reference.forward_features((PHOTO / 255 - mean) / std)
    expected = reference.forward_head(maps, pre_logits=True)

    model = model_from(path, name)
    features = model.backbone(PHOTO)["features"]
    assert features.shape[2:] == (14, 14)
    pooled = functional.max_pool2d(features, 2) if "vgg" in name else features
    tolerance = 1e-4 * expected.abs().max()
    torch.testing.assert_close(
        model.roi_heads.regions.box_head(pooled), expected, atol=tolerance, rtol=0
    )
    if "vgg" in name:
        dilated = model_from(path, name, stride=8)
        assert dilated.backbone(PHOTO)["features"].shape[2:] == (28, 28)
        convolutions = [m for m in dilated.backbone.modules() if isinstance(m, torch.nn.Conv2d)]
        assert [c.dilation[0] for c in convolutions] == [1] * 10 + [2] * 3
        assert [c.weight.requires_grad for c in convolutions] == [False] * 4 + [True] * 9
    path.unlink()


@torch.no_grad()
def test_alexnet_loads_from_a_torchvision_file(tmp_path):
    reference, path = torchvision.models.alexnet().eval(), tmp_path / "alexnet.pth"
    torch.save(reference.state_dict(), path)
    model = model_from(path, "alexnet", **{"MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 6})
    assert model.backbone(PHOTO)["features"].shape == (1, 256, 14, 14)
    assert torch.equal(model.backbone.stages[4][0].weight, reference.features[10].weight)
    pooled = torch.rand(2, 256, 6, 6)
    expected = reference.classifier[:6](pooled.flatten(1))
    torch.testing.assert_close(model.roi_heads.regions.box_head(pooled), expected)
    path.unlink()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda state: state.pop("classifier.0.bias"), "1 missing, such as classifier.0.bias"),
        (lambda state: state.update(extra=torch.ones(1)), "1 unexpected"),
        (lambda state: state.update({"features.0.bias": torch.ones(1)}), "1 misshapen"),
    ],
)
def test_weights_load_whole_or_not_at_all(change, message, tmp_path):
    state = _tiny_vgg().state_dict()
    change(state)
    torch.save(state, tmp_path / "weights.pth")
    with pytest.raises(UserError, match=message):
        model_from(tmp_path / "weights.pth", "vgg-tiny")


def test_a_weights_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"model": Payload()}, tmp_path / "weights.pth")
    with pytest.raises(UserError, match="plain tensors"):
        model_from(tmp_path / "weights.pth", "vgg-tiny")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name, stride",
    [
        ("vit_xsmall_patch16_clip_224", 16),
        ("vit_tiny_r_s16_p8_224", 8),
        ("vit_pwee_patch16_reg1_gap_256", 16),
        ("resnetv2_18", 16),
    ],
)
def test_networks_that_we_would_compute_wrongly_are_refused(name, stride):
    with pytest.raises(UserError, match="not a plain"):
        build_network(name, "random", stride)


def test_buffers_that_no_file_holds_are_made():
    ours, theirs = build_network("resnetblur18", UNSET, 16), timm.create_model("resnetblur18")
    assert torch.equal(ours.trunk[0][3][1].filt, theirs.maxpool[1].filt)


@torch.no_grad()
def test_factored_layers_are_the_truncated_svd():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(40, 30), torch.randn(5, 40)
    u, values, v = torch.linalg.svd(layer.weight, full_matrices=False)
    values[6:] *= 0.1
    layer.weight.copy_(u * values @ v)
    head = torch.nn.Sequential(layer)
    factor_linear_layers(head, [6], by_svd=True)
    truncated = u[:, :6] * values[:6] @ v[:6]
    torch.testing.assert_close(head(x), x @ truncated.T + layer.bias, atol=1e-4, rtol=0)
    with pytest.raises(UserError, match="full ranks are"):
        factor_linear_layers(torch.nn.Sequential(layer), [31], by_svd=True)


@torch.no_grad()
def test_the_int8_blocks_stay_near_the_exact_ones(monkeypatch):
    monkeypatch.setattr(int8, "_FIRST_GROUPED", 0)
    monkeypatch.setattr(int8, "_LAST_GROUPED", 0)
    cfg = load_config(CONFIGS / "fast.yaml", ["MODEL.DEVICE", "cpu", "SOLVER.AMP.ENABLED", False])
    backbone = new_model(cfg).backbone
    quick = in_onnx_runtime(int8.in_int8(backbone))
    for image in (PHOTO, PHOTO[:, :, :42]):
        assert 0.93 < torch.cosine_similarity(quick(image), backbone(image)["features"]).mean() < 1


def test_attending_to_groups_of_equal_tokens_is_attending_to_all():
    torch.manual_seed(0)
    tokens, queries = torch.randn(4, 8)[[0, 1, 2, 3, 1, 1, 3]], torch.randn(7, 8)
    groups = int8._Groups.of(tokens, torch.arange(4))
    means = groups.means @ tokens
    plain = [
        (q @ k.T).softmax(1) @ k
        for q, k in zip(queries.chunk(2, 1), tokens.chunk(2, 1), strict=True)
    ]
    found = int8._attention(queries, means, means, 2, groups.log_sizes)
    torch.testing.assert_close(found, torch.cat(plain, dim=1))
