"""Read OpenRLHF's command line, open the run to match, and write the agent file that its workers load."""

import argparse
import math
import re
import subprocess
import sys
import uuid
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from openrlhf.datasets.prompts_dataset import preprocess_data
from openrlhf.datasets.utils import blending_datasets
from openrlhf.utils import get_tokenizer

from ...errors import RcrlError, TrainingStopped
from ..core import RunSession
from ..datasets import check_columns, check_rows, check_text_only
from ..logs import figures_by_set, prefixed
from ..preflight import TrainingShape, check_group_size
from ..scores import anchored, by_name
from .handover import Handover, RowTable

USAGE = "python -m rcrl_client.adapters.openrlhf --rcrl.run NAME [--rcrl.SETTING VALUE ...] OPENRLHF_ARGUMENTS"
COLUMN_OPTIONS = ("criteria_column", "reference_column", "tools_column")
WORKER_OPTIONS = ("patience", "max_tied_groups", "scores", *COLUMN_OPTIONS)
AGENT_FILE = """from pathlib import Path

from rcrl_client.adapters.openrlhf.executor import RcrlExecutor


class AgentExecutor(RcrlExecutor):
    folder = Path(__file__).parent
"""
# OpenRLHF builds its parser under `__main__`, so the defaults of the options that matter here are repeated.
DEFAULTS: dict[str, Any] = {
    "actor.model_name_or_path": "",
    "algo.advantage.estimator": "gae",
    "ckpt.load_enable": False,
    "ckpt.path": "./ckpt/checkpoints_ppo_ray",
    "data.apply_chat_template": False,
    "data.image_key": "images",
    "data.input_key": "input",
    "data.input_template": "",
    "data.max_len": 2048,
    "data.max_samples": 10**8,
    "data.prompt_dataset": "",
    "data.prompt_probs": "",
    "data.prompt_split": "train",
    "eval.dataset": "",
    "eval.n_samples_per_prompt": 4,
    "eval.split": "train",
    "eval.temperature": 0.6,
    "rollout.batch_size": 1024,
    "rollout.max_new_tokens": 0,
    "rollout.n_samples_per_prompt": 1,
    "train.agent_func_path": "",
    "train.num_episodes": 1,
    "train.seed": 42,
    "use_ms": False,
}


def main(arguments: list[str]) -> int:
    try:
        theirs, session = prepare(arguments)
        status = subprocess.call([sys.executable, "-m", "openrlhf.cli.train_ppo_ray", *theirs])
        # No training step follows the last evaluation to carry its result.
        if status == 0 and (figures := figures_by_set(session.latest_evaluations(0))):
            print("rcrl: last evaluation:", prefixed(figures))
    except RcrlError as error:
        raise SystemExit(f"rcrl: {error}") from None
    return status


def prepare(arguments: list[str]) -> tuple[list[str], RunSession]:
    """Open the run, and return the arguments for `train_ppo_ray`."""
    options, theirs = _our_options(arguments)
    args = _their_options(theirs)
    for name in ("actor.model_name_or_path", "data.prompt_dataset"):
        if not args[name]:
            raise TrainingStopped(f"--{name} is missing", "usage")
    if args["train.agent_func_path"]:
        raise TrainingStopped("leave out --train.agent_func_path: rcrl brings its own executor", "usage")
    check_group_size(args["rollout.n_samples_per_prompt"])
    name, url = options.pop("run"), options.pop("url", None)
    options["scores"] = {score: anchored(str(source)) for score, source in by_name(options.get("scores")).items()}
    session = RunSession(name, url, **options)

    tokenizer = get_tokenizer(args["actor.model_name_or_path"], None)
    template = tokenizer.apply_chat_template if args["data.apply_chat_template"] else None

    def render(row: dict[str, Any], label_key: str | None = None) -> Any:
        return preprocess_data(row, args["data.input_template"], args["data.input_key"], label_key, template)

    rows = _rows(args, args["data.prompt_dataset"], args["data.prompt_split"], args["data.prompt_probs"] or None)
    probe_rows = _rows(args, args["eval.dataset"], args["eval.split"], None)
    for dataset in (rows, probe_rows):
        check_text_only(dataset, args["data.input_key"], [args["data.image_key"]])
        check_columns(dataset, session.functions, args["data.input_key"], *session.columns.names)
    sizes = check_rows(rows, session.columns, session.functions)
    sizes |= check_rows(probe_rows, session.columns, session.functions)
    columns = session.needed(rows[0])
    check_columns(probe_rows, session.functions, *columns[:1])
    prompts = [render(row)[0] for row in rows]
    probes = [render(row, next(iter(columns), None)) for row in probe_rows]
    if shared := {prompt for prompt, _ in probes}.intersection(prompts):
        message = f"{len(shared)} prompt(s) of --eval.dataset are training prompts too; workers tell the two by text"
        raise TrainingStopped(message, "probes_overlap")

    longest = len(getattr(tokenizer, "tokenizer", tokenizer).encode(max(prompts, key=len)))
    table = RowTable.of(
        columns, zip([*prompts, *(prompt for prompt, _ in probes)], chain(rows, probe_rows), strict=True)
    )
    shape = replace(
        _shape(args, prompts, longest),
        known_tokens=sizes.known_tokens,
        own_criteria=bool(session.columns.criteria),
        own_verdicts_per_view=sizes.verdicts_per_view,
    )
    sources = [str(row.get("datasource") or "default") for row in probe_rows]
    named: list[str | None] = [*sources] if len(set(sources)) > 1 else [None] * len(sources)
    step = _first_step(args)
    before, _, after = render({args["data.input_key"]: "\0"})[0].partition("\0")
    handover = Handover(
        run=session.start(shape, step),
        shape=shape,
        first_step=step,
        url=session.url,
        options={key: options[key] for key in WORKER_OPTIONS if key in options},
        wrapping=(before, after),
        rows=table,
        probes=probes,
        probe_sets={prompt: source for (prompt, _), source in zip(probes, named, strict=True)},
        probe_size=args["eval.n_samples_per_prompt"],
        probe_temperature=args["eval.temperature"],
    )
    # A folder for each launch, or the workers of a displaced training could take the new one's fingerprint.
    folder = Path(args["ckpt.path"], "rcrl", name, uuid.uuid4().hex[:8]).resolve()
    folder.mkdir(parents=True)
    (folder / "handover.json").write_text(handover.model_dump_json(), "utf-8")
    (folder / "agent.py").write_text(AGENT_FILE, "utf-8")
    label = ["--data.label_key", table.label] if table.label else []
    return [*theirs, *label, "--train.agent_func_path", str(folder / "agent.py")], session


def _our_options(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    parser = argparse.ArgumentParser(usage=USAGE, allow_abbrev=False)
    texts = {"--rcrl.run", "--rcrl.url", *(f"--rcrl.{name}" for name in COLUMN_OPTIONS)}
    for flag in texts | {each.partition("=")[0] for each in arguments if each.startswith("--rcrl.")}:
        parser.add_argument(flag, type=str if flag in texts else _value, required=flag == "--rcrl.run")
    ours, theirs = parser.parse_known_args(arguments)
    options = {key.removeprefix("rcrl."): value for key, value in vars(ours).items() if value is not None}
    if "token" in options:
        parser.error("workers read the token from RCRL_TOKEN or RCRL_TOKEN_FILE, not from the command line")
    return options, theirs


def _value(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError("is not a YAML value") from None


def _their_options(arguments: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(usage=USAGE, allow_abbrev=False)
    for name, default in DEFAULTS.items():
        how: dict[str, Any] = {"action": "store_true"} if default is False else {"type": type(default)}
        parser.add_argument(f"--{name}", default=default, **how)
    args = vars(parser.parse_known_args(arguments)[0])
    if "{}" not in args["data.input_template"]:  # As OpenRLHF does.
        args["data.input_template"] = ""
    return args


def _rows(args: dict[str, Any], source: str, split: str, shares: str | None) -> Any:
    if not source:
        return []
    silent = SimpleNamespace(print=lambda _: None, is_rank_0=bool, args=SimpleNamespace(use_ms=args["use_ms"]))
    try:
        rows = blending_datasets(
            source, shares, silent, args["train.seed"], args["data.max_samples"], dataset_split=split
        )
    except Exception as error:
        raise TrainingStopped(f"cannot read {source}: {error.__cause__ or error}", "dataset") from None
    return rows.select(range(min(len(rows), args["data.max_samples"])))


def _shape(args: dict[str, Any], prompts: list[str], longest: int) -> TrainingShape:
    limit, batch = args["rollout.max_new_tokens"], args["rollout.batch_size"]
    estimator = args["algo.advantage.estimator"]
    return TrainingShape(
        group_size=args["rollout.n_samples_per_prompt"],
        # With no limit of their own, rollouts fill what the prompt leaves, so the shortest prompt is the worst case.
        prompt_tokens=longest if limit else 0,
        rollout_tokens=limit or args["data.max_len"],
        steps=math.ceil(len(prompts) / batch) * args["train.num_episodes"],
        groups_per_step=min(batch, len(prompts)),
        groups_per_episode=len(prompts),
        divides=estimator in ("group_norm", "gae", "reinforce", "reinforce_baseline"),
        stop_dividing="--algo.advantage.estimator dr_grpo" if estimator == "group_norm" else None,
    )


def _first_step(args: dict[str, Any]) -> int:
    """The step of the checkpoint that OpenRLHF is about to load, which DeepSpeed names in `latest`."""
    checkpoints = Path(args["ckpt.path"], "_actor")
    if not (args["ckpt.load_enable"] and checkpoints.exists()):
        return 0
    latest = checkpoints / "latest"
    if found := latest.exists() and re.search(r"global_step(\d+)", latest.read_text("utf-8")):
        return int(found[1])
    raise TrainingStopped(f"{latest} names no checkpoint, so the step to resume at is unknown", "checkpoint")
