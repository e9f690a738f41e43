"""The steps that most layers are made of, and which kernels run them on this machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from reward_service.engines.local.attention import FusedAttention, Rule
from reward_service.engines.local.batch import Block
from reward_service.engines.local.int8 import MIXED, Int8Gated, Int8Linear, Quantise, quantised
from reward_service.engines.local.linear import Gated, Linear, packable
from reward_service.engines.local.tiled import TiledAttention

Product = Callable[[Tensor], Tensor]
Attention = Callable[[Tensor, Tensor], Tensor]
Rotate = Callable[[Tensor, Tensor, Tensor], Tensor]


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, epsilon)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE on [rows, heads, head size], by the angles of [rows, 1, head size]."""
    out = x * cos
    (low, high), (out_low, out_high), (sin_low, sin_high) = (each.chunk(2, -1) for each in (x, out, sin))
    out_low.addcmul_(high, sin_low, value=-1)
    out_high.addcmul_(low, sin_high)
    return out


@dataclass(frozen=True)
class Operations:
    name: str
    attention: Callable[[Sequence[Block], Tensor, Rule], Attention]
    attention_rate: float = 0.6  # its FLOP/s as a part of the linear layers'
    cpu_batch: int = 512  # rows a lane: its activations should stay in cache
    cpu_block: int = 192  # and so should a block's scores
    linear: Callable[[nn.Linear], Product] = Linear
    gated: Callable[[nn.Linear, nn.Linear], Product] = Gated
    rms_norm: Callable[[Tensor, Tensor, float], Tensor] = rms_norm
    rotate: Rotate = rotate
    quantise: Quantise = quantised

    def in_int8(self) -> "Operations":
        name, rate = f"{self.name} and int8", self.attention_rate / 2
        linear, gated = partial(Int8Linear, quantise=self.quantise), partial(Int8Gated, quantise=self.quantise)
        return replace(self, name=name, attention_rate=rate, linear=linear, gated=gated)


TORCH = Operations("torch", FusedAttention)
ONEDNN = Operations("onednn", TiledAttention)


def has_simd(device: torch.device, dtype: torch.dtype) -> bool:
    return packable(device, dtype) and dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()


def simd() -> Operations:
    """Our kernels, where a shape fills their registers."""
    # Imported here, so that a GPU needs only torch and transformers.
    from reward_service.engines.local.simd import attention, linear, rows
    from reward_service.engines.local.simd.vectors import LINE

    def attend(blocks: Sequence[Block], pool: Tensor, rule: Rule) -> Attention:
        # The rows that see a key through a sliding window are not neighbours.
        kind = TiledAttention if rule.reach or pool.shape[-1] % LINE else attention.SimdAttention
        return kind(blocks, pool, rule)

    return Operations(
        "simd",
        attend,
        attention_rate=0.85,
        cpu_batch=1024,
        cpu_block=1024,
        linear=lambda layer: (linear.Linear if linear.fits(layer) else Linear)(layer),
        gated=lambda gate, up: (linear.Gated if linear.fits(gate) else Gated)(gate, up),
        rms_norm=lambda x, *rest: (rms_norm if x.shape[-1] % LINE else rows.rms_norm)(x, *rest),
        rotate=lambda x, *rest: (rotate if x.shape[-1] % LINE else rows.rotate)(x, *rest),
        quantise=lambda x: (quantised if x.shape[-1] % MIXED else rows.quantised)(x),
    )


def choose(device: torch.device, dtype: torch.dtype) -> Operations:
    if not has_simd(device, dtype):
        return ONEDNN if packable(device, dtype) else TORCH
    ours = simd()
    if torch.cpu._is_amx_tile_supported():
        # AMX multiplies several times faster than AVX-512, and only oneDNN uses it.
        return replace(ONEDNN, name="amx", rms_norm=ours.rms_norm, rotate=ours.rotate, quantise=ours.quantise)
    return ours
