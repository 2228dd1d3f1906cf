"""Region features from a frozen transformer's patch tokens, in place of RoIPool, fc6 and fc7."""

from collections.abc import Collection, Sequence

import torch
from detectron2.layers import ShapeSpec, cat
from detectron2.structures import Instances
from torch import Tensor, nn

from wsod2_d2.modeling.grid_head import GridHead
from wsod2_d2.modeling.roi_heads import FeatureMaps, without_padding
from wsod2_d2.ops.area_pooling import rectangle_means
from wsod2_d2.papers.regions import RegionFeatures, Role

_WIDTH = 96  # of the linear projection of the tokens
_TOKEN_WIDTH, _CELL_WIDTH, _GRID_WIDTH = 64, 16, 128
# The strip beyond each side of a box is this share of the box deep, plus this many patches.
_STRIP_SHARE, _STRIP_PATCHES = 0.2, 0.5


class TokenRegions(RegionFeatures):
    """Each role reads its own features, since one vector for all lets WSDDN settle on tiny boxes.

    | role       | reads                                                                   |
    | classes    | the box's mean token, through a linear layer                            |
    | detection  | that mean minus the tokens just outside the box, as in ContextLocNet    |
    | regression | a small network's view of a grid on and around the box                  |
    | instances  | all three                                                               |

    The contrast is taken for each of the four sides, and a predictor's output is its least over
    them: an object that goes on past any one side is not in the box.
    """

    def __init__(self, shape: ShapeSpec, roles: Collection[Role]) -> None:
        super().__init__()
        self.stride, self.roles = shape.stride, roles
        self.project = nn.Linear(shape.channels, _WIDTH, bias=False)
        self.grid: GridHead | None = None
        if "instances" in roles:
            self.grid = GridHead(shape.channels, _TOKEN_WIDTH, _CELL_WIDTH, _GRID_WIDTH)

    def width(self, role: Role) -> int:
        return {"regression": _GRID_WIDTH, "instances": 2 * _WIDTH + _GRID_WIDTH}.get(role, _WIDTH)

    def forward(self, maps: FeatureMaps, proposals: Sequence[Instances]) -> dict[Role, Tensor]:
        by_image = [self._of_image(one, own) for one, own in zip(maps, proposals, strict=True)]
        return {role: cat([features[role] for features in by_image]) for role in self.roles}

    def _of_image(self, features: Tensor, proposals: Instances) -> dict[Role, Tensor]:
        tokens = without_padding(features, proposals, self.stride).permute(1, 2, 0)
        boxes = proposals.proposal_boxes.tensor.to(tokens.device, non_blocking=True) / self.stride
        means = rectangle_means(self.project(tokens), _with_strips(boxes))
        inside, strips = means[:, :1], means[:, 1:]
        contrasts = inside - (strips + strips.mean(dim=1, keepdim=True)) / 2
        found: dict[Role, Tensor] = {"classes": inside[:, 0], "detection": contrasts}
        if self.grid:
            grid = self.grid.box_features(self.grid.embed(tokens[None]), boxes[None])[0]
            parts = contrasts, inside.expand(-1, 4, -1), grid[:, None].expand(-1, 4, -1)
            found |= {"regression": grid, "instances": torch.cat(parts, dim=2)}
        return found


def _with_strips(boxes: Tensor) -> Tensor:
    """[R, 4] -> [R, 5, 4]: each box, then the strips to its left, top, right and bottom."""
    x1, y1, x2, y2 = boxes.unbind(dim=1)
    across, down = ((boxes[:, 2:] - boxes[:, :2]) * _STRIP_SHARE + _STRIP_PATCHES).unbind(dim=1)
    rectangles = [
        (x1, y1, x2, y2),
        (x1 - across, y1, x1, y2),
        (x1, y1 - down, x2, y1),
        (x2, y1, x2 + across, y2),
        (x1, y2, x2, y2 + down),
    ]
    return torch.stack([torch.stack(corners, dim=1) for corners in rectangles], dim=1)
