"""A frozen backbone's output for a view: computed once, and kept in the cache."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.encoder import Encoder
from wsod2_d2.modeling.int8 import in_int8
from wsod2_d2.modeling.onnx_graphs import in_onnx_runtime
from wsod2_d2.ops.boxes import rescale
from wsod2_d2.proposals.feature_regions import make_guide
from wsod2_d2.proposals.from_tokens import TokenMethod
from wsod2_d2.structures import FrozenView, Sample


@dataclass(frozen=True)
class FrozenFeatures:
    encoder: Encoder
    keeps_guide: bool = False
    proposals: TokenMethod | None = None  # these need the guide
    proposal_count: int = 0
    onnx_runtime: bool = False
    int8: bool = False  # in ONNX Runtime

    def __post_init__(self) -> None:
        if any(parameter.requires_grad for parameter in self.encoder.backbone.parameters()):
            raise UserError(
                "WSOD.CACHE_FROZEN needs every convolution frozen: raise MODEL.BACKBONE.FREEZE_AT."
            )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def of(self, sample: Sample) -> FrozenView:
        """What the loader found in the cache; or else it is made, and stored for the next time."""
        return self.of_each([sample])[0]

    @torch.no_grad()
    def of_each(self, samples: Sequence[Sample]) -> list[FrozenView]:
        """Views of one size go through the backbone together, so nothing is padded."""
        views = {index: x["frozen"] for index, x in enumerate(samples) if "frozen" in x}
        by_size = defaultdict(list)
        for index, sample in enumerate(samples):
            if index not in views:
                by_size[sample["view"].size].append(index)
        for indices in by_size.values():
            maps = self._feature_maps(torch.stack([samples[index]["image"] for index in indices]))
            for index, features in zip(indices, maps.permute(0, 2, 3, 1).half().cpu(), strict=True):
                views[index] = self._view(samples[index], features)
                if entry := samples[index].get("cache_entry"):
                    entry.write(views[index].arrays())
        return [views[index] for index in range(len(samples))]

    @functools.cached_property
    def digest(self) -> str:
        """Names all that decides the output, besides the photo and the view."""
        encoder = self.encoder
        layers = nn.ModuleList([encoder.backbone])
        inputs = encoder.precision, encoder.pixel_mean.tolist(), encoder.pixel_std.tolist()
        proposals = (self.proposal_count, self.proposals.version) if self.proposals else 0
        extras, engine = (self.keeps_guide, proposals), "int8" if self.int8 else encoder.device.type
        digest = hashlib.sha256(repr((layers, inputs, extras, engine)).encode())
        for tensor in layers.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    def _view(self, sample: Sample, tokens: Tensor) -> FrozenView:
        image, view, features = sample["image"], sample["view"], tokens.contiguous().numpy()
        if not self.keeps_guide:
            return FrozenView(features)
        grid = features.shape[:2]
        guide = make_guide(image.cpu().permute(1, 2, 0).numpy(), grid)
        if not self.proposals:
            return FrozenView(features, guide)
        boxes, scores = self.proposals.propose(features, guide, self.proposal_count)
        return FrozenView(features, guide, view.undo(rescale(boxes, grid, view.size)), scores)

    def _feature_maps(self, images: Tensor) -> Tensor:
        if not self.onnx_runtime and not self.int8:
            return self.encoder.of_batch(images)
        return torch.cat([self._session(one[None]) for one in self.encoder.normalised(images)])

    @functools.cached_property
    def _session(self) -> Callable[[Tensor], Tensor]:
        """Made on first use, when the weights have been loaded."""
        backbone = self.encoder.backbone
        with torch.autocast("cpu", enabled=False):
            return in_onnx_runtime(in_int8(backbone) if self.int8 else backbone)
