"""`wsod2 proposals`: made or imported, scored, and written to a file."""

from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode

from wsod2_d2.commands.datasets import check_apart, read_dataset
from wsod2_d2.config.loading import changed
from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.catalog import source_path
from wsod2_d2.data.records import Record
from wsod2_d2.errors import UserError
from wsod2_d2.evaluation.localisation import proposal_recall
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.loading.precomputed import Precomputed, for_each_photo
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.models import new_model
from wsod2_d2.progress import progress
from wsod2_d2.proposals.files import read_proposals, write_proposals


def propose(
    cfg: CfgNode, name: str, source: Path | None, out: Path | None
) -> tuple[float, dict[str, dict[int, float]]]:
    """The mean number a photo, and their recall if there are true boxes.

    A proposal file already at `out` gains these photos, so one file can serve several splits.
    """
    if out:
        check_apart(out, [source_path(name)])
        if source and out.resolve() == source.resolve():
            raise UserError("--out would replace the file that --from reads. Choose another.")
    dataset = read_dataset(cfg, name, inherited=set())
    precomputed = Precomputed.from_config(cfg)
    if source:
        found = read_proposals(source, dataset.records)
    elif precomputed.proposer:
        found = for_each_photo(dataset.records, precomputed.proposals, "proposals")
    else:
        found = _from_features(cfg, dataset.records)
    if out:
        write_proposals(out, dataset.records, found)
    boxes = [entry["boxes"] for entry in found]
    truth = [dataset.truth[record["image_id"]] for record in dataset.records if dataset.truth]
    return float(np.mean([len(b) for b in boxes])), proposal_recall(boxes, truth) if truth else {}


@torch.no_grad()
def _from_features(cfg: CfgNode, records: list[Record]) -> list[Arrays]:
    model = new_model(changed(cfg, {"MODEL.DEVICE": available_device(cfg.MODEL.DEVICE)})).eval()
    mapper, found = build_mapper(cfg, [model], is_train=False), []
    for record in progress(records, "proposals", len(records)):
        sample = mapper(record)
        _, proposals = model.encode(sample)
        boxes = sample["view"].undo(proposals.proposal_boxes.tensor.numpy())
        found.append({"boxes": boxes, "scores": proposals.objectness_logits.numpy()})
    return found
