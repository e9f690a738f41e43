"""Read rollouts out of a TRL trainer, which hands a reward function less than it knows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from transformers.utils import get_json_schema

from ..schemas import Message, Reasoning, message_answer, without_reasoning
from ..schemas.messages import REASONING_KEYS
from .decoding import RolloutDecoder
from .rollouts import SampledRollout, Turn
from .trl_tools import forgiving, portable

_NOTHING: Sequence[Any] = (None, None, None)


class RolloutReader:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self._schema = cache(get_json_schema)
        self._generated: Sequence[Any] = _NOTHING
        self._inputs: Sequence[Any] = ()
        self.obey("tagged")
        # `RLOOTrainer` has no tools, environments, `rollout_func` or mask.
        self._has_turns = hasattr(trainer, "rollout_func")
        self._tools = trainer.tools if self._has_turns else None
        generate, calculate = trainer._generate, trainer._calculate_rewards

        # Only here are the prompts' tokens, and the mask that is a `rollout_func`'s `env_mask` or the tools' own.
        def watched(*args: Any, **kwargs: Any) -> Any:
            with forgiving(trainer, self.tokenizer):
                output = generate(*args, **kwargs)
            self._generated = output[:3] if self._has_turns else (*output[:2], None)
            return output

        def given(inputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            self._inputs = inputs
            return calculate(inputs, *args, **kwargs)

        trainer._generate, trainer._calculate_rewards = watched, given

    def asked(self, prompts: list[Any]) -> list[Any]:
        """The prompts as the dataset has them, before an environment's first message was added."""
        if not (self._has_turns and self._trainer.environments and len(self._inputs) == len(prompts)):
            return prompts
        return [row.get("prompt", [{"role": "user", "content": ""}]) for row in self._inputs]

    def obey(self, reasoning: Reasoning) -> None:
        self._decoder = RolloutDecoder(self.tokenizer, reasoning)

    def tools(self, position: int | None = None) -> list[dict[str, Any]]:
        """The schemas that this rank's rollout at `position` was offered. With none, those of every environment."""
        trainer, tools = self._trainer, self._tools
        if position is not None and self._has_turns and trainer.environments:
            tools = trainer._env_tools[trainer._batch_environments[position]]
        return [self._schema(tool) if callable(tool) else tool for tool in tools or []]

    def read(self, prompts: list[Any], completions: list[Any], tokens: list[list[int]]) -> Iterator[SampledRollout]:
        prompt_ids, _, masks = self._generated if self._generated[1] == tokens else _NOTHING
        parses = any(getattr(self.tokenizer, name, None) for name in ("response_template", "response_schema"))
        ending = ""
        for n, prompt in enumerate(prompts):
            if prompt_ids:
                ending = self._decoder.ending(prompt_ids[n])
            elif n == 0 or prompt != prompts[n - 1]:  # The caller is not the trainer.
                ending = self._rendered(prompt)
            mask = masks[n] if masks else None
            rollout = self._decoder.rollout(tokens[n], ending, mask)
            if parses and self._has_turns and not isinstance(prompt, str) and (self._tools or len(rollout.turns) == 1):
                rollout = replace(rollout, turns=self._with_calls(completions[n], rollout.turns, ending))
            yield replace(rollout, unfinished=self._cut(rollout, len(tokens[n])))

    def _with_calls(self, parsed: list[Turn], decoded: list[Turn], ending: str) -> list[Turn]:
        """TRL's messages have the calls and their ids, but its parsers pass on reasoning that they fail to find."""
        answers = [turn["content"] for turn in decoded if turn["role"] == "assistant"]
        aligned = len(answers) == sum(message["role"] == "assistant" for message in parsed)
        turns, remaining, reasoning = [], iter(answers), self._decoder.reasoning
        for message in parsed:
            if message["role"] != "assistant":
                turns.append(message)
                continue
            turn = {key: value for key, value in message.items() if key not in REASONING_KEYS}
            if not self._tools:  # Nothing ran it, so it is only text.
                turn.pop("tool_calls", None)
            content = turn.get("content") or ""
            if not aligned:
                content = message_answer(Message(role="assistant", content=content, reasoning=""), reasoning, ending)
            elif (answer := next(remaining)) and (turn.get("tool_calls") or self._holds_reasoning(answer, message)):
                content = without_reasoning(content, "none" if reasoning == "none" else "tagged")
            else:
                content = answer
            turns.append(turn | {"content": content})
        return list(map(portable, turns))

    def _holds_reasoning(self, answer: str, message: Turn) -> bool:
        """Whether the tokenizer's parser knows a marking that we do not."""
        found = [str(message.get(key) or "").strip() for key in REASONING_KEYS]
        return self._decoder.reasoning != "none" and any(text and text in answer for text in found)

    def _cut(self, rollout: SampledRollout, length: int) -> bool:
        trainer, last = self._trainer, rollout.turns[-1]
        # TRL drops a tool's result that would not fit, and ends the rollout there.
        if self._tools and (last["role"] != "assistant" or last.get("tool_calls")):
            return True
        if rollout.tokens and rollout.tokens[-1] in (*trainer.eos_token_ids, self.tokenizer.pad_token_id):
            return False
        # These can end a rollout early without such a token.
        scripted = self._has_turns and trainer.rollout_func
        stops_otherwise = scripted or any("stop" in key for key in trainer.args.generation_kwargs or {})
        return not stops_otherwise or length >= (trainer.args.max_completion_length or length + 1)

    def _rendered(self, prompt: Any) -> str:
        if isinstance(prompt, str):
            return prompt
        options = {"chat_template": getattr(self._trainer, "chat_template", None), **self._trainer.chat_template_kwargs}
        options |= {"tokenize": False, "add_generation_prompt": True}
        return str(self._trainer.processing_class.apply_chat_template(prompt, **options))
