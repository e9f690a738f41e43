"""The forward pass of Llama, Qwen2 and Qwen3 over rows of a prefix tree."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reward_service.engines.local.attention import upload
from reward_service.engines.local.batch import Block, Branch
from reward_service.engines.local.head import normalised, with_exact_labels
from reward_service.engines.local.operations import Operations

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


def _norm(source: Any, operations: Operations) -> Callable[[Tensor], Tensor]:
    weight, epsilon = source.weight.clone(), source.variance_epsilon
    return lambda x: operations.rms_norm(x, weight, epsilon)


class Layer:
    def __init__(self, source: Any, operations: Operations) -> None:
        attention, mlp = source.self_attn, source.mlp
        self._attention_norm = _norm(source.input_layernorm, operations)
        self._qkv = operations.linear(attention.q_proj, attention.k_proj, attention.v_proj)
        head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self._head_norms = [_norm(norm, operations) for norm in head_norms]
        self._rotate_and_keep = operations.rotate_and_keep
        self._out = operations.linear(attention.o_proj)
        self._mlp_norm = _norm(source.post_attention_layernorm, operations)
        self._gated, self._down = operations.gated(mlp.gate_proj, mlp.up_proj), operations.linear(mlp.down_proj)

    def project(self, x: Tensor, cos: Tensor, sin: Tensor, slots: Tensor, pool: Tensor) -> Tensor:
        """Write the rows' K/V to the pool, and return their queries [rows, kv heads, group, head size]."""
        _, kv_heads, _, size = pool.shape
        qkv = self._qkv(self._attention_norm(x)).unflatten(1, (-1, size))
        queries, keys = qkv[:, : -2 * kv_heads], qkv[:, -2 * kv_heads : -kv_heads]
        for heads, norm in zip((queries, keys), self._head_norms, strict=False):
            heads.copy_(norm(heads))
        self._rotate_and_keep(qkv, cos, sin, slots, pool)
        return torch.unflatten(queries, 1, (kv_heads, -1))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self._out.plus(attended.flatten(1), x)
        return self._down.plus(self._gated(self._mlp_norm(x)), x)


class Decoder:
    def __init__(self, model: Any, slots: int, operations: Operations) -> None:
        """Takes the layers out of `model` one by one, so that the weights are never held twice."""
        body = model.model
        # While any weight points into the mapped checkpoint, all of the file counts as our memory.
        self._embedding, self._head = copy.deepcopy((body.embed_tokens, model.lm_head))
        self._rotary, self._norm = body.rotary_emb, _norm(body.norm, operations)
        shape = (2, model.config.num_key_value_heads, slots, body.layers[0].self_attn.head_dim)
        self._layers = [Layer(body.layers.pop(0), operations) for _ in range(len(body.layers))]
        self._attention = operations.attention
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
