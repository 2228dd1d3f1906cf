import numpy as np
import plain
import pytest
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from helpers import random_boxes, tiny
from torch.utils._python_dispatch import TorchDispatchMode

from wsod2_d2.data.scenes import draw_scene
from wsod2_d2.engine.solver import build_optimizer
from wsod2_d2.errors import UserError
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.models import new_model
from wsod2_d2.objectness.evidence import Evidence
from wsod2_d2.objectness.straddling import Straddling
from wsod2_d2.ops.boxes import View
from wsod2_d2.papers.losses import image_loss
from wsod2_d2.structures import Scored, Tags

SCENE = draw_scene(np.random.default_rng(1))[0]
HEIGHT, WIDTH = SCENE.shape[:2]
MAPS = Straddling.make_maps(SCENE)
PLAIN_VIEW = View((HEIGHT, WIDTH), (HEIGHT, WIDTH))


@pytest.fixture(autouse=True)
def storage():
    with EventStorage() as events:
        yield events


def heads_of(name, overrides=None):
    heads = new_model(tiny(name, overrides)).roi_heads
    heads.alpha = 0.6
    return heads


def random_outputs(heads, count, scale, dtype=torch.float64):
    return {
        name: (torch.randn(count, layer.out_features, dtype=dtype) * scale).requires_grad_()
        for name, layer in heads.predictors.items()
    }


def target_of(tags, view=PLAIN_VIEW):
    evidence = Evidence({"straddling": MAPS}, view)
    return Tags(view.size, evidence, gt_classes=torch.tensor(tags, dtype=torch.long))


def assert_same_losses_and_gradients(losses, expected, outputs):
    torch.testing.assert_close(losses, expected, rtol=1e-5, atol=1e-6)
    gradients = [
        torch.autograd.grad(sum(x.values()), [*outputs.values()]) for x in (losses, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("top_down", ["seed", "own"])
@pytest.mark.parametrize("scale, flipped", [(1, False), (2, True), (0.5, True)])
@pytest.mark.parametrize("tags", [[], [1], [0, 2]])
def test_wsod2_matches_the_equations(top_down, scale, flipped, tags):
    torch.manual_seed(len(tags))
    heads = heads_of("wsod2_voc", {"WSOD.REFINE.TOP_DOWN": top_down})
    view = View((HEIGHT, WIDTH), (int(HEIGHT * scale), int(WIDTH * scale)), flipped)
    boxes = random_boxes(np.random.default_rng(len(tags)), 50, view.size)
    outputs = random_outputs(heads, 50, 2)

    def evidence(box):
        x1, y1, x2, y2 = (v / scale for v in box)
        corners = (WIDTH - x2, y1, WIDTH - x1, y2) if flipped else (x1, y1, x2, y2)
        pixels = np.clip(corners, 0, (WIDTH, HEIGHT) * 2).round().astype(int)
        return plain.straddling(MAPS["labels"], [pixels])[0]

    options = {"seeds": "confident", "top_down": top_down, "alpha": 0.6, "evidence": evidence}
    expected = plain.wsod2_losses(outputs, boxes.tolist(), tags, **options)
    losses = heads.image_losses(outputs, torch.from_numpy(boxes), target_of(tags, view))
    assert_same_losses_and_gradients(losses, expected, outputs)
    assert (losses["loss_box"] > 0) == bool(tags)


@pytest.mark.parametrize("classes, tags", [(1, []), (1, [0]), (3, [0, 1])])
def test_oicr_matches_the_equations(classes, tags, storage):
    torch.manual_seed(0)
    heads = heads_of("oicr_voc", {"MODEL.ROI_HEADS.NUM_CLASSES": classes})
    boxes, outputs = random_boxes(np.random.default_rng(0), 50), random_outputs(heads, 50, 2)
    expected = plain.wsod2_losses(outputs, boxes.tolist(), tags, seeds="top", top_down="seed")
    losses = heads.image_losses(outputs, torch.from_numpy(boxes), target_of(tags))
    assert_same_losses_and_gradients(losses, expected, outputs)
    assert (storage.history("refine1/positive_weight_share").latest() > 0) == bool(tags)


def test_zldn_samples_and_weighs_as_the_paper_says():
    torch.manual_seed(0)
    heads, boxes = (
        heads_of("zldn_voc"),
        torch.from_numpy(random_boxes(np.random.default_rng(0), 400)),
    )
    mined, classes, weights = boxes[:2], [2, 0], [0.25, 0.75]
    target = Instances(
        (120, 160),
        gt_boxes=Boxes(mined),
        gt_classes=torch.tensor(classes),
        weights=torch.tensor(weights),
    )
    regions, targets = heads.sample(Instances((120, 160), proposal_boxes=Boxes(boxes)), target)
    assert (len(regions), int((targets.labels < 3).sum())) == (64, 16)
    outputs = random_outputs(heads, 64, 1)
    expected = {"loss_cls": 0, "loss_box": 0}
    for r, box in enumerate(regions.proposal_boxes.tensor.tolist()):
        overlaps = [plain.iou(box, other) for other in mined.tolist()]
        assert max(overlaps) >= 0.1
        m = np.argmax(overlaps)
        label, weight = (classes[m], weights[m]) if overlaps[m] >= 0.5 else (3, 1)
        expected["loss_cls"] -= weight * outputs["classify"][r].softmax(0)[label].log() / 64
        if label < 3:
            deltas = outputs["deltas"][r, 4 * label : 4 * label + 4]
            gap = plain.smooth_l1(deltas, plain.offsets(box, mined[m].tolist()))
            expected["loss_box"] += weight * gap / 64
    losses = heads.image_losses(outputs, regions.proposal_boxes.tensor, targets)
    assert_same_losses_and_gradients(losses, expected, outputs)


@pytest.mark.parametrize("top_down", ["seed", "own"])
@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("tags", [[], [0, 1]])
def test_losses_stay_finite_with_huge_logits(top_down, count, tags):
    torch.manual_seed(count)
    heads = heads_of("wsod2_voc", {"WSOD.REFINE.TOP_DOWN": top_down})
    boxes = random_boxes(np.random.default_rng(0), count)
    outputs = random_outputs(heads, count, 1, torch.float32)
    huge = {name: x.sign().detach().mul(10_000).requires_grad_() for name, x in outputs.items()}
    total = sum(heads.image_losses(huge, torch.from_numpy(boxes), target_of(tags)).values())
    assert total.isfinite()
    assert all(g.isfinite().all() for g in torch.autograd.grad(total, list(huge.values())))


@pytest.mark.parametrize("logits", [[10_000.0], [10_000.0, -10_000.0]])
def test_a_confident_mistake_keeps_its_gradient(logits):
    logits = torch.tensor([logits] * 2, requires_grad=True)
    image_loss(
        logits, torch.zeros_like(logits), torch.zeros(logits.shape[1], dtype=bool)
    ).backward()
    assert logits.grad[:, 0].sum() == pytest.approx(1, abs=1e-3)


def sample_of(count, tags):
    boxes = random_boxes(np.random.default_rng(0), count, (HEIGHT, WIDTH))
    target = target_of(tags)
    target.gt_boxes = Boxes(torch.tensor([[5.0, 5, 60, 70]] * len(tags)))
    return {
        "image": torch.from_numpy(SCENE).permute(2, 0, 1),
        "proposals": Instances(
            (HEIGHT, WIDTH), proposal_boxes=Boxes(boxes), objectness_logits=torch.ones(count)
        ),
        "instances": target,
        "view": PLAIN_VIEW,
        "height": HEIGHT,
        "width": WIDTH,
    }


@pytest.mark.parametrize("name", ["wsddn_voc", "oicr_voc", "wsod2_voc", "zldn_voc"])
@pytest.mark.parametrize("dtype", ["", "bfloat16", "float16"])
def test_every_layer_gets_a_finite_gradient_from_any_batch(name, dtype):
    amp = {"SOLVER.AMP.ENABLED": True, "SOLVER.AMP.DTYPE": dtype} if dtype else {}
    model = new_model(tiny(name, amp))
    model.roi_heads.alpha = 0.5
    for batch in ([(0, [])], [(0, [1])], [(1, [0, 2]), (3, []), (0, [1])]):
        model.zero_grad()
        total = sum(model.train()([sample_of(*x) for x in batch]).values())
        total.backward()
        assert total.isfinite()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
        found = model.eval()([sample_of(*x) for x in batch])
        assert [len(x["instances"]) > 0 for x in found] == [count > 0 for count, _ in batch]


@pytest.mark.parametrize("name, most", [("wsddn_voc", 0), ("wsod2_voc", 1), ("zldn_voc", 0)])
def test_heads_wait_for_the_device_once_an_image_at_most(name, most):
    """The meta device stands in for a GPU: it has no values, so any other read of one raises."""
    heads = heads_of(name).to("meta")
    samples, transfers = [sample_of(30, [0, 1]), sample_of(20, [])], []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            to_host = (kwargs or {}).get("device") == torch.device("cpu")
            if function is torch.ops.aten._to_copy.default and to_host and args[0].is_meta:
                transfers.append(args[0].shape)
                return torch.rand(args[0].shape)
            return function(*args, **(kwargs or {}))

    maps = {"features": [torch.empty(32, 14, 18, device="meta")] * 2}
    with Counting(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(heads), "_device_type", "cpu")
        heads(None, maps, [s["proposals"] for s in samples], [s["instances"] for s in samples])
    assert len(transfers) == most * len(samples)


def test_evidence_without_the_alpha_hook_is_an_error():
    with pytest.raises(UserError, match="AlphaDecayHook"):
        new_model(tiny("wsod2_voc"))([sample_of(3, [0])])


@pytest.mark.parametrize("limit, columns", [(5, 1), (3, 3), (100, 3)])
def test_selection_is_nms_within_each_class(limit, columns):
    rng = np.random.default_rng(limit)
    scores = (rng.random((200, 3)) * 1e-6).astype(np.float32)
    boxes = random_boxes(rng, 200 * columns).reshape(200, columns, 4)
    kept = [
        (scores[r, c], c, boxes[r, c % columns].tolist())
        for c in range(3)
        for r in plain.nms(boxes[:, c % columns].tolist(), scores[:, c], 0.3)
    ]
    found = Selection(limit=limit)(Scored(scores, boxes), (120, 160))
    columns = found.scores.tolist(), found.classes.tolist(), found.boxes.tolist()
    assert list(zip(*columns, strict=True)) == sorted(kept, reverse=True)[:limit]


def test_boxes_vote_by_their_scores():
    boxes = np.array([[0, 0, 10, 10], [2, 0, 12, 10], [50, 50, 60, 60]], np.float32)[:, None]
    scored = Scored(np.array([[0.9], [0.1], [0.5]], np.float32), boxes)
    selection = Selection(voting_iou=0.5, voting_power=0.5)
    np.testing.assert_allclose(selection.top_boxes(scored), [[0.5, 0, 10.5, 10]])
    expected = [[0.5, 0, 10.5, 10], [50, 50, 60, 60]]
    np.testing.assert_allclose(selection(scored, (99, 99)).boxes, expected)


def test_priors_scale_the_features_and_the_scores():
    priors = {"WSOD.REGIONS.FEATURE_PRIOR": 1.0, "WSOD.REGIONS.SCORE_PRIOR": 0.5}
    heads, proposals = (
        heads_of("oicr_voc", priors | {"MODEL.ROI_HEADS.NAME": "WSDDNROIHeads"}).eval(),
        sample_of(3, [])["proposals"],
    )
    proposals.objectness_logits = torch.tensor([8.0, 4, 2])
    prior, maps = torch.tensor([[1], [0.5], [0.25]]), [torch.rand(32, 14, 18)]
    with torch.no_grad():
        heads.predictors["classify"].bias.normal_()
        scaled = heads.regions(maps, [proposals])["classes"] * prior
        expected = plain.wsddn_scores(*(layer(scaled) for layer in heads.predictors.values()))
    np.testing.assert_allclose(heads.score(maps[0], proposals).scores, expected * prior**0.5, 1e-5)


@pytest.mark.parametrize("tags", [[], [0, 2]])
def test_the_published_wsddn_matches_its_equations(tags):
    torch.manual_seed(0)
    heads, sample = heads_of("wsddn_voc").eval(), sample_of(60, tags)
    proposals, features = sample["proposals"], torch.rand(32, 14, 18)
    proposals.objectness_logits = torch.rand(60) * 0.3
    boxes, regions = proposals.proposal_boxes.tensor, heads.regions
    gains = 1 + 10 * proposals.objectness_logits
    fc7 = regions.box_head(regions.pool(features, boxes) * gains[:, None, None, None])
    classify, detect = (layer(fc7) for layer in heads.predictors.values())
    scores = plain.wsddn_scores(classify, detect / 2)
    expected = {
        "loss_image": plain.image_loss(scores, tags),
        "loss_spatial": 1e-4 * plain.spatial_regulariser(fc7, boxes.tolist(), scores, tags),
    }
    losses = heads.losses([features], [proposals], [sample["instances"]])
    assert (losses["loss_spatial"] > 0) == bool(tags)
    for name, loss in losses.items():
        torch.testing.assert_close(loss, expected[name], rtol=1e-4, atol=0)
        fc6 = regions.box_head.stages[0][1].weight
        ours, theirs = (
            torch.autograd.grad(x, fc6, retain_graph=True)[0] for x in (loss, expected[name])
        )
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm()
    np.testing.assert_allclose(heads.score(features, proposals).scores, scores.detach(), 1e-4)


def test_branches_and_biases_learn_at_the_references_rates():
    cfg = tiny("wsod2_voc")
    model = new_model(cfg)
    groups = build_optimizer(cfg, model).param_groups
    rates = {p: (g["lr"], g["weight_decay"]) for g in groups for p in g["params"]}
    for name, layer in model.roi_heads.predictors.items():
        rate = 0.01 if name.startswith("refine") else 0.001
        assert (rates[layer.weight], rates[layer.bias]) == ((rate, 0.0005), (2 * rate, 0))


def test_token_regions_score_a_box_by_its_worst_side():
    torch.manual_seed(0)
    heads, stride = heads_of("wsddn_voc_cpu"), 16
    features = torch.randn(heads.regions.project.in_features, 7, 9)
    boxes = torch.tensor([[0, 0, 9, 7], [2.5, 1.2, 6, 4.9], [8.5, 3, 9, 3.25]])
    proposals = Instances((7 * stride, 9 * stride), proposal_boxes=Boxes(boxes * stride))
    (outputs,) = heads.predict([features], [proposals])
    projected = heads.regions.project(features.permute(1, 2, 0))
    for r, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        dx, dy = 0.2 * (x2 - x1) + 0.5, 0.2 * (y2 - y1) + 0.5
        strips = (
            [x1 - dx, y1, x1, y2],
            [x2, y1, x2 + dx, y2],
            [x1, y1 - dy, x2, y1],
            [x1, y2, x2, y2 + dy],
        )
        inside, *around = (plain.rectangle_mean(projected, x) for x in ([x1, y1, x2, y2], *strips))
        by_side = [heads.predictors["detect"](inside - (x + sum(around) / 4) / 2) for x in around]
        torch.testing.assert_close(outputs["detect"][r], torch.stack(by_side).amin(dim=0))
        torch.testing.assert_close(outputs["classify"][r], heads.predictors["classify"](inside))
