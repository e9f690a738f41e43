"""Read JSON Lines so that one bad line does not hide the others."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def read_lines(path: str | Path) -> Iterator[tuple[int, dict[str, Any] | ValueError]]:
    """Yield each line's number with its object, or with an error that names the line. Blank lines are skipped."""
    # Latin-1 passes every byte through, so that lines split at any line end and each is decoded on its own.
    with open(path, encoding="latin-1") as file:
        for number, line in enumerate(file, 1):
            try:
                if not (text := line.encode("latin-1").decode("utf-8-sig").strip()):
                    continue
                value = json.loads(text)
                fault = "must be a JSON object"
            except UnicodeDecodeError:
                value, fault = None, "is not UTF-8; save the file as UTF-8"
            except json.JSONDecodeError as error:
                value, fault = None, f"is not JSON: {error.msg} at column {error.colno}"
            except (RecursionError, ValueError):
                value, fault = None, "is nested too deeply, or holds too long a number"
            yield number, value if isinstance(value, dict) else ValueError(f"line {number} {fault}")
