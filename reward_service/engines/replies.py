"""What the completions API and the chat API have in common."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from .base import BadReply

Shape = TypeVar("Shape", bound=BaseModel)

IMPOSSIBLE = -9999.0  # how both write minus infinity
# Rounding can leave a certain token just above 0. NaN fails the bound too.
Logprob = Annotated[float, Field(le=0.001)]


class _Details(BaseModel):
    cached_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: Annotated[int, BeforeValidator(lambda count: count or 0)] = 0
    prompt_tokens_details: _Details | None = None

    @property
    def computed_tokens(self) -> int | None:
        details = self.prompt_tokens_details
        return None if details is None or details.cached_tokens is None else self.prompt_tokens - details.cached_tokens


def parse(shape: type[Shape], reply: dict[str, Any], server: str) -> Shape:
    try:
        return shape.model_validate(reply)
    except ValidationError as error:  # its text quotes the reply
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BadReply(f"{server} sent an unusable reply ({where}: {first['msg']}).") from None
