"""A timm vision transformer as a backbone: an image of any size -> a map of patch tokens."""

from typing import Any

import torch
from torch import Tensor, nn

from wsod2_d2.ops.diffusion import diffuse

_SMOOTHING_ROUNDS = 2


class PatchTokens(nn.Module):
    """Gives what timm's `dynamic_img_size` gives, in operations that ONNX has at any size."""

    prefix: Tensor
    positions: Tensor

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.embed, self.blocks, self.norm = vit.patch_embed.proj, vit.blocks, vit.norm
        tokens = [token for token in (vit.cls_token, vit.reg_token) if token is not None]
        prefix, positions = torch.cat(tokens, dim=1).detach(), vit.pos_embed.detach()
        if not vit.no_embed_class:
            prefix, positions = (
                prefix + positions[:, : prefix.shape[1]],
                positions[:, prefix.shape[1] :],
            )
        self.register_buffer("prefix", prefix)
        self.register_buffer("positions", positions.reshape(*vit.patch_embed.grid_size, -1).clone())

    def forward(self, images: Tensor) -> Tensor:
        patches = self.embed(images).permute(0, 2, 3, 1)
        count, height, width, channels = patches.shape
        with torch.autocast(images.device.type, enabled=False):
            rows = _resampler(height, self.positions.shape[0], images.device)
            columns = _resampler(width, self.positions.shape[1], images.device)
            positions = columns @ (rows @ self.positions.flatten(1)).reshape(height, -1, channels)
        tokens = (patches + positions).flatten(1, 2)
        tokens = torch.cat([self.prefix.expand(count, -1, -1), tokens], dim=1)
        tokens = self.norm(self.mixed(tokens, height, width))
        return (
            tokens[:, self.prefix.shape[1] :].reshape(count, height, width, -1).permute(0, 3, 1, 2)
        )

    def mixed(self, tokens: Tensor, height: int, width: int) -> Tensor:
        """The transformer's blocks, on [N, T, D]: the prefix, then a grid of this size."""
        # On a CPU, the fused kernel gains nothing from bfloat16, and plain products do.
        fused = tokens.device.type != "cpu" or not torch.is_autocast_enabled("cpu")
        for block in self.blocks:
            block.attn.fused_attn = fused
        return self.blocks(tokens)


class TokenSmoothing(nn.Module):
    """Moves each token towards those like it, so that an object's parts differ less."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.flatten(2).transpose(1, 2).float()
        smoothed = tokens + self.share * (diffuse(tokens, tokens, _SMOOTHING_ROUNDS) - tokens)
        return smoothed.transpose(1, 2).reshape(features.shape)

    def extra_repr(self) -> str:
        return f"share={self.share}"  # the cache's key includes this


def _resampler(new: int, old: int, device: torch.device) -> Tensor:
    """[new, old]: antialiased bicubic interpolation, as a matrix."""
    centres = torch.arange(new, device=device).float() + 0.5
    step = old / (centres[-1:] + 0.5)
    x = (
        torch.arange(old, device=device).float() + 0.5 - centres[:, None] * step
    ).abs() / step.clamp(min=1)
    near, far = (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2
    weights = torch.where(x < 1, near, far * (x < 2))
    return weights / weights.sum(dim=1, keepdim=True)
