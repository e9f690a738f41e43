"""A recipe: everything that defines a training run, as plain data."""

from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, ValidationError, field_validator, model_validator

from rcrl_client import InvalidRequest
from rcrl_client.encoding import run_settings
from rcrl_client.launch import service_settings
from rcrl_client.schemas import RunName, explain
from rcrl_client.schemas.base import Input
from rcrl_client.schemas.limits import MAX_ROLLOUTS
from rcrl_client.schemas.yaml_text import parse_yaml

BUILT_IN = Path(__file__).parent / "recipes"

Count = Annotated[int, Field(ge=1, strict=True)]
Amount = Annotated[float, Field(ge=0)]


class RecipeError(ValueError):
    """A recipe cannot be run as written. The message names the key."""


class Lora(Input):
    rank: Count = 32
    alpha: Count = 32
    dropout: float = Field(0.05, ge=0, lt=1)
    modules: list[str] | str = Field(["q_proj", "k_proj", "v_proj", "o_proj", "up_proj", "down_proj", "gate_proj"])


class BonusWeights(Input):
    """The weight of each z-scored bonus."""

    exploration: Amount = 0.0
    usefulness: Amount = 0.0


class Probes(Input):
    """Prompts that are judged against their own step-0 rollouts, for the progress curve."""

    prompts: str | None = None
    count: int = Field(16, ge=0)
    rollouts: int = Field(1, ge=1, le=MAX_ROLLOUTS)
    every: Count = 25


class Recipe(Input):
    """The defaults are the paper's."""

    model: str
    prompts: str
    own_criteria: bool = False
    steps: Count
    seed: int = Field(0, ge=0, lt=2**31)
    run: RunName | None = None
    reward: dict[str, Any] = Field(default_factory=dict)  # the run's settings
    scores: dict[str, str] = Field(default_factory=dict)  # where to import each of the rubric's score functions
    judge: dict[str, Any] = Field(default_factory=dict)  # the settings of the service that the trainer starts

    group_size: int = Field(8, ge=2, le=MAX_ROLLOUTS)
    groups_per_step: Count = 1
    batch_size: Count = 2
    max_prompt_tokens: Count = 768
    max_rollout_tokens: Count = 1024
    thinking: bool = False
    temperature: float = Field(1.0, gt=0)
    top_p: float = Field(0.8, gt=0, le=1)
    top_k: int = Field(20, ge=0)

    learning_rate: float = Field(5e-6, gt=0)
    lr_schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup_steps: int = Field(50, ge=0)
    kl: Amount = 0.0
    lora: Lora = Lora()
    bonuses: BonusWeights = BonusWeights()

    probes: Probes = Probes()
    checkpoint_every: Count = 50
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    generation: Literal["auto", "vllm", "transformers"] = "auto"
    trl: dict[str, Any] = Field(default_factory=dict)  # any other argument of GRPOConfig

    @field_validator("reward")
    @classmethod
    def _as_run_settings(cls, reward: dict[str, Any]) -> dict[str, Any]:
        """Check the settings, and put a rubric file's criteria in place of its path."""
        if "groups_per_step" in reward:
            raise ValueError("the trainer sends the step itself; use the recipe's own `groups_per_step`")
        try:
            return run_settings(**reward).model_dump(mode="json", exclude_unset=True, exclude_none=True)
        except InvalidRequest as error:
            raise ValueError(error.message) from None

    @field_validator("judge")
    @classmethod
    def _known_and_public(cls, judge: dict[str, Any]) -> dict[str, Any]:
        for name, value in judge.items():
            if name.endswith("_key") or (name.endswith("_url") and "@" in str(value)):
                raise ValueError(f"a recipe is saved with its checkpoints, so set the secret as RCRL_{name.upper()}")
            if name not in service_settings():
                raise ValueError(f"`{name}` is not one of {', '.join(sorted(service_settings()))}")
        return judge

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.reward.get("pacing") == "adaptive" and not self.probes.count:
            raise ValueError("reward.pacing: `adaptive` needs probes, but probes.count is 0")
        return self

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def load_recipe(source: str | Path, overrides: Iterable[Mapping[str, Any]] = ()) -> Recipe:
    """Read a built-in recipe or a file, then lay each override over it."""
    try:
        return Recipe.model_validate(reduce(_merged, overrides, _read(str(source), Path())))
    except ValidationError as error:
        raise RecipeError(f"recipe {source}: {explain(error)}") from None


def parse_overrides(assignments: Iterable[str]) -> list[dict[str, Any]]:
    """Turn each `a.b=1` into `{"a": {"b": 1}}`. Values are YAML."""
    overrides = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise RecipeError(f"--set {key}: write KEY=VALUE")
        value = _parse(text, f"--set {key}")
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        overrides.append(value)
    return overrides


def _read(source: str, folder: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    path = (BUILT_IN / f"{source}.yaml" if source in built_in_recipes() else folder / source).resolve()
    if not path.is_file():
        raise RecipeError(f"recipe {source}: no such file; the built-in recipes are {', '.join(built_in_recipes())}")
    if path in extended_by:
        raise RecipeError(f"recipe {source}: `extends` goes round in a circle")
    keys = _parse(path.read_bytes(), f"recipe {source}")
    if not isinstance(keys, dict):
        raise RecipeError(f"recipe {source}: expected lines of `key: value`")
    parent = keys.pop("extends", None)
    return _merged(_read(str(parent), path.parent, (*extended_by, path)), keys) if parent else keys


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return parse_yaml(text, where)
    except ValueError as error:
        raise RecipeError(str(error)) from None


def _merged(base: Any, override: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(override, Mapping)):
        return override
    return {**base, **{key: _merged(base.get(key), value) for key, value in override.items()}}
