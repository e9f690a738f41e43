"""verl's real trainer, data loading, agent loop, reward worker and queue. Only what needs a GPU is replaced."""

import asyncio
import random
import shlex
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import hydra
import transfer_queue as tq
from omegaconf import OmegaConf
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.trainer.ppo.v1 import get_trainer_cls
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopWorkerTQ
from verl.workers.rollout.replica import TokenOutput

from tests.adapters import tiny

EXAMPLES = Path(__file__).parents[2] / "examples"
KWARGS = "++trainer.v1.sampler.sampler_kwargs"


def example_config(model, *overrides):
    """The config that examples/train_verl.sh makes."""
    command = (EXAMPLES / "train_verl.sh").read_text().partition("main_ppo")[2]
    example = shlex.split(command.replace("\\\n", "").replace("$here", str(EXAMPLES)))[:-1]
    small = [f"actor_rollout_ref.model.path={model}", "data.dataloader_num_workers=0", "trainer.save_freq=-1"]
    small += ["transfer_queue.enable=True", "transfer_queue.backend.SimpleStorage.num_data_storage_units=1"]
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", [*example, *small, *overrides])
    OmegaConf.resolve(config)
    return config


class Generator:
    """Says "good" more often as training goes on."""

    def __init__(self, trainer):
        self.trainer, self.random, self.fails = trainer, random.Random(0), lambda: False

    async def generate(self, **_):
        if self.fails():
            raise RuntimeError("the engine lost this rollout")
        words = ["good"] * self.trainer.global_steps + self.random.choices(tiny.WORDS, k=self.random.randint(1, 6))
        tokens = self.trainer.tokenizer.encode(" ".join(["<think> good good </think>", *words, "<end>"]))
        versions = dict.fromkeys(("min_global_steps", "max_global_steps"), self.trainer.global_steps)
        return TokenOutput(token_ids=tokens, log_probs=[-1.0] * len(tokens), extra_fields=versions)


class Rollout:
    """The agent loop and reward workers, in this process."""

    def __init__(self, trainer):
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.generator = Generator(trainer)
        rewards = SimpleNamespace(compute_score=SimpleNamespace(remote=RewardLoopWorker(trainer.config).compute_score))
        self.worker = AgentLoopWorkerTQ.__ray_actor_class__(trainer.config, self.generator, None, [rewards])

    def generate_sequences(self, batch):
        async def generate():
            await self.worker.generate_sequences(batch)
            await asyncio.gather(*self.worker.background_tasks)

        self.loop.run_until_complete(generate())


def make_trainer(config, step=0):
    class Trainer(get_trainer_cls(config.trainer.v1.trainer_mode)):
        def _balance_batch(self, batch, metrics):
            return batch

        def _update_actor(self, batch, metrics):
            fields = ["uid", "raw_prompt", "responses", "advantages"]
            data = tq.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=fields)
            groups = defaultdict(list)
            for uid, prompt, tokens, advantages in zip(*(data[field] for field in fields), strict=True):
                groups[uid].append((prompt, self.tokenizer.decode(tokens[:-1]), advantages[0].item()))
            self.updates += [(self.global_steps, *zip(*group, strict=True)) for group in groups.values()]
            return batch

    config.algorithm.rollout_correction.bypass_mode = True  # No actor to recompute log-probs.
    config.actor_rollout_ref.rollout.calculate_log_probs = True
    trainer = Trainer(config)
    trainer._init_tokenizer()
    trainer._init_dataloader()
    trainer._init_dump_executor()
    trainer.checkpoint_manager, trainer.reward_loop_manager = MagicMock(), MagicMock()
    trainer.resource_pool_manager = SimpleNamespace(get_n_gpus=lambda: 1)
    trainer.global_steps, trainer.updates = step, []
    return trainer
