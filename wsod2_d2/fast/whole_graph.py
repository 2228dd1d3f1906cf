"""The fast recipe's detector from an image to its final boxes, in operations that ONNX has."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

from wsod2_d2.fast.detector_head import LightROIHeads
from wsod2_d2.loading.mapper import SMALLEST_SIDE
from wsod2_d2.modeling.selection import CANDIDATES_A_DETECTION, NESTED_SHARE
from wsod2_d2.ops.box_tensors import shared_areas
from wsod2_d2.ops.boxes import areas
from wsod2_d2.proposals.patch_regions import patch_regions


class _Resize(torch.autograd.Function):
    """Pillow's bilinear filter on [1, H, W, 3] uint8, which torch's exporter does not translate."""

    @staticmethod
    def forward(_: Any, image: Tensor, shape: Tensor) -> Tensor:
        size = shape[1:3].tolist()
        resized = functional.interpolate(
            image.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True
        )
        return resized.permute(0, 2, 3, 1)

    @staticmethod
    def symbolic(graph: Any, image: Any, shape: Any) -> Any:
        unused = graph.op("prim::Constant")
        unused.setType(torch._C.OptionalType.ofTensor())
        options = {"mode_s": "linear", "antialias_i": 1, "exclude_outside_i": 1}
        resized = graph.op("Resize", image, unused, unused, shape, **options)
        return resized.setType(image.type().with_sizes([1, None, None, 3]))


class WholeGraph(nn.Module):
    """[H, W, 3] uint8 RGB -> boxes [N, 4] in its pixels, falling scores [N], and classes [N]."""

    def __init__(
        self, backbone: nn.Module, heads: LightROIHeads, long_side: int, proposals: int
    ) -> None:
        super().__init__()
        self.backbone, self.heads = backbone, heads
        self.long_side, self.proposals = long_side, proposals

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        stride, size = self.heads.stride, torch._shape_as_tensor(image)[:2].double()
        cells = (size * (self.long_side / size.max() / stride) + 0.5).long()
        view = cells.clamp(min=-(-SMALLEST_SIDE // stride)) * stride
        pixels = _Resize.apply(image[None], torch.cat([torch.tensor([1]), view, torch.tensor([3])]))
        features = self.backbone(pixels.permute(0, 3, 1, 2).float())[self.heads.in_feature][0]
        proposals = patch_regions(features.permute(1, 2, 0), self.proposals) * stride
        boxes, scores, classes = self._selected(*self.heads.refine(features, proposals))
        return boxes * (size / view)[[1, 0, 1, 0]].float(), scores, classes

    def _selected(self, scores: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `Selection` does on the host, from [R, C] scores and [R, 4] boxes."""
        rule, count = self.heads.selection, self.heads.num_classes
        scores = scores.flatten()
        best = scores.argsort(descending=True)[: rule.limit * CANDIDATES_A_DETECTION]
        best = best[scores[best] > rule.min_score]
        boxes, scores, classes = boxes[best // count], scores[best], best % count
        apart = boxes + classes[:, None] * (self.long_side + self.heads.stride)
        kept = nms(apart, scores, rule.nms_threshold)[: rule.limit]
        boxes, scores, classes, sizes = boxes[kept], scores[kept], classes[kept], areas(boxes[kept])
        nested = shared_areas(boxes[:, None], boxes) > NESTED_SHARE * sizes[:, None].minimum(sizes)
        under_better = nested & (classes[:, None] == classes) & (kept[:, None] > kept)
        scores = torch.where(
            under_better.float().sum(dim=1) > 0, scores * rule.nested_factor, scores
        )
        order = scores.argsort(descending=True)
        return boxes[order], scores[order], classes[order]
