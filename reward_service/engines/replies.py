"""What the completions API and the chat API have in common."""

from typing import Annotated

from pydantic import BaseModel, Field

IMPOSSIBLE = -9999.0  # how both write minus infinity
# Rounding can leave a certain token just above 0. NaN fails the bound too.
Logprob = Annotated[float, Field(le=0.001)]


class _Details(BaseModel):
    cached_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int = 0
    prompt_tokens_details: _Details | None = None

    @property
    def computed_tokens(self) -> int | None:
        details = self.prompt_tokens_details
        return None if details is None or details.cached_tokens is None else self.prompt_tokens - details.cached_tokens
