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
from .core import RunSession
from .datasets import RowSizes, check_columns, check_rows, check_text_only
from .decoding import RolloutDecoder
from .logs import ProbeLog, figures_by_set, log, prefixed, warn_of_gaps
from .preflight import TrainingShape, check_group_size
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
        self._validated = self._arrived = 0
        self._probes: ProbeLog
        _take_over_rewards(self._trainer.config)

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[Any, dict[str, Any]]:
        # verl counts training steps from 1, and labels a validation with the number of steps done.
        split: Split = "eval" if partition_id == "val" else "train"
        step = global_steps - (split == "train")
        if not self._started:
            self._start(step)
        step = self._session.step_of(step)
        batch, metrics = super().sample(global_steps=global_steps, partition_id=partition_id, batch_size=batch_size)
        if batch.keys:
            metrics |= self._score(batch, step, split)
        if split == "eval":
            self._validated += batch_size
            # verl drops a validation batch's metrics, and the win rate needs all of the batches.
            if self._validated >= len(self._trainer.val_dataset):
                self._log_validation(step, global_steps)
        return batch, metrics

    def _log_validation(self, step: int, global_steps: int) -> None:
        evaluations = self._probes.evaluations(step)
        warn_of_gaps(evaluations)
        if figures := figures_by_set(evaluations):
            figures["probes_left_out"] += self._validated - self._arrived  # Generation failed for these.
            self._trainer.logger.log(data=prefixed(figures, "val-rcrl"), step=global_steps)
        self._probes, self._validated, self._arrived = self._session.probe_log(), 0, 0

    def _start(self, step: int) -> None:
        trainer, config, session = self._trainer, self._trainer.config, self._session
        self._tools = getattr(trainer.train_dataset, "tool_schemas", None) or []
        sizes, self._fields = RowSizes(), {}
        media = [config.data.get(f"{kind}_key") or f"{kind}s" for kind in ("image", "video", "audio")]
        for split, dataset in (("train", trainer.train_dataset), ("eval", trainer.val_dataset)):
            check_text_only(getattr(dataset, "dataframe", dataset), config.data.prompt_key, media)
            check_columns(dataset, session.functions, "data_source", "reward_model")  # verl's reward loop reads those.
            sizes |= check_rows(dataset, session.columns, session.functions, self._tools)
            self._fields[split] = session.needed(dataset[0]) + (["agent_name", "extra_info"] if self._tools else [])
        self._fields["eval"].append("data_source")
        self._several_sets = len({row["data_source"] for row in getattr(dataset, "dataframe", dataset)}) > 1
        estimator = str(config.algorithm.adv_estimator)
        divides = estimator.startswith(("grpo", "gdpo")) and config.algorithm.norm_adv_by_std_in_grpo
        shape = TrainingShape(
            group_size=config.actor_rollout_ref.rollout.n,
            prompt_tokens=config.data.max_prompt_length,
            rollout_tokens=config.actor_rollout_ref.rollout.response_length,
            known_tokens=sizes.known_tokens,
            steps=trainer.total_training_steps,
            own_criteria=session.columns.criteria is not None,
            own_verdicts_per_view=sizes.verdicts_per_view,
            divides=divides or estimator.startswith(("gae", "gdpo", "reinforce_plus_plus")),  # These whiten a batch.
            stop_dividing="algorithm.norm_adv_by_std_in_grpo=False" if divides else None,
        )
        only_validates = config.trainer.val_only and config.trainer.val_before_train
        run = session.visit(shape, step) if only_validates else session.start(shape, step)
        self._probes = session.probe_log()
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
        sampled = self._groups(finals, split)
        scored = self._session.score(sampled, step, split)
        if split == "eval":
            self._probes.add(sampled, scored.progress)
            self._arrived += len(sampled)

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

    def _groups(self, finals: list[list[dict[str, Any]]], split: Split) -> list[SampledGroup]:
        columns, by_source = self._fields[split], split == "eval" and self._several_sets
        outputs = [output for group in finals for output in group]
        prompts = [prompt for group in finals for prompt in [plain(group[0]["raw_prompt"])] * len(group)]
        rows = [{name: plain(output[name]) for name in columns} for output in outputs]
        rollouts = iter(self._session.functions.apply(prompts, list(map(self._rollout, outputs)), rows))
        return [
            SampledGroup(
                plain(group[0]["raw_prompt"]),
                [next(rollouts) for _ in group],
                self._session.columns.read(group[0], self._offered(group[0]))
                | ({"probe_set": str(plain(group[0]["data_source"]))} if by_source else {}),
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
