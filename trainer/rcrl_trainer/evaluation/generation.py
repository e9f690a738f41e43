"""Run a model with transformers."""

import gc
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import logging

from rcrl_client.adapters.decoding import RolloutDecoder
from rcrl_client.cuda import cuda_fault

from .draws import Draw, Prompt, PromptTooLong, Sampling
from .models import Model


class Generator:
    """One model and its prompts, all of which are checked against its context before the weights load."""

    def __init__(self, model: Model, sampling: Sampling, prompts: Sequence[Prompt]) -> None:
        logging.disable_progress_bar()  # It would tear our own.
        weights = model.base or model.name
        has_tokenizer = (Path(model.name) / "tokenizer_config.json").is_file()
        self._name, self._sampling = model.name, sampling
        self._tokenizer = AutoTokenizer.from_pretrained(model.name if has_tokenizer else weights, padding_side="left")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        special = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        self._decoder = RolloutDecoder(self._tokenizer)
        self._texts = [self._render(prompt) for prompt in prompts]
        self._tokens = self._tokenizer(self._texts, add_special_tokens=not self._tokenizer.chat_template)["input_ids"]
        limit = getattr(AutoConfig.from_pretrained(weights).get_text_config(), "max_position_embeddings", None)
        for position, tokens in enumerate(self._tokens):
            if limit and len(tokens) + sampling.max_tokens > limit:
                sizes = f"{len(tokens)} tokens and up to {sampling.max_tokens} for the reply"
                raise PromptTooLong(position, f"takes {sizes}, but the context of {weights} is {limit}")
        self._network = _load(model)
        own_stops = self._network.generation_config.eos_token_id
        own_stops = own_stops if isinstance(own_stops, list) else [own_stops]
        self._stops = [token for token in {self._tokenizer.eos_token_id, *own_stops} if token is not None]
        randomness = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": sampling.top_k}
        # In place of the model's own settings, so that every model is sampled alike.
        self._network.generation_config = GenerationConfig(
            max_new_tokens=sampling.max_tokens,
            eos_token_id=self._stops,
            pad_token_id=self._tokenizer.pad_token_id,
            do_sample=sampling.temperature > 0,
            **(randomness if sampling.temperature else {}),
        )

    def generate(self, positions: Sequence[int], seed: int) -> list[Draw]:
        batch = self._tokenizer.pad({"input_ids": [self._tokens[p] for p in positions]}, return_tensors="pt")
        torch.manual_seed(seed)
        try:
            output = self._network.generate(**batch.to(self._network.device), use_cache=True)
        except torch.OutOfMemoryError:
            raise ValueError(f"{self._name} ran out of memory; run again with a lower --batch-size") from None
        replies = output[:, batch["input_ids"].shape[1] :].tolist()
        return [self._rollout(position, tokens) for position, tokens in zip(positions, replies, strict=True)]

    def close(self) -> None:
        """Give the memory back, for the next model and for a judge on the same GPU."""
        del self._network
        gc.collect()
        torch.cuda.empty_cache()

    def _rollout(self, position: int, tokens: list[int]) -> Draw:
        end = next((index for index, token in enumerate(tokens) if token in self._stops), len(tokens))
        return Draw(self._decoder.answer(tokens[:end], self._texts[position]), end, end < len(tokens))

    def _render(self, prompt: Prompt) -> str:
        if not self._tokenizer.chat_template:
            if not isinstance(prompt, str):
                raise ValueError(f"the prompts are chats, but {self._name} has no chat template")
            return self._as_text(prompt)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        rendered: str = self._tokenizer.apply_chat_template(
            [{**message, "content": self._as_text(message["content"])} for message in messages],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=self._sampling.thinking,
        )
        return rendered

    def _as_text(self, content: str) -> str:
        """Split each special token with a space, so that a story or a question cannot end its own turn."""
        return self._special.sub(lambda match: f"{match[0][0]} {match[0][1:]}", content)


def _load(model: Model) -> Any:
    if fault := cuda_fault():
        raise ValueError(fault)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = AutoModelForCausalLM.from_pretrained(model.base or model.name, dtype="auto", device_map=device)
    if model.base:
        from peft import PeftModel

        # Not merged: in half precision, merging rounds a small update away.
        network = PeftModel.from_pretrained(network, model.name).get_base_model()
    return network.eval()
