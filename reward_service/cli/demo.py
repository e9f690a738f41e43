"""`rcrl demo`: one group, at two stages of the curriculum."""

from rcrl_client import Result

from ..settings import Settings
from .local import local_scorer
from .options import JUDGE_OPTIONS, with_settings

PROMPT = "Write a very short story about a lighthouse keeper and a storm."
STORIES = {
    "good": (
        "When the storm killed the lamp, Ines, the old lighthouse keeper, thought of her son's boat. She burned her "
        "chairs, her table and at last his cradle on the gallery. At dawn he rowed in, steering by the smoke."
    ),
    "flat": "There was a lighthouse keeper. There was a storm. Then the storm stopped. The end.",
    "off topic": "To reset the router, hold the small button for ten seconds and wait for the green light.",
    "babble": "storm storm keeper the the of light light storm the of of keeper keeper the",
}
STEPS = 0, 200


@with_settings(*JUDGE_OPTIONS, "skip_judge_check")
def demo(settings: Settings) -> None:
    """Load the judge, and score four short stories at two stages."""
    with local_scorer(settings) as scorer:
        judge = scorer.judge
        int8 = ", in int8" if judge.build.int8 else ""
        print(f"Judge: {judge.model} ({judge.engine} engine), at depth {judge.build.depth or 'full'}{int8}")
        print(f"Prompt: {PROMPT}\n")
        for name, story in STORIES.items():
            print(f"{name}: {story}")
        for step in STEPS:
            _show(scorer.score_group(PROMPT, list(STORIES.values()), step))


def _show(result: Result) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    headers = [f"{criterion.name}\nweight {criterion.weight:.2f}" for criterion in result.criteria]
    table = Table("story", "reward", *headers, box=box.SIMPLE_HEAD, show_edge=False)
    rows = zip(STORIES, result.rewards, *(criterion.rewards for criterion in result.criteria), strict=True)
    for name, *rewards in sorted(rows, key=lambda row: -row[1]):
        table.add_row(name, *(f"{reward:.3f}" for reward in rewards))
    usage = result.usage
    print(
        f"\nStep {result.step}, stage {result.stage.index + 1} of {result.stage.count}: "
        f"{usage.verdicts} verdicts in {usage.seconds:.1f} s",
        flush=True,
    )
    Console().print(table)
