"""Running a backbone on uint8 images."""

from collections.abc import Sequence

import torch
from detectron2.modeling import Backbone
from torch import Tensor


class Encoder:
    """A [3, H, W] uint8 image -> one [D, h, w] feature map, on the backbone's device."""

    def __init__(
        self,
        backbone: Backbone,
        feature: str,
        pixel_mean: Sequence[float] = (0, 0, 0),
        pixel_std: Sequence[float] = (1, 1, 1),
        precision: torch.dtype | None = None,
    ) -> None:
        """`precision` is that of mixed precision, or None for plain float32."""
        self.backbone, self.feature, self.precision = backbone, feature, precision
        self.pixel_mean, self.pixel_std = (
            torch.tensor(values).float().view(3, 1, 1) for values in (pixel_mean, pixel_std)
        )

    @property
    def device(self) -> torch.device:
        return next(self.backbone.parameters()).device

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision is not None)

    def normalised(self, images: Tensor) -> Tensor:
        images, mean, std = (
            x.to(self.device, non_blocking=True) for x in (images, self.pixel_mean, self.pixel_std)
        )
        return (images - mean) / std

    def of_batch(self, images: Tensor) -> Tensor:
        with self.autocast():
            return self.backbone(self.normalised(images))[self.feature]

    def __call__(self, image: Tensor) -> Tensor:
        return self.of_batch(image[None])[0]
