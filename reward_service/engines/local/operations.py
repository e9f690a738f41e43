"""The steps that a layer is made of, and which kernels run them on this machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from reward_service.engines.local.attention import FusedAttention
from reward_service.engines.local.batch import Block
from reward_service.engines.local.linear import Gated, Linear, packable
from reward_service.engines.local.tiled import TiledAttention


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, epsilon)


def rotate_and_keep(qkv: Tensor, cos: Tensor, sin: Tensor, slots: Tensor, pool: Tensor) -> None:
    """Apply RoPE in place to the queries and keys of [rows, heads, head size], and write the K/V to the pool."""
    _, kv_heads, _, size = pool.shape
    turning = qkv[:, :-kv_heads]
    swapped = turning.roll(size // 2, -1)
    turning.mul_(cos).addcmul_(swapped, sin)
    pool.flatten(0, 1).transpose(0, 1).index_put_((slots,), qkv[:, -2 * kv_heads :])


class Projection(Protocol):
    def __call__(self, x: Tensor) -> Tensor: ...

    def plus(self, x: Tensor, residual: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Operations:
    name: str
    attention: Callable[[Sequence[Block], Tensor], Callable[[Tensor, Tensor], Tensor]]
    attention_rate: float = 0.6  # its FLOP/s as a part of the linear layers'
    cpu_batch: int = 512  # rows a lane: its activations should stay in cache
    cpu_block: int = 192  # and so should a block's scores
    linear: Callable[..., Projection] = Linear
    gated: Callable[[nn.Linear, nn.Linear], Callable[[Tensor], Tensor]] = Gated
    rms_norm: Callable[[Tensor, Tensor, float], Tensor] = rms_norm
    rotate_and_keep: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None] = rotate_and_keep


TORCH = Operations("torch", FusedAttention)
ONEDNN = Operations("onednn", TiledAttention)


def has_simd(weight: Tensor) -> bool:
    return packable(weight) and weight.dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()


def simd() -> Operations:
    # Imported here, so that a GPU needs only torch and transformers.
    from reward_service.engines.local.simd import attention, linear, rows

    return Operations(
        "simd",
        attention.SimdAttention,
        attention_rate=0.85,
        cpu_batch=1024,
        cpu_block=1024,
        linear=linear.Linear,
        gated=linear.Gated,
        rms_norm=rows.rms_norm,
        rotate_and_keep=rows.rotate_and_keep,
    )


def choose(model: Any) -> Operations:
    if not packable(model.lm_head.weight):
        return TORCH
    attention = model.model.layers[0].self_attn
    widths = model.config.hidden_size, attention.q_proj.out_features, 2 * model.config.intermediate_size
    fills_registers = attention.head_dim % 32 == 0 and not any(width % 64 for width in widths)
    if not (has_simd(model.lm_head.weight) and fills_registers):
        return ONEDNN
    ours = simd()
    if torch.cpu._is_amx_tile_supported():
        # AMX multiplies several times faster than AVX-512, and only oneDNN uses it.
        return replace(ONEDNN, name="amx", rms_norm=ours.rms_norm, rotate_and_keep=ours.rotate_and_keep)
    return ours
