"""How the tree gets into a model's own code: transformers calls our attention, and hooks cut the rows a layer sees."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from reward_service.engines.base import EngineError
from reward_service.engines.local.attention import Rule

NAME = "rcrl_tree"
_KINDS = {"full_attention", "sliding_attention"}


class Visitor(Protocol):
    def attend(self, queries: Tensor, keys_values: Tensor, rule: Rule, sinks: Tensor | None) -> Tensor:
        """Once a layer. queries, result: [rows, kv heads, group, size]; keys_values: [2, kv heads, rows, size]."""


visitor: ContextVar[Visitor] = ContextVar("visitor")


@dataclass(frozen=True)
class Heads:
    """The shape of a layer's attention."""

    kv_heads: int
    group: int
    size: int
    rule: Rule


def only_attends(model: Any) -> bool:
    """Whether tokens meet in full or sliding attention alone, so that rows of several prompts can share a pass."""
    kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    return kinds <= _KINDS and not any(isinstance(part, nn.Conv1d) for part in model.get_decoder().modules())


def layers_of(model: Any) -> nn.ModuleList:
    count = model.config.get_text_config().num_hidden_layers
    for part in model.get_decoder().children():
        if isinstance(part, nn.ModuleList) and len(part) == count:
            return part
    raise EngineError("it has no list of layers")


def take_over(model: Any) -> list[Heads]:
    """Make the model call the `visitor`, and find out from one token what it will be called with."""
    model.set_attn_implementation(NAME)
    found: list[Heads] = []

    class Survey:
        def attend(self, queries: Tensor, keys_values: Tensor, rule: Rule, sinks: Tensor | None) -> Tensor:
            found.append(Heads(queries.shape[1], queries.shape[2], queries.shape[3], rule))
            return torch.zeros_like(queries)

    visitor.set(Survey())
    zero = torch.zeros(1, dtype=torch.int64, device=model.device)
    model(**inputs(zero, zero, zero))
    if len(found) != len(layers_of(model)):
        raise EngineError("its layers do not each attend once")
    return found


def inputs(tokens: Tensor, positions: Tensor, finals: Tensor) -> dict[str, Any]:
    # Given no mask, transformers would read the positions back from the device, to look for packed prompts.
    rows = {"input_ids": tokens, "position_ids": positions, "attention_mask": torch.ones_like(tokens, dtype=torch.bool)}
    return {name: row[None] for name, row in rows.items()} | {"logits_to_keep": finals, "use_cache": False}


def _mask(*, local_size: int | None = None, **_: Any) -> int | None:
    """What a model passes on to its layers as their mask. Not all tell attention their window in any other way."""
    return local_size


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: int | None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """[1, heads, rows, size] in, and [1, rows, heads, size] out."""
    if torch.is_tensor(attention_mask):
        raise EngineError("it makes a mask of its own")
    size, value_size = key.shape[-1], value.shape[-1]
    if value_size != size:
        value = nn.functional.pad(value, (0, size - value_size))
    queries = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))
    rule = Rule(scaling or size**-0.5, attention_mask, softcap)
    attended = visitor.get().attend(queries, torch.cat([key, value]), rule, s_aux)
    return attended.flatten(1, 2)[None, ..., :value_size], None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _mask)
