"""The fast recipe's two networks as ONNX. docs/use.md says what lies outside them."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from wsod2_d2.data.files import replacing
from wsod2_d2.detector import Detector
from wsod2_d2.errors import UserError
from wsod2_d2.fast.detector_head import LightROIHeads
from wsod2_d2.modeling.onnx_graphs import require_onnx, to_onnx


class _Head(nn.Module):
    def __init__(self, heads: LightROIHeads) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, tokens: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads.refine(tokens[0], proposals)


@torch.no_grad()
def export_networks(detector: Detector, out: Path) -> list[Path]:
    """Write the backbone to `out`, and the head beside it. The detector is in float32."""
    model = detector.models[0]
    heads = model.roi_heads
    if not isinstance(heads, LightROIHeads):
        raise UserError("Only the fast recipe exports to ONNX.")
    require_onnx("onnx")
    if out.suffix != ".onnx":
        raise UserError(f"--out must end in .onnx, and {out} does not.")
    import onnx

    stride = heads.stride
    backbone, image = model.backbone, torch.zeros(1, 3, 4 * stride, 6 * stride)
    proposals = torch.tensor([[0.0, 0, 2, 2], [1, 1, 3, 4]]) * stride
    graphs = {
        out: (backbone, {"image": image}, ["tokens"]),
        out.with_suffix(".head.onnx"): (
            _Head(heads).eval(),
            {"tokens": backbone(image)[heads.in_feature], "proposals": proposals},
            ["scores", "boxes"],
        ),
    }
    for path, (network, inputs, outputs) in graphs.items():
        graph = onnx.load_from_string(to_onnx(network, inputs, outputs))
        onnx.helper.set_model_props(graph, {"classes": json.dumps(detector.classes)})
        with replacing(path) as file:
            file.write(graph.SerializeToString())
    return list(graphs)
