"""A sampler for verl's v1 trainer, the one hook that sees whole groups and the step."""

from collections import defaultdict
from typing import Any

import torch
import transfer_queue as tq
from omegaconf import OmegaConf
from tensordict import TensorDict
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer, ReplayBufferAsync

from ..errors import TrainingStopped
from ..schemas import Split
from .columns import Row, plain
from .core import RunSession, log
from .decoding import RolloutDecoder
from .preflight import TrainingShape, check_columns, check_group_size, check_rows
from .rollouts import SampledGroup, SampledRollout

PATH = f"pkg://{__name__}"


def sampler(**arguments: Any) -> Any:
    """What `custom_sampler.name` names. verl would accept the wrong base class for its mode without a word."""
    return (_Sync if arguments["trainer_mode"] == "sync" else _Async)(**arguments)


def placeholder(*, sampler_runs: bool = False, **_: Any) -> dict[str, float]:
    """The per-rollout reward that verl insists on. The sampler installs it, and overwrites what it returns."""
    if not sampler_runs:
        raise TrainingStopped(
            "rcrl's placeholder is running without its sampler, so every reward would be 0. Set "
            f"trainer.v1.sampler.custom_sampler.path={PATH} and trainer.v1.sampler.custom_sampler.name=sampler",
            "no_sampler",
        )
    return {"score": 0.0}


class _Sync(ReplayBuffer):  # type: ignore[misc]
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        # A sampler is handed no config, tokenizer or logger, but `refill_fn` is the trainer's method.
        self._trainer: Any = getattr(arguments.get("refill_fn"), "__self__", None)
        if self._trainer is None:
            raise TrainingStopped("this verl builds its sampler differently from 0.9.1; install that", "version")
        options: Any = OmegaConf.to_container(arguments["sampler_kwargs"], resolve=True)
        if "run" not in options:
            raise TrainingStopped("name the run: +trainer.v1.sampler.sampler_kwargs.run=NAME", "no_run")
        self._session = RunSession(str(options.pop("run")), **options)
        self._started = False
        self._validated = 0
        _take_over_rewards(self._trainer.config)

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[Any, dict[str, Any]]:
        # verl counts training steps from 1, and labels a validation with the number of steps done.
        split: Split = "eval" if partition_id == "val" else "train"
        step = global_steps - (split == "train")
        if not self._started:
            self._start(step)
        batch, metrics = super().sample(global_steps=global_steps, partition_id=partition_id, batch_size=batch_size)
        if batch.keys:
            metrics |= self._score(batch, step, split)
        if split == "eval":
            self._validated += batch_size
            # verl drops a validation batch's metrics, and the win rate needs all of the batches.
            if self._validated >= len(self._trainer.val_dataset):
                self._validated = 0
                if progress := self._session.progress(step):
                    self._trainer.logger.log(data={f"val-{key}": each for key, each in progress.items()}, step=step)
        return batch, metrics

    def _start(self, step: int) -> None:
        trainer, config, session = self._trainer, self._trainer.config, self._session
        self._tools = getattr(trainer.train_dataset, "tool_schemas", None) or []
        known_tokens, self._fields = 0, {}
        for split, dataset in (("train", trainer.train_dataset), ("eval", trainer.val_dataset)):
            check_columns(dataset, session.functions, "data_source", "reward_model")  # verl's reward loop reads those.
            known_tokens = max(known_tokens, check_rows(dataset, session.columns, session.functions, self._tools))
            self._fields[split] = session.needed(dataset[0]) + (["agent_name", "extra_info"] if self._tools else [])
        algorithm = config.algorithm
        divides = str(algorithm.adv_estimator).startswith("grpo") and algorithm.norm_adv_by_std_in_grpo
        shape = TrainingShape(
            group_size=config.actor_rollout_ref.rollout.n,
            prompt_tokens=config.data.max_prompt_length,
            rollout_tokens=config.actor_rollout_ref.rollout.response_length,
            known_tokens=known_tokens,
            steps=trainer.total_training_steps,
            own_criteria=session.columns.criteria is not None,
            stop_dividing="algorithm.norm_adv_by_std_in_grpo=False" if divides else None,
        )
        # Only validating an old checkpoint must not erase the history after it.
        run = session.start(shape, step, rewind=not config.trainer.val_only)
        self._decoder = RolloutDecoder(trainer.tokenizer, run.settings.reasoning)
        self._started = True

    def _score(self, batch: Any, step: int, split: Split) -> dict[str, float]:
        fields = sorted({"raw_prompt", "prompts", "responses", "response_mask", *self._fields[split]})
        data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=fields)
        outputs = [
            dict(zip(fields, cells, strict=True)) for cells in zip(*(data[field] for field in fields), strict=True)
        ]
        groups = _sessions(batch.keys)
        finals = [[outputs[rows[-1]] for rows in sessions] for sessions in groups]
        scored = self._session.score(self._groups(finals, self._fields[split]), step, split)

        scores = [torch.zeros(len(output["responses"])) for output in outputs]
        for sessions, rewards in zip(groups, scored.rewards, strict=True):
            # verl takes no baseline from a group of one, so its reward would be its advantage.
            if len(sessions) > 1 or split == "eval":
                for rows, reward in zip(sessions, rewards, strict=True):
                    for row in rows:
                        scores[row][-1] = reward
        column = TensorDict({"rm_scores": torch.nested.as_nested_tensor(scores, layout=torch.jagged)}, len(scores))
        tq.kv_batch_put(keys=batch.keys, partition_id=batch.partition_id, fields=column)
        return scored.metrics

    def _groups(self, finals: list[list[dict[str, Any]]], columns: list[str]) -> list[SampledGroup]:
        outputs = [output for group in finals for output in group]
        prompts = [prompt for group in finals for prompt in [plain(group[0]["raw_prompt"])] * len(group)]
        rows = [{name: plain(output[name]) for name in columns} for output in outputs]
        rollouts = iter(self._session.functions.apply(prompts, list(map(self._rollout, outputs)), rows))
        return [
            SampledGroup(
                plain(group[0]["raw_prompt"]),
                [next(rollouts) for _ in group],
                self._session.columns.read(group[0], self._offered(group[0])),
            )
            for group in finals
        ]

    def _rollout(self, output: Row) -> SampledRollout:
        tokens, mask = output["responses"].tolist(), output["response_mask"].tolist()
        # verl does not keep the reason why generation ended.
        full = len(tokens) >= self._trainer.config.actor_rollout_ref.rollout.response_length
        unfinished = full and not (mask[-1] and self._decoder.stopped(tokens))
        ending = self._decoder.ending(output["prompts"].tolist())
        return self._decoder.rollout(tokens, ending, mask, unfinished=unfinished)

    def _offered(self, output: Row) -> list[Any]:
        """The tools that the row's agent loop showed the policy."""
        if not self._tools or output["agent_name"] == "single_turn_agent":
            return []
        chosen = plain(output["extra_info"]).get("tool_selection")
        return [tool for tool in self._tools if not chosen or tool["function"]["name"] in chosen]


class _Async(_Sync, ReplayBufferAsync):  # type: ignore[misc]
    """The same scoring over the asynchronous modes' sampling."""


def _sessions(keys: list[str]) -> list[list[list[int]]]:
    """Row numbers by group, then by session, then in the order written. A key is `{uid}_{session}_{index}`."""
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    parts = [key.rsplit("_", 2) for key in keys]
    for row, (uid, session, _) in sorted(enumerate(parts), key=lambda item: int(item[1][2])):
        groups[uid][session].append(row)
    return [list(sessions.values()) for sessions in groups.values()]


def _take_over_rewards(config: Any) -> None:
    """Check the config, and install the placeholder before verl's reward workers start."""
    check_group_size(config.actor_rollout_ref.rollout.n)
    function = config.reward.custom_reward_function
    if config.reward.reward_model.enable or (function.path and function.name != "placeholder"):
        raise TrainingStopped(
            "rcrl writes each rollout's whole reward, so it cannot run beside another: unset "
            "reward.custom_reward_function.path and reward.reward_model.enable",
            "other_reward",
        )
    ours = {"path": PATH, "name": "placeholder", "reward_kwargs": {"sampler_runs": True}}
    OmegaConf.update(config, "reward.custom_reward_function", ours, force_add=True)
    for setting in ("algorithm.filter_groups.enable", "trainer.v1.sampler.sync_refill_failed_groups"):
        if OmegaConf.select(config, setting):
            log.warning("rcrl: verl ignores %s under a custom sampler", setting)
