"""A cheaper DINOv2 for ONNX Runtime on a CPU: int8 products, and attention over fewer keys.

These modules exist to be traced: their fused operations are ONNX Runtime's own.
Shapes: T tokens, G groups, D channels.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsod2_d2.modeling.vit import PatchTokens

_LEVELS = 63  # of a weight: with all eight bits, sums overflow on CPUs that lack VNNI
_SMALLEST_SCALE = 0.2  # of a token's hidden values; GELU gives none under -0.17
# This many blocks at each end attend to groups of alike tokens. Those between lose too much by it.
_FIRST_GROUPED, _LAST_GROUPED = 2, 4
_REGROUPED_EVERY = 2  # blocks


class _Int8Product(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
        return x @ (weight * scales) + bias

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, scales: Any, bias: Any) -> Any:
        zero = graph.op("Constant", value_t=torch.tensor(0, dtype=torch.int8))
        product = graph.op("com.microsoft::DynamicQuantizeMatMul", x, weight, scales, zero, bias)
        return product.setType(x.type().with_sizes([None, None]))


class _FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        return _attention(query[0], key[0], value[0], heads, query.new_zeros(1))[None]

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, heads: int) -> Any:
        options = {"num_heads_i": heads, "scale_f": 1.0}
        mixed = graph.op("com.microsoft::MultiHeadAttention", query, key, value, **options)
        return mixed.setType(query.type().with_sizes([1, None, None]))


def _attention(query: Tensor, key: Tensor, value: Tensor, heads: int, bias: Tensor) -> Tensor:
    """Of [T, D] queries that are already scaled. `bias` is added to each key's logits."""
    query, key, value = (
        x.reshape(x.shape[0], heads, -1).transpose(0, 1) for x in (query, key, value)
    )
    return ((query @ key.transpose(1, 2) + bias).softmax(dim=2) @ value).transpose(0, 1).flatten(1)


class _FastGelu(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return functional.gelu(x, approximate="tanh")

    @staticmethod
    def symbolic(graph: Any, x: Any) -> Any:
        return graph.op("com.microsoft::FastGelu", x).setType(x.type().with_sizes([None, None]))


class _Groups(NamedTuple):
    """As in token merging (Bolya et al., 2023), but of the keys and values alone."""

    means: Tensor  # [G, T]: each token's weight in each group's mean
    log_sizes: Tensor  # [G]

    @classmethod
    def of(cls, tokens: Tensor, seeds: Tensor) -> "_Groups":
        """Each token joins the seed that is most like it."""
        directions = functional.normalize(tokens - tokens.mean(dim=0), dim=1)
        nearest = (directions @ directions.index_select(0, seeds).T).argmax(dim=1)
        members = (torch.arange(seeds.shape[0])[:, None] == nearest).float()
        sizes = members.sum(dim=1)
        return cls(members * sizes.clamp(min=1).reciprocal()[:, None], sizes.log())


class _Int8Linear(nn.Module):
    """Rows of a linear layer, times `gain`. Each output channel has a scale of its own."""

    weight: Tensor
    scales: Tensor
    bias: Tensor

    def __init__(self, layer: Any, gain: Any = 1.0, rows: slice = slice(None)) -> None:
        super().__init__()
        weight = layer.weight[rows].float().T * gain
        scales = weight.abs().amax(dim=0).clamp(min=1e-12) / _LEVELS
        self.register_buffer("weight", (weight / scales).round().to(torch.int8).contiguous())
        self.register_buffer("scales", scales)
        self.register_buffer("bias", layer.bias[rows].float() * gain)

    def forward(self, x: Tensor) -> Tensor:
        return _Int8Product.apply(x, self.weight, self.scales, self.bias)

    def scaled_by_token(self, x: Tensor) -> Tensor:
        """A few tokens have huge values, and one scale for all would round the others to 0."""
        sizes = x.amax(dim=1, keepdim=True).clamp(min=_SMALLEST_SCALE)
        return (
            _Int8Product.apply(x / sizes, self.weight, self.scales, self.bias * 0) * sizes
            + self.bias
        )


class _Block(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        attention, width = block.attn, block.attn.proj.in_features
        self.heads = attention.num_heads
        self.norm1, self.norm2 = block.norm1, block.norm2
        self.query = _Int8Linear(attention.qkv, attention.scale, slice(width))
        self.key = _Int8Linear(attention.qkv, rows=slice(width, 2 * width))
        self.value = _Int8Linear(attention.qkv, rows=slice(2 * width, None))
        self.project = _Int8Linear(attention.proj, block.ls1.gamma)
        self.widen = _Int8Linear(block.mlp.fc1)
        self.narrow = _Int8Linear(block.mlp.fc2, block.ls2.gamma)

    def forward(self, tokens: Tensor, normed: Tensor, groups: _Groups | None) -> Tensor:
        """`normed` are the tokens after `norm1`."""
        sources = groups.means @ normed if groups else normed
        query, key, value = self.query(normed), self.key(sources), self.value(sources)
        if groups:
            mixed = _attention(query, key, value, self.heads, groups.log_sizes)
        else:
            mixed = _FlashAttention.apply(query[None], key[None], value[None], self.heads)[0]
        tokens = tokens + self.project(mixed)
        hidden = _FastGelu.apply(self.widen(self.norm2(tokens)))
        return tokens + self.narrow.scaled_by_token(hidden)


class _Int8Tokens(PatchTokens):
    def mixed(self, tokens: Tensor, height: int, width: int) -> Tensor:
        prefix, tokens, groups = self.prefix.shape[1], tokens[0], None
        every_second = torch.arange(0, height, 2)[:, None] * width + torch.arange(0, width, 2)
        seeds = torch.cat([torch.arange(prefix), prefix + every_second.flatten()])
        for index, block in enumerate(self.blocks):
            normed = block.norm1(tokens)
            if _FIRST_GROUPED <= index < len(self.blocks) - _LAST_GROUPED:
                groups = None
            elif index % _REGROUPED_EVERY == 0:
                groups = _Groups.of(normed, seeds)
            tokens = block(tokens, normed, groups)
        return tokens[None]


@torch.no_grad()
def in_int8(backbone: Any) -> nn.Module:
    """A float32 copy of a DINOv2 backbone for one image, whose blocks are the cheaper ones."""
    exact = backbone.stages[0].blocks
    blocks = nn.ModuleList(map(_Block, exact))
    quick = copy.deepcopy(backbone, memo={id(exact): blocks}).float()
    quick.stages[0].__class__ = _Int8Tokens
    return quick
