"""The training runs: seeds under the real service, and a control whose rewards say nothing about its rollouts."""

import json
import random

from rcrl_client.adapters.trl import RcrlReward
from rcrl_trainer.folder import checkpoint_steps
from rcrl_trainer.grpo_config import grpo_config
from rcrl_trainer.training import Policy, train

REWARDS = "rewards.jsonl"


def train_seed(recipe, output):
    """What `rcrl-train run` does, with each step's rewards also written down."""

    class Recorded(RcrlReward):
        def __call__(self, trainer_state, **batch):
            rewards = super().__call__(**batch)
            if self._trainer.model.training:
                with (output / REWARDS).open("a") as file:
                    print(json.dumps([trainer_state.global_step, rewards]), file=file)
            return rewards

    train(recipe, output, reward_type=Recorded)


def train_control(recipe, output, seed_output):
    """The same recipe, where each group gets the rewards of that step of a real run, in a random order."""
    if recipe.steps in checkpoint_steps(output):
        return
    recorded = dict(map(json.loads, (seed_output / REWARDS).read_text().splitlines()))
    shuffler = random.Random(recipe.seed)

    def shuffled(trainer_state, **_):
        rewards, size = recorded[trainer_state.global_step], recipe.group_size
        return [
            reward for first in range(0, len(rewards), size) for reward in shuffler.sample(rewards[first:][:size], size)
        ]

    recipe = recipe.model_copy(update={"probes": recipe.probes.model_copy(update={"count": 0})})
    Policy(recipe).trainer(grpo_config(recipe, output, ranks=1), shuffled).train()
