"""`rcrl-train prompts`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .evaluation.cache import Cache, console
from .evaluation.draws import PromptTooLong, Sampling
from .evaluation.models import find_latest
from .evaluation.options import command
from .evaluation.sampling import draw
from .prompts.stories import prompt_from, read_stories, request


@command
def prompts(
    folder: Annotated[Path, Argument(help="Stories, one to a .txt or .md file. Subfolders are read too.")],
    model: Annotated[str, Option(help="The model that writes the prompts: the one that you will train.")],
    sampling: Sampling,
    output: Annotated[Path, Option(help="The JSON Lines file to write.")] = Path("prompts.jsonl"),
    per_story: Annotated[int, Option(min=1, help="Prompts to draw for each story.")] = 1,
    max_words: Annotated[int | None, Option(min=1, help="Show the model only this much of each story.")] = None,
) -> None:
    """Make training prompts: a model reads each story and writes the prompt that would recreate it."""
    if output.suffix.lower() != ".jsonl":
        raise ValueError(f"--output must end in .jsonl, unlike {output}")
    if output.exists():
        raise ValueError(f"{output} exists; delete it or choose another --output")
    stories = read_stories(folder)
    cache = Cache(output.with_suffix(".cache.db"))
    try:
        replies = draw(
            find_latest(model), [request(s, max_words) for s in stories.values()], per_story, sampling, cache
        )
    except PromptTooLong as error:
        raise ValueError(f"{list(stories)[error.position]} {error.excess}; set --max-words") from None

    sources: dict[str, Path] = {}
    for path, drawn in zip(stories, replies, strict=True):
        for reply in drawn:
            prompt = prompt_from(reply.text)
            if not reply.finished:
                console.print(f"{path}: left out a prompt that ran into --max-tokens")
            elif not prompt or prompt in sources:
                console.print(f"{path}: left out {'a repeated' if prompt else 'an empty'} prompt")
            else:
                sources[prompt] = path.relative_to(folder)
    if not sources:
        raise ValueError(f"{model} wrote no usable prompt")
    lines = [json.dumps({"prompt": prompt, "story": path.as_posix()}) + "\n" for prompt, path in sources.items()]
    output.write_text("".join(lines), "utf-8")
    cache.path.unlink()
    console.print(f"Wrote {len(lines)} prompts from {len(stories)} stories to {output}")
