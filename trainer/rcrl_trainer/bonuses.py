"""The paper's two bonuses. Each is computed by the policy and z-scored within its group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor

from .prompt_sets import Prompt, prompt_tokens

EPSILON = 1e-6
PROJECTED_SIZE = 256
RIDGE = 1.0
EXAMPLE = "Here is an example of a response to the request that follows.\n\n{example}\n\nThe request:\n\n"


@dataclass(frozen=True)
class Continuation:
    prompt: Prompt
    tokens: list[int]


def z_scores(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + EPSILON)


def leverage(vectors: Tensor) -> Tensor:
    """h' (ridge I + sum of h h')^-1 h for each row h: how little of it the other rows cover."""
    covariance = RIDGE * torch.eye(vectors.shape[1], dtype=vectors.dtype) + vectors.T @ vectors
    solved: Tensor = torch.linalg.solve(covariance, vectors.T)
    return (vectors * solved.T).sum(dim=1)


@cache
def projection(hidden_size: int) -> Tensor:
    """A Gaussian matrix with unit columns, the same on every rank and after a resume."""
    gaussian = torch.randn(hidden_size, PROJECTED_SIZE, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.normalize(gaussian, dim=0)


def with_example(prompt: Prompt, example: str) -> Prompt:
    """The prompt, with `example` shown ahead of its last message."""
    lead = EXAMPLE.format(example=example)
    if isinstance(prompt, str):
        return lead + prompt
    content = prompt[-1]["content"]
    led = lead + content if isinstance(content, str) else [{"type": "text", "text": lead}, *content]
    return [*prompt[:-1], prompt[-1] | {"content": led}]


class Bonuses:
    """`exploration` and `usefulness` are TRL reward functions. A rank runs the policy for its own rollouts only."""

    trainer: Any  # set once the trainer, which needs these functions, exists

    def exploration(self, prompts: list[Prompt], completion_ids: list[list[int]], **_: Any) -> list[float]:
        return self._bonus(prompts, completion_ids, self._embedding, leverage)

    def usefulness(self, prompts: list[Prompt], completion_ids: list[list[int]], **_: Any) -> list[float]:
        def drops(losses: Tensor) -> Tensor:
            # losses[i, j] is j's loss with i as the example; losses[j, j] is its loss with none.
            return (losses.diagonal() - losses).sum(dim=1)

        return self._bonus(prompts, completion_ids, self._losses_given, drops)

    def _bonus(
        self,
        prompts: list[Prompt],
        completion_ids: list[list[int]],
        measure: Callable[[Sequence[Continuation], int], Tensor],
        combine: Callable[[Tensor], Tensor],
    ) -> list[float]:
        """`measure` gives a row for one rollout of a group; `combine` turns a group's rows into its bonuses."""
        model, size = self.trainer.model, self.trainer.num_generations
        if not model.training:
            return [0.0] * len(prompts)
        rollouts = gather_object([Continuation(*pair) for pair in zip(prompts, completion_ids, strict=True)])
        first = self.trainer.accelerator.process_index * len(prompts)
        own = range(first, first + len(prompts))
        model.eval()
        try:
            with torch.no_grad(), self.trainer.accelerator.autocast():
                rows = [measure(rollouts[i - i % size :][:size], i % size).tolist() for i in own]
        finally:
            model.train()
        groups = torch.tensor(gather_object(rows), dtype=torch.float64).split(size)
        return torch.cat([z_scores(combine(group)) for group in groups])[own.start : own.stop].tolist()

    def _embedding(self, group: Sequence[Continuation], position: int) -> Tensor:
        rollout = group[position]
        states = self._policy.base_model(self._tokens(rollout.prompt, rollout), use_cache=False).last_hidden_state
        mean = states[0, -len(rollout.tokens) :].float().mean(dim=0).cpu()
        # Autocast would round the product, and siblings' embeddings differ only in its low digits.
        return torch.nn.functional.normalize(mean, dim=0).double() @ projection(len(mean)).double()

    def _losses_given(self, group: Sequence[Continuation], position: int) -> Tensor:
        example = self.trainer.processing_class.decode(group[position].tokens, skip_special_tokens=True)
        prompt = group[position].prompt
        shown = with_example(prompt, example)
        return torch.stack([self._loss(prompt if j == position else shown, sibling) for j, sibling in enumerate(group)])

    def _loss(self, prompt: Prompt, rollout: Continuation) -> Tensor:
        tokens, length = self._tokens(prompt, rollout), len(rollout.tokens)
        logits = self._policy(tokens[:, :-1], use_cache=False, logits_to_keep=length).logits
        return torch.nn.functional.cross_entropy(logits[0].float(), tokens[0, -length:])

    def _tokens(self, prompt: Prompt, rollout: Continuation) -> Tensor:
        head = prompt_tokens(self.trainer.processing_class, prompt, self.trainer.chat_template_kwargs)
        return torch.tensor([head + rollout.tokens], device=self.trainer.accelerator.device)

    @property
    def _policy(self) -> Any:
        """The transformers model, whose layers hold the LoRA weights."""
        return self.trainer.model.get_base_model()
