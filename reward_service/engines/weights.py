"""Tells one set of weights from another under the same name."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .base import EngineError

_FORMATS = ("model.safetensors", "pytorch_model.bin")


def revision(model: str) -> str:
    """A digest of the weights' files and their config, which are downloaded if they are not here.

    Unlike a hub's commit, it is the same in any copy, and an edit to the model's card does not change it.
    """
    from transformers.utils.hub import cached_file, cached_files

    try:
        config = Path(cached_file(model, "config.json"))
        for whole in _FORMATS:
            names = [whole]
            if listed := cached_file(model, f"{whole}.index.json", _raise_exceptions_for_missing_entries=False):
                names = sorted(set(json.loads(Path(listed).read_bytes())["weight_map"].values()))
            if files := cached_files(model, names, _raise_exceptions_for_missing_entries=False):
                with ThreadPoolExecutor() as threads:
                    return hashlib.sha256(b"".join(threads.map(_sha256, [config, *files]))).hexdigest()[:16]
    except (OSError, TypeError, ValueError) as error:
        raise EngineError(f"Cannot load the model {model!r}: {error}") from error
    raise EngineError(f"Cannot load the model {model!r}: it has no {' or '.join(_FORMATS)}.")


def _sha256(path: str | Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
