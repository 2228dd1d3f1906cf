"""`wsod2 export`: a fast run's detector as one ONNX file."""

import json
import logging
from pathlib import Path

import torch

from wsod2_d2.data.files import replacing
from wsod2_d2.detector import Detector
from wsod2_d2.errors import UserError
from wsod2_d2.fast.detector_head import LightROIHeads
from wsod2_d2.fast.whole_graph import WholeGraph
from wsod2_d2.modeling.onnx_graphs import to_onnx

logger = logging.getLogger(__name__)


def export_detector(run: Path, out: Path) -> None:
    import onnx

    if out.suffix != ".onnx":
        raise UserError(f"--out must end in .onnx, and {out} does not.")
    detector = Detector.load(run, {"MODEL.DEVICE": "cpu", "SOLVER.AMP.ENABLED": False})
    cfg, model = detector.cfg, detector.models[0]
    if not isinstance(model.roi_heads, LightROIHeads):
        raise UserError("Only the fast recipe exports to ONNX.")
    proposals = cfg.WSOD.PROPOSALS
    if proposals.METHOD != "patch-regions" or cfg.TEST.AUG.ENABLED or cfg.TEST.VOTING.IOU:
        logger.warning(
            "The file takes one view, patch-regions and no box voting. This run has other "
            "settings, so the file's boxes differ a little from those of `predict`."
        )
    network = WholeGraph(model.backbone, model.roi_heads, cfg.INPUT.LONG_SIDE, proposals.COUNT)
    example = torch.randint(256, (30, 40, 3), dtype=torch.uint8, generator=torch.Generator())
    outputs = {name: {0: "count"} for name in ("boxes", "scores", "classes")}
    graph = onnx.load_from_string(
        to_onnx(network.eval(), example, {0: "height", 1: "width"}, outputs)
    )
    metadata = {"classes": json.dumps(detector.classes), "min_score": str(detector.min_score)}
    onnx.helper.set_model_props(graph, metadata)
    with replacing(out) as file:
        file.write(graph.SerializeToString())
