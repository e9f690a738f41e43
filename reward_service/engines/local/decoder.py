"""Runs rows of a prefix tree through a model's own code, as if they were one sequence."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from reward_service.engines.local import rope
from reward_service.engines.local.attention import ExplicitAttention, Rule, upload
from reward_service.engines.local.batch import Block
from reward_service.engines.local.head import Head
from reward_service.engines.local.job import LONG, TOKEN_ID
from reward_service.engines.local.layers import Heads, inputs, layers_of, visitor
from reward_service.engines.local.operations import Operations

Result = Tensor | tuple[Tensor, ...]


class Decoder:
    def __init__(self, model: Any, heads: Sequence[Heads], slots: int, operations: Operations) -> None:
        self.operations = operations
        self.depth = len(heads)  # how many layers see the shallow rows
        self.pools = [
            torch.empty(2, layer.kv_heads, slots, layer.size, dtype=model.dtype, device=model.device) for layer in heads
        ]
        self._head = Head(model)
        body = model.get_decoder()
        if (limit := rope.long_after(body.config)) < np.inf:
            body.rotary_emb = rope.LongRope(body.rotary_emb, int(limit))
        rope.offer_kernel(type(body).__module__)
        layers_of(model)[-1].register_forward_hook(lambda _, __, result: _pass().leave_layers(result))
        for layer in layers_of(model):
            layer.register_forward_pre_hook(lambda _, *given: _pass().enter_layer(*given), with_kwargs=True)
            if isinstance(mlp := getattr(layer, "mlp", None), nn.Module):
                mlp.register_forward_pre_hook(lambda _, given: _pass().enter_mlp(given))
                mlp.register_forward_hook(lambda _, __, result: _pass().leave_mlp(result))

    def __call__(self, blocks: Sequence[Block], labels: Sequence[int], meet: Callable[[], None]) -> Tensor:
        """The labels' log-probs after each final branch [finals, labels]. Nothing here waits for a GPU.

        Deep blocks come first. `meet` is called for each layer, between writing these rows' K/V and reading others'.
        """
        return copy_context().run(self._run, _Pass(self, blocks, meet), labels)

    def _run(self, rows: "_Pass", labels: Sequence[int]) -> Tensor:
        visitor.set(rows)
        rope.kernel.set(self.operations.rotate)
        rope.long_rows.set(rows.tokens >= LONG)
        given = inputs(rows.tokens & TOKEN_ID, rows.positions, rows.finals)
        with suppress(_NoRowsLeft):
            return self._head.logprobs(upload(np.array(labels), rows.tokens.device), **given)[0]
        for _ in range(rows.layer, len(self.pools)):
            rows.meet()
        return torch.empty(0, len(labels), device=rows.tokens.device)


class _NoRowsLeft(Exception):
    """The remaining layers have nothing to compute."""


class _Pass:
    """One lane's rows on their way up. A layer makes K/V for all that enter it, and more only for those that go on.

    From the last layer that sees shallow rows, only the deep ones go on. From the very last, only the final ones do.
    """

    def __init__(self, decoder: Decoder, blocks: Sequence[Block], meet: Callable[[], None]) -> None:
        branches = [branch for block in blocks for branch in block.branches]
        columns = [(b.path.tokens[b.start :], b.path.slots[b.start :], b.positions) for b in branches]
        device = decoder.pools[0].device
        self.tokens, self._slots, self.positions = upload(np.concatenate(columns, axis=1), device)
        ends = np.cumsum([len(branch) for branch in branches]) - 1
        self.finals = upload(ends[[branch.final for branch in branches]], device)
        self.meet, self.layer = meet, 0
        self._decoder, self._blocks = decoder, blocks
        self._deep = [block.branches for block in blocks if not block.branches[0].shallow]
        self._deep_rows = sum(len(branch) for branches in self._deep for branch in branches)
        self._longest = max(len(branch.path) for branch in branches)
        self._attentions: dict[object, Callable[..., Tensor]] = {}
        self._entered = len(self.tokens)
        self._going_on: slice | Tensor | None = None  # None for all

    def enter_layer(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if self.layer < self._decoder.depth:
            return None
        self._entered = rows = self._deep_rows
        whole = 1, len(self.tokens)
        return tree_map_only(Tensor, lambda x: x[:, :rows] if x.shape[:2] == whole else x, (arguments, options))

    def attend(self, queries: Tensor, keys_values: Tensor, rule: Rule, sinks: Tensor | None) -> Tensor:
        decoder, pool = self._decoder, self._decoder.pools[self.layer]
        pool[:, :, self._slots[: self._entered]] = keys_values
        self.meet()
        self.layer += 1
        last, upper, all_go_on = (
            self.layer == len(decoder.pools),
            self.layer > decoder.depth,
            self.layer < decoder.depth,
        )
        if not (len(self.finals) if last else all_go_on or self._deep):
            raise _NoRowsLeft
        self._going_on = self.finals if last else slice(self._deep_rows) if self.layer == decoder.depth else None

        if rule.reach and rule.reach >= self._longest:
            rule = replace(rule, reach=None)
        explicit = bool(rule.softcap) or sinks is not None
        if (key := (last, upper, all_go_on, rule, explicit, pool.shape)) not in self._attentions:
            blocks = self._blocks if all_go_on else self._deep_blocks(last, upper)
            kind = ExplicitAttention if explicit else decoder.operations.attention
            self._attentions[key] = kind(blocks, pool, rule)
        wanted = queries if self._going_on is None else queries[self._going_on]
        return self._spread(self._attentions[key](wanted, pool, *([sinks] if explicit else [])))

    def enter_mlp(self, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if len(given) != 1 or given[0].shape[:2] != (1, self._entered):
            self._going_on = None
        return given if self._going_on is None else (given[0][:, self._going_on],)

    def leave_mlp(self, result: Result) -> Result:
        return _with_rows(result, self._spread)

    def leave_layers(self, result: Result) -> Result:
        return _with_rows(result, lambda rows: nn.functional.pad(rows, (0, 0, 0, len(self.tokens) - len(rows))))

    def _deep_blocks(self, last: bool, upper: bool) -> list[Block]:
        tips = ([b.part(len(b.path) - 1, len(b.path)) for b in branches if b.final] for branches in self._deep)
        return [Block(branches, upper=upper) for branches in (tips if last else self._deep) if branches]

    def _spread(self, rows: Tensor) -> Tensor:
        """The model's code expects as many rows as entered the layer."""
        if self._going_on is None:
            return rows
        spread = rows.new_zeros(self._entered, *rows.shape[1:])
        spread[self._going_on] = rows
        return spread


def _with_rows(result: Result, change: Callable[[Tensor], Tensor]) -> Result:
    if isinstance(result, tuple):  # the hidden states, then such things as a router's scores
        return change(result[0][0])[None], *result[1:]
    return change(result[0])[None]


def _pass() -> _Pass:
    return cast(_Pass, visitor.get())
