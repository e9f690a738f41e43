"""The models to evaluate: Hub names, model folders, LoRA adapters and training runs."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rcrl_client.digest import digest

from ..folder import checkpoint_steps

_ADAPTER_CONFIG = "adapter_config.json"
_SHAPES_OUTPUT = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}


@dataclass(frozen=True)
class Model:
    name: str  # a Hub name or a folder
    base: str | None = None  # what an adapter applies to

    @property
    def step(self) -> int | None:
        match = re.fullmatch(r"checkpoint-(\d+)", Path(self.name).name)
        return int(match[1]) if match else None

    def identity(self) -> str:
        """Changes with the weights, even where the name stays."""
        return digest([_version(name) for name in (self.name, self.base) if name])


def find_models(name: str) -> list[Model]:
    """One model, or a run's whole checkpoints in order."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
            raise ValueError(f"no such folder: {name}")
        return [Model(name)]
    if (folder / _ADAPTER_CONFIG).is_file():
        try:
            return [Model(str(folder), json.loads((folder / _ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"])]
        except (ValueError, KeyError):
            raise ValueError(f"{folder / _ADAPTER_CONFIG} does not name a base model") from None
    if (folder / "config.json").is_file():
        return [Model(str(folder))]
    if not (steps := checkpoint_steps(folder)):
        raise ValueError(f"{folder} holds no model, adapter or finished checkpoint")
    return [model for step in steps for model in find_models(str(folder / f"checkpoint-{step}"))]


def find_latest(name: str) -> Model:
    return find_models(name)[-1]


def with_base(models: Sequence[Model], base: str | None) -> list[Model]:
    """The base model, then each of the others once. The base defaults to the one that the adapters share."""
    bases = {base} if base else {model.base for model in models if model.base}
    if len(bases) != 1:
        cause = "the adapters have different base models" if bases else "only a LoRA adapter names its base model"
        raise ValueError(f"give --base: {cause}")
    lineup = list(dict.fromkeys([find_latest(bases.pop()), *models]))
    if len(lineup) < 2:
        raise ValueError(f"{lineup[0].name} is the base model itself; name another model to compare with it")
    return lineup


@cache
def _version(name: str) -> str | dict[str, str]:
    if Path(name).is_dir():
        return {path.name: _file_digest(path) for path in sorted(Path(name).iterdir()) if path.suffix in _SHAPES_OUTPUT}
    from huggingface_hub import hf_hub_download

    try:
        # The Hub's cache keeps each file in a folder named for its commit.
        return f"{name}@{Path(hf_hub_download(name, 'config.json')).parent.name}"
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"{name} is not a folder, and did not load as a model from the Hub: {cause}") from None


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
