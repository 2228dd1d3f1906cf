from unittest import mock

import numpy as np
import pytest
import torch
from helpers import tiny

from wsod2_d2 import WeakDatasetMapper
from wsod2_d2.data.images import Photo
from wsod2_d2.data.scenes import draw_scene
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.modeling.meta_arch import detect, score_views
from wsod2_d2.models import new_model

SCENE = draw_scene(np.random.default_rng(3))[0]
HEADS = ["wsddn_voc", "oicr_voc", "wsod2_voc", "zldn_voc"]


def views(sizes, flip):
    return {"TEST.AUG.ENABLED": True, "TEST.AUG.MIN_SIZES": sizes, "TEST.AUG.FLIP": flip}


def sample(name, overrides, image=SCENE, **options):
    return WeakDatasetMapper(tiny(name, overrides), False, **options).all_views(Photo(image))


def model_of(name, seed=0):
    torch.manual_seed(seed)
    model = new_model(tiny(name)).eval().requires_grad_(False)
    for layer in model.roi_heads.predictors.values():
        layer.weight.normal_(std=0.05)
    return model


@pytest.mark.parametrize("name", HEADS)
def test_one_scale_without_flip_is_plain_testing(name):
    model = model_of(name)
    (first,) = model([sample(name, views((64,), False))])
    (second,) = model([sample(name, {"TEST.AUG.ENABLED": False})])
    assert torch.equal(first["instances"].scores, second["instances"].scores)
    assert torch.equal(first["instances"].pred_boxes.tensor, second["instances"].pred_boxes.tensor)


@pytest.mark.parametrize("name", HEADS)
def test_a_flipped_photo_with_flipped_proposals_gives_flipped_boxes(name):
    def mirror(boxes):
        return np.array([SCENE.shape[1], 0] * 2) + boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1]

    proposals = Precomputed.from_config(tiny(name)).proposals(Photo(SCENE))
    mirrored = Precomputed(lambda _: proposals | {"boxes": mirror(proposals["boxes"])})
    mirrored.proposer.settings = ""
    model, both = model_of(name), views((112, 224), True)
    first = model([sample(name, both)])[0]["instances"]
    second = model([sample(name, both, SCENE[:, ::-1], precomputed=mirrored)])[0]["instances"]
    np.testing.assert_allclose(first.scores, second.scores, rtol=1e-4)
    expected = mirror(first.pred_boxes.tensor.numpy())
    np.testing.assert_allclose(second.pred_boxes.tensor, expected, atol=1e-3)


def test_models_and_scales_are_averaged_for_each_proposal():
    models = [model_of("zldn_voc", seed) for seed in (0, 1)]
    alone = [
        score_views([model], sample("zldn_voc", views((size,), False)))[0]
        for model in models
        for size in (64, 96)
    ]
    scores, boxes = (np.mean(parts, axis=0) for parts in zip(*alone, strict=True))
    found = detect(models, sample("zldn_voc", views((64, 96), False)))
    best = np.unravel_index(scores.argmax(), scores.shape)
    assert found.scores[0] == pytest.approx(scores[best])
    np.testing.assert_allclose(found.boxes[0], boxes[best], atol=1e-3)
    last_alone = detect(models[1:], sample("zldn_voc", views((64, 96), False)))
    assert np.array_equal(found.top_boxes, last_alone.top_boxes)


def test_models_and_scales_share_one_decoding_and_one_set_of_proposals(scenes):
    proposer = mock.Mock(wraps=Precomputed.from_config(tiny("zldn_voc")).proposer)
    path, models = scenes / "JPEGImages" / "val_0000.jpg", [model_of("zldn_voc")] * 3
    with mock.patch.object(Photo, "_decode", autospec=True, side_effect=Photo._decode) as decode:
        detect(
            models,
            sample("zldn_voc", views((64, 96), True), path, precomputed=Precomputed(proposer)),
        )
    assert (decode.call_count, proposer.call_count) == (1, 1)
