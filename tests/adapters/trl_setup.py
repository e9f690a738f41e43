"""A real GRPOTrainer on the tiny policy. As a script, it is one rank of the two-process test."""

import gc
import json
import os
import sys
from pathlib import Path

from accelerate import PartialState
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

from rcrl_client import Client, RcrlError
from rcrl_client.adapters.trl import RcrlReward
from tests.adapters import tiny

PROBES = {"eval_on_start": True, "eval_strategy": "steps", "eval_steps": 2, "num_generations_eval": 1}


class Recorded(RcrlReward):
    """Keeps what this rank was asked and what it answered."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.calls = []

    def __call__(self, prompts, completions, completion_ids, trainer_state, **rest):
        rewards = super().__call__(prompts, completions, completion_ids, **rest)
        texts = tiny.tokenizer().batch_decode(completion_ids, skip_special_tokens=True)
        call = {"step": trainer_state.global_step, "training": self._trainer.model.training}
        self.calls.append(call | {"prompts": prompts, "texts": texts, "rewards": rewards})
        return rewards


def make_trainer(reward, folder, rows=None, trainer_options=None, *, rloo=False, **config):
    """`reward` may be a list of them."""
    rewards = reward if isinstance(reward, list) else [reward]
    trainer_type, config_type = (RLOOTrainer, RLOOConfig) if rloo else (GRPOTrainer, GRPOConfig)
    rows = rows or [{"prompt": tiny.chat("write sea")}] * 6  # One prompt, so only position can tell groups apart.
    probes = [{**rows[0], "prompt": tiny.chat(f"write {word}")} for word in ("fox", "hill", "rain")]
    defaults = {
        "max_steps": 2,
        "num_generations": 4,
        "per_device_train_batch_size": 8,
        "per_device_eval_batch_size": 2,
        "max_completion_length": 8,
        "generation_kwargs": {"suppress_tokens": [5, 6]},  # Think tags.
        **({} if rloo else {"scale_rewards": "none"}),
        "logging_steps": 1,
        "save_strategy": "no",
    }
    fixed = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none", "disable_tqdm": True}
    trainer_options = {
        "processing_class": tiny.tokenizer(),
        "eval_dataset": Dataset.from_list(probes),
        "train_dataset": Dataset.from_list(rows),
    } | (trainer_options or {})
    trainer = trainer_type(
        model=tiny.policy(len(trainer_options["processing_class"])),
        reward_funcs=list(rewards),
        args=config_type(str(folder), **defaults | fixed | config),
        **trainer_options,
    )
    for each in rewards:
        each.attach(trainer)
    return trainer


def one_rank(folder):
    reward = Recorded("two-ranks", rubric=tiny.RUBRIC, steps_per_stage=1, reasoning="none")
    trainer = make_trainer(reward, folder, per_device_train_batch_size=6, **PROBES)  # AAAABB and BBCCCC.
    trainer.train()
    report = {"calls": list(reward.calls), "logs": trainer.state.log_history}
    if trainer.accelerator.is_main_process:
        report["groups"] = Client().get_run("two-ranks").groups
        Client().delete_run("two-ranks")
    try:
        trainer.evaluate()
    except RcrlError as error:
        report["error"] = error.code
    Path(folder, f"rank{os.environ['RANK']}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    one_rank(sys.argv[1])
    # A rank that exits with its process group alive can abort. The trainer holds the group too, in a cycle.
    PartialState().wait_for_everyone()
    gc.collect()
    PartialState().destroy_process_group()
