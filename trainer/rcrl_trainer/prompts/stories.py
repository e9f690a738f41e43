"""Turn stories into the prompts that would recreate them."""

import re
from pathlib import Path

from rcrl_client.schemas import without_reasoning

from .sources import read_text

_REQUEST = """\
<story>
{story}
</story>

Write a writing prompt that would lead an author to recreate the story above. In one to three sentences, give its \
genre, main character, setting and central conflict. Do not quote or continue the story. Reply with the prompt alone, \
starting with "Write a story"."""


def read_stories(folder: Path) -> dict[Path, str]:
    """The text of each .txt and .md file under `folder` that is not hidden or blank."""
    if not folder.is_dir():
        raise ValueError(f"no such folder: {folder}")
    stories = {
        path: story
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (".txt", ".md")
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and (story := read_text(path).strip())
    }
    if not stories:
        raise ValueError(f"{folder} holds no .txt or .md file with a story in it")
    return stories


def request(story: str, max_words: int | None) -> str:
    words = list(re.finditer(r"\S+", story))
    excerpt = story[: words[:max_words][-1].end()]
    return _REQUEST.format(story=re.sub(r"<(?=\s*/?\s*story\s*>)", "&lt;", excerpt, flags=re.IGNORECASE))


def prompt_from(reply: str) -> str:
    """The reply without its reasoning, its label, or the quotes around it."""
    answer = without_reasoning(reply)
    answer = re.sub(r"\A[*#\s]*(writing )?prompt\**:[*\s]*", "", answer, flags=re.IGNORECASE)
    return re.sub(r'\A["“]([^"“”]*)["”]\Z', r"\1", answer).strip()
