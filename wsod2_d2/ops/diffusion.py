"""Spreading values between the patches of a photo that look alike."""

import torch
from torch import Tensor
from torch.nn import functional

# Of the softmax over cosines: a patch counts e times less for each 0.1 that it is less alike.
_TEMPERATURE = 0.1


def diffuse(values: Tensor, tokens: Tensor, rounds: int) -> Tensor:
    """Average [..., P, C] values over the patches whose [..., P, D] tokens are alike."""
    directions = functional.normalize(tokens, dim=-1)
    affinity = (
        (directions @ directions.transpose(-1, -2)).float().div_(_TEMPERATURE).softmax(dim=-1)
    )
    with torch.autocast(values.device.type, enabled=False):
        for _ in range(rounds):
            values = affinity @ values
    return values
