"""One training run, from its recipe to its last checkpoint."""

import gc
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from transformers import AutoTokenizer, PrinterCallback, ProgressCallback
from trl import GRPOConfig, GRPOTrainer

from rcrl_client import Client, local_service
from rcrl_client.adapters.ranks import on_first_rank
from rcrl_client.adapters.trl import RcrlReward
from rcrl_client.launch import LocalService

from .bonuses import Bonuses
from .cards import Card, place_judge, require_triton
from .folder import claim, save_recipe
from .grpo_config import grpo_config, lora_config
from .monitor import Monitor, ProgressBar, log_repetition
from .prompt_sets import prompt_sets
from .recipe import Recipe
from .resuming import resumed_settings

LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_", "ACCELERATE_")


def train(
    recipe: Recipe,
    output: Path,
    url: str | None = None,
    reward_type: type[RcrlReward] = RcrlReward,
    check_memory: bool = True,
    amend: bool = False,
) -> None:
    """Train, or resume, in `output`. With no `url`, a service runs for as long as training does.

    `amend` lets a resume change the run's rubric to the recipe's, and its judge to the service's.
    """
    config = grpo_config(recipe, output, ranks=int(os.environ.get("WORLD_SIZE", 1)))
    _train(recipe, config, url, reward_type, check_memory, amend)
    # A rank that exits with its process group alive can abort, and the launcher then reports a failed run.
    PartialState().wait_for_everyone()
    gc.collect()  # The trainer holds the group too, in a reference cycle.
    PartialState().destroy_process_group()


def _train(
    recipe: Recipe, config: GRPOConfig, url: str | None, reward_type: type[RcrlReward], check_memory: bool, amend: bool
) -> None:
    output = Path(config.output_dir)
    policy, say = Policy(recipe), PartialState().print
    with ExitStack() as stack:
        start = on_first_rank(lambda: stack.enter_context(claim(recipe, output)))
        if start.step >= recipe.steps:
            say(f"{start.checkpoint} is at step {start.step} already. Raise --steps to train on.")
            return
        token, judge = None, place_judge(recipe.judge)
        card = _prepare_card(recipe, config)
        if url is None:
            if card and check_memory:
                card.require_room(judge)  # before the judge is downloaded
            service = on_first_rank(lambda: _start_service(judge, output, stack))
            url, token = service.url, service.token
        if card and check_memory:
            card.require_room()
        column = "criteria" if recipe.own_criteria else None
        settings = recipe.reward
        if start.checkpoint:
            client = stack.enter_context(Client(url, token))
            settings = on_first_rank(lambda: resumed_settings(client, start, recipe.reward, amend))
        reward = reward_type(start.run, url, token, criteria_column=column, scores=recipe.scores, **settings)
        # Probes are judged against step 0, so a resume has no use for a round at its own start.
        config.eval_on_start = bool(recipe.probes.count) and not start.checkpoint
        trainer = policy.trainer(config, reward)
        reward.attach(trainer)
        on_first_rank(lambda: save_recipe(recipe.model_copy(update={"run": start.run}), output))
        say(f"Run {start.run}: steps {start.step} to {recipe.steps}, in {output}")
        trainer.train(resume_from_checkpoint=start.checkpoint and str(start.checkpoint))
    say(f"The trained adapter is {output / f'checkpoint-{trainer.state.global_step}'}")


class Policy:
    """The model to train and its prompts. Making one checks the prompts, and does not yet load any weights."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._tokenizer = AutoTokenizer.from_pretrained(recipe.model, padding_side="left")
        self._rows, self._probes = prompt_sets(recipe, self._tokenizer)

    def trainer(self, config: GRPOConfig, reward: Callable[..., Any]) -> GRPOTrainer:
        bonuses = Bonuses()
        weights = {reward: 1.0, log_repetition: 0.0}
        weights |= {getattr(bonuses, name): weight for name, weight in self._recipe.bonuses if weight}
        config.reward_weights = list(weights.values())
        trainer = bonuses.trainer = GRPOTrainer(
            model=self._recipe.model,
            reward_funcs=list(weights),
            args=config,
            train_dataset=Dataset.from_list(self._rows, on_mixed_types="use_json"),
            eval_dataset=Dataset.from_list(self._probes, on_mixed_types="use_json") if self._probes else None,
            processing_class=self._tokenizer,
            peft_config=lora_config(self._recipe),
        )
        trainer.remove_callback(PrinterCallback)
        if trainer.pop_callback(ProgressCallback):
            trainer.add_callback(ProgressBar())
        # Ahead of the reporters (TensorBoard, W&B), so that they see what it adds.
        trainer.callback_handler.callbacks.insert(0, Monitor(Path(config.output_dir) / "metrics.jsonl"))
        return trainer


def _prepare_card(recipe: Recipe, config: GRPOConfig) -> Card | None:
    if config.use_cpu:
        return None
    require_triton()
    card = Card(recipe, config)
    card.size_vllm()
    return card


def _start_service(judge: dict[str, Any], output: Path, stack: ExitStack) -> LocalService:
    # A judge that inherited these would take itself for one of the trainer's ranks.
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(LAUNCHER_VARIABLES)}
    try:
        return stack.enter_context(local_service(output / "service.db", judge))
    finally:
        os.environ.update(hidden)
