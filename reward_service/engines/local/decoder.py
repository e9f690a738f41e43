"""The forward pass of Llama, Qwen2 and Qwen3 over rows of a prefix tree."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from reward_service.engines.local.attention import FusedAttention, upload
from reward_service.engines.local.batch import Block, Branch
from reward_service.engines.local.head import normalised, with_exact_labels
from reward_service.engines.local.linear import Linear, packable
from reward_service.engines.local.tiled import TiledAttention

HEAD_ROWS = 64  # vocabulary-wide logits are made for this many rows at a time


def fits_tree(config: Any) -> bool:
    """Whether `Decoder` computes exactly what the model's own code does."""
    return (
        config.model_type in ("llama", "qwen2", "qwen3")
        and config.hidden_act == "silu"
        # The other kinds change with the length of the whole prompt, so a prefix has no K/V of its own.
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
        and "sliding_attention" not in (getattr(config, "layer_types", None) or ())
        and getattr(config, "quantization_config", None) is None
    )


class Norm:
    def __init__(self, source: Any) -> None:
        self._weight, self._epsilon = source.weight.clone(), source.variance_epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return rms_norm(x, self._weight.shape, self._weight, self._epsilon)


class Layer:
    def __init__(self, source: Any) -> None:
        attention, mlp = source.self_attn, source.mlp
        self._attention_norm, self._mlp_norm = Norm(source.input_layernorm), Norm(source.post_attention_layernorm)
        self._qkv = Linear(attention.q_proj, attention.k_proj, attention.v_proj)
        self._head_norms = (Norm(attention.q_norm), Norm(attention.k_norm)) if hasattr(attention, "q_norm") else None
        self._out = Linear(attention.o_proj)
        self._gate, self._up, self._down = Linear(mlp.gate_proj), Linear(mlp.up_proj), Linear(mlp.down_proj)

    def project(self, x: Tensor, cos: Tensor, sin: Tensor, slots: Tensor, pool: Tensor) -> Tensor:
        """Write the rows' K/V to the pool, and return their queries [rows, kv heads, group, head size]."""
        _, kv_heads, _, size = pool.shape
        qkv = self._qkv(self._attention_norm(x)).unflatten(1, (-1, size))
        queries, keys = qkv[:, : -2 * kv_heads], qkv[:, -2 * kv_heads : -kv_heads]
        if self._head_norms:
            for heads, norm in zip((queries, keys), self._head_norms, strict=True):
                heads.copy_(norm(heads))
        turning = qkv[:, :-kv_heads]
        swapped = turning.roll(size // 2, -1)
        turning.mul_(cos).addcmul_(swapped, sin)
        pool.flatten(0, 1).transpose(0, 1).index_put_((slots,), qkv[:, -2 * kv_heads :])
        return torch.unflatten(queries, 1, (kv_heads, -1))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self._out.plus(attended.flatten(1), x)
        normed = self._mlp_norm(x)
        return self._down.plus(self._up.times(normed, self._gate.silu(normed)), x)


class Decoder:
    def __init__(self, model: Any, slots: int) -> None:
        """Takes the layers out of `model` one by one, so that the weights are never held twice."""
        body = model.model
        # While any weight points into the mapped checkpoint, all of the file counts as our memory.
        self._embedding, self._head = copy.deepcopy((body.embed_tokens, model.lm_head))
        self._rotary, self._norm = body.rotary_emb, Norm(body.norm)
        shape = (2, model.config.num_key_value_heads, slots, body.layers[0].self_attn.head_dim)
        self._layers = [Layer(body.layers.pop(0)) for _ in range(len(body.layers))]
        self._attention = TiledAttention if packable(self._head.weight) else FusedAttention
        self._pools = [self._head.weight.new_empty(shape) for _ in self._layers]

    def __call__(self, blocks: Sequence[Block], labels: Sequence[int], meet: Callable[[], None]) -> Tensor:
        """The labels' log-probs after each final branch [finals, labels]. Nothing here waits for a GPU.

        `meet` is called in each layer, between writing these rows' K/V and reading those of other rows.
        """
        weight = self._head.weight
        branches = [branch for block in blocks for branch in block.branches]
        columns = [(b.path.tokens[b.start :], b.path.slots[b.start :], b.positions) for b in branches]
        tokens, slots, positions = upload(np.concatenate(columns, axis=1), weight.device)
        ends = np.cumsum([len(branch) for branch in branches]) - 1
        finals = upload(ends[[branch.final for branch in branches]], weight.device)
        label_ids = upload(np.array(labels), weight.device)
        # Only the prompts' last tokens need the last layer's output.
        tips = [[Branch(b.path, len(b.path) - 1, True) for b in block.branches if b.final] for block in blocks]
        attention = self._attention(blocks, self._pools[0])
        tip_attention = self._attention([Block(branches) for branches in tips if branches], self._pools[0])

        x = self._embedding(tokens)
        cos, sin = (table[0, :, None] for table in self._rotary(x, positions[None]))
        sin[..., : sin.shape[-1] // 2].neg_()
        for layer, pool in zip(self._layers, self._pools, strict=True):
            queries = layer.project(x, cos, sin, slots, pool)
            meet()
            if layer is not self._layers[-1]:
                x = layer.finish(x, attention(queries, pool))
        if not len(finals):
            return torch.empty(0, len(labels), device=weight.device)
        x = layer.finish(x[finals], tip_attention(queries[finals], pool))
        return torch.cat([self._logprobs(rows, label_ids) for rows in self._norm(x).split(HEAD_ROWS)])

    def _logprobs(self, hidden: Tensor, labels: Tensor) -> Tensor:
        return normalised(with_exact_labels(self._head(hidden), hidden, self._head, labels), labels)
