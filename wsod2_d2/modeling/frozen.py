"""A frozen backbone's output for a view: computed once, and kept in the cache."""

import functools
import hashlib
from collections.abc import Callable

import torch
from torch import Tensor, nn

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.encoder import Encoder
from wsod2_d2.modeling.onnx_graphs import in_onnx_runtime, require_onnx
from wsod2_d2.ops.boxes import rescale
from wsod2_d2.proposals.feature_regions import make_guide
from wsod2_d2.proposals.from_tokens import TokenMethod
from wsod2_d2.structures import FrozenView, Sample


class FrozenFeatures:
    def __init__(
        self,
        encoder: Encoder,
        *,
        keeps_guide: bool = False,
        proposals: TokenMethod | None = None,
        proposal_count: int = 0,
        onnx_runtime: bool = False,
    ) -> None:
        """`proposals` need the guide."""
        if any(parameter.requires_grad for parameter in encoder.backbone.parameters()):
            raise UserError(
                "WSOD.CACHE_FROZEN needs every convolution frozen: raise MODEL.BACKBONE.FREEZE_AT."
            )
        if onnx_runtime:
            require_onnx("onnx", "onnxruntime")
        self.encoder, self.onnx_runtime = encoder, onnx_runtime
        self.keeps_guide = keeps_guide
        self.proposals, self.proposal_count = proposals, proposal_count
        self._session: Callable[[Tensor], Tensor] | None = None  # made once the weights are loaded

    def of(self, sample: Sample) -> FrozenView:
        """What the loader found in the cache; or else it is made, and stored for the next time."""
        if "frozen" in sample:
            return sample["frozen"]
        frozen = self._make(sample)
        if "cache_entry" in sample:
            sample["cache_entry"].write(frozen.arrays())
        return frozen

    @functools.cached_property
    def digest(self) -> str:
        """Names all that decides the output, besides the photo and the view."""
        encoder = self.encoder
        layers = nn.ModuleList([encoder.backbone])
        inputs = encoder.precision, encoder.pixel_mean.tolist(), encoder.pixel_std.tolist()
        proposals = (self.proposal_count, self.proposals.version) if self.proposals else 0
        extras = self.keeps_guide, proposals
        digest = hashlib.sha256(repr((layers, inputs, extras, encoder.device.type)).encode())
        for tensor in layers.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    @torch.no_grad()
    def _make(self, sample: Sample) -> FrozenView:
        image, view = sample["image"], sample["view"]
        features = self._feature_map(image).permute(1, 2, 0).half().cpu().contiguous().numpy()
        if not self.keeps_guide:
            return FrozenView(features)
        grid = features.shape[:2]
        guide = make_guide(image.cpu().permute(1, 2, 0).numpy(), grid)
        if not self.proposals:
            return FrozenView(features, guide)
        boxes, scores = self.proposals.propose(features, guide, self.proposal_count)
        return FrozenView(features, guide, view.undo(rescale(boxes, grid, view.size)), scores)

    def _feature_map(self, image: Tensor) -> Tensor:
        if not self.onnx_runtime:
            return self.encoder(image)
        pixels = self.encoder.normalised(image)
        self._session = self._session or in_onnx_runtime(self.encoder.backbone, pixels)
        return self._session(pixels)[0]
