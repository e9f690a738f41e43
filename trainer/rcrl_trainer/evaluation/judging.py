"""Judge through a service, in a run of our own that stores no text and is deleted afterwards."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rcrl_client import Client, ContentRefused, InvalidRequest, RcrlError, Result, local_service

from .cache import Cache
from .models import Model

# Enough to keep an engine busy, and little to lose if the command is cut off.
GROUPS_A_BATCH = 16


@dataclass(frozen=True)
class JudgingRun:
    client: Client
    run: str
    fingerprint: str
    model: str
    guarded: bool
    identity: Any  # all that shapes a verdict, and nothing that differs between two starts

    def score(self, label: str, groups: Sequence[tuple[int, dict[str, Any]]], cache: Cache) -> list[Result]:
        """Score groups, each given with its prompt's position. None is left out: that would bias the measure."""

        def work(batch: list[tuple[int, dict[str, Any]]]) -> list[dict[str, Any]]:
            ours = {"run": self.run, "fingerprint": self.fingerprint, "split": "eval", "step": 0}
            results = []
            for (position, _), outcome in zip(
                batch, self.client.score_groups([g | ours for _, g in batch]), strict=True
            ):
                if isinstance(outcome, Result) and outcome.too_long:
                    outcome = ContentRefused("a rollout does not fit the judge's context.", "rollout_too_long")
                if isinstance(outcome, InvalidRequest):
                    remedy = " Lower --max-tokens, or pass --truncate." if isinstance(outcome, ContentRefused) else ""
                    raise ValueError(f"prompt {position + 1}: {outcome.message}{remedy}")
                results.append(outcome.model_dump(mode="json"))
            return results

        scored = cache.fill(label, ["result", self.identity], groups, work, GROUPS_A_BATCH)
        return [Result.model_validate(fields) for fields in scored]


@contextmanager
def open_judge(
    url: str | None, token: str | None, service: Mapping[str, object], **run_settings: Any
) -> Iterator[JudgingRun]:
    """The judge of the service at `url`, or else of one started with the settings `service`."""
    with ExitStack() as stack:
        place = None
        if url is None:
            # Two servers can give one name to different models, and the dtype moves close verdicts.
            place = [service.get("engine_url", os.environ.get("RCRL_ENGINE_URL")), os.environ.get("RCRL_DTYPE")]
            store = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "service.db"
            started = stack.enter_context(local_service(store, service))
            url, token = started.url, started.token
        client = stack.enter_context(Client(url, token))
        run = client.put_run(f"eval-{secrets.token_hex(4)}", keep_rollouts=False, **run_settings)
        stack.callback(_delete_run, url, token, run.name)
        # A fingerprint names the judge, but a folder's weights can change under one name.
        weights = Model(run.judge).identity() if Path(run.judge).is_dir() else None
        identity = [run.fingerprint, client.judge().engine, weights, place]
        yield JudgingRun(client, run.name, run.fingerprint, run.judge, run.guarded, identity)


def _delete_run(url: str, token: str | None, name: str) -> None:
    # A service that is down must neither delay nor hide the error that ended the evaluation.
    with suppress(RcrlError), Client(url, token, patience=0, timeout=10) as client:
        client.delete_run(name)
