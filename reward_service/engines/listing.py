"""What a server says it runs."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from .base import BadReply, EngineError
from .complaints import Refused, Transient
from .replies import parse
from .server import Server


class _Meta(BaseModel):
    n_params: int | None = None
    size: int | None = None
    n_ctx: int | None = None


class _Card(BaseModel):
    id: str
    root: str | None = None  # vLLM: the weights that the name stands for
    max_model_len: int | None = None
    meta: _Meta | None = None  # llama.cpp, which answers to any name


class _Listing(BaseModel):
    data: list[_Card]


@dataclass(frozen=True)
class Served:
    """What a server says it runs. Two that compare equal give the same verdicts, as far as it tells."""

    name: str
    root: str | None = None
    size: tuple[int | None, int | None] | None = None
    context_length: int | None = field(default=None, compare=False)


class OtherModel(EngineError):
    """The server is up, and does not run the model asked for."""


async def served_by(server: Server, model: str | None, *, must_list: bool) -> Served:
    """A chat server need not list its models, and a key that may ask for verdicts may be barred from the list."""
    try:
        cards = parse(_Listing, await server.get("models"), server.name).data
    except (Refused, BadReply, Transient) as error:
        down = isinstance(error, Transient) and error.status != 501
        if model is None or must_list or down:
            raise
        return Served(model)
    if model is None and len({card.root or card.id for card in cards}) == 1:
        model = cards[0].id
    for card in cards:
        if card.id == model:
            size = (card.meta.n_params, card.meta.size) if card.meta else None
            return Served(card.id, card.root, size, card.meta.n_ctx if card.meta else card.max_model_len)
    # Hosted APIs answer to aliases that they do not list; a server of one model might answer to any name.
    if model is not None and len(cards) != 1 and not any(card.root for card in cards):
        return Served(model)
    names = ", ".join(card.id for card in cards[:10]) or "nothing"
    raise OtherModel(f"{server.name} runs {names}" + (f", not {model}." if model else ". Choose one with --model."))
