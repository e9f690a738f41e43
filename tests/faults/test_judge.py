"""The judge's server dies, misbehaves or is swapped."""

import httpx
import pytest

from rcrl_client import Conflict, ContentRefused, InvalidRequest, Unavailable
from tests.faults.conftest import on_engine
from tests.faults.training import SETTINGS, Training, groups_at
from tests.processes import FakeEngineServer

FAULTS = {
    "hang": {"fault": "hang"},
    "429": {"fault": "429"},
    "500": {"fault": "500"},
    "nan": {"fault": "nan"},
    "no_verdict": {"fault": "no_verdict"},
    "other_name": {"model": "another-judge"},
    "other_weights": {"root": "someone/else"},
}


@pytest.fixture(scope="module")
def chat(tmp_path_factory, shared_engine):
    with on_engine(tmp_path_factory.mktemp("chat"), shared_engine, engine_timeout=1.5) as started:
        yield started


@pytest.fixture(scope="module")
def vllm(tmp_path_factory, shared_engine):
    with on_engine(tmp_path_factory.mktemp("vllm"), shared_engine, engine="vllm") as started:
        yield started


# The two engines share their HTTP code, so the second is given only the faults that it reads for itself.
@pytest.mark.parametrize(
    ("kind", "fault"), [*(("chat", fault) for fault in FAULTS), ("vllm", "nan"), ("vllm", "other_weights")]
)
def test_a_faulty_judge_gives_typed_errors_and_then_the_calm_rewards(engine, calm, kind, fault, request):
    service, usual = request.getfixturevalue(kind), engine.control()
    with Training(service, fault) as training:
        engine.control(**FAULTS[fault])
        training.meet("judge_unavailable")
        engine.control(**{name: usual[name] for name in FAULTS[fault]})
        training.finish(calm if kind == "chat" else service)
        assert set(training.failures) == {"judge_unavailable"}
    assert "vivid story" not in service.log.read_text()


def test_kill_9_of_the_judge(chat, engine, calm):
    with Training(chat, "killed") as training:
        engine.kill()
        training.meet("judge_unavailable")
        assert httpx.get(f"{chat.url}/healthz").status_code == 200
        assert httpx.get(f"{chat.url}/readyz", timeout=30).json()["error"]["code"] == "judge_unavailable"
        engine.start()
        training.finish(calm)


def test_a_judge_that_comes_back_as_another_model_never_scores(chat, engine, calm):
    with Training(chat, "swapped", patience=2) as training:
        engine.kill()
        scored = len(training.steps)
        usual, engine.command = engine.command, [*engine.command, "--model", "another-judge"]
        engine.start()
        engine.command = usual
        error = training.error()
        assert isinstance(error, Unavailable)
        assert error.code == "judge_unavailable"
        assert len(training.steps) <= scored + 1  # one step's replies may have been on their way
        training.check(calm)
    with chat.client(patience=0) as client, pytest.raises(Unavailable, match="another-judge"):
        client.score_group(**groups_at(0)[0], step=0)


def test_a_service_that_restarts_with_another_judge_stops_the_run(tmp_path, engine, calm):
    with on_engine(tmp_path, engine) as service, Training(service, "rejudged") as training:
        service.kill()
        engine.control(model="another-judge")
        service.start()
        error = training.error()
        assert isinstance(error, Conflict)
        assert error.code == "run_changed"
        training.check(calm)


def test_a_bad_group_never_fails_its_batch_mates(chat, engine, calm):
    good = [group | {"step": 5, "run": "mates"} for group in groups_at(5)]
    too_long = good[0] | {"completions": ["word " * 10_000, "other " * 10_000]}
    no_step = good[0] | {"step": None}
    with chat.client() as client, calm.client() as calm_client:
        for each in client, calm_client:
            each.put_run("mates", **SETTINGS)
        first, refused, second, invalid, third = client.score_groups([good[0], too_long, good[1], no_step, good[2]])
        assert [r.rewards for r in (first, second, third)] == [r.rewards for r in calm_client.score_groups(good)]
        assert (type(refused), type(invalid)) == (ContentRefused, InvalidRequest)
        assert client.get_run("mates").groups == 3


def test_groups_fail_over_between_two_engine_urls(tmp_path, engine, calm):
    with (
        FakeEngineServer(tmp_path) as other,
        on_engine(tmp_path, engine, other) as service,
        Training(service, "failover") as training,
    ):
        training.pause()
        used = set()
        for number in range(24):
            before = [each.control()["requests"] for each in (engine, other)]
            training.client.score_group(f"Prompt {number}", ["good", "bad", "worse"], 0)
            used.add(tuple(each.control()["requests"] - n for each, n in zip((engine, other), before, strict=True)))
        assert used == {(6, 0), (0, 6)}, "each group stays on one server, and both get groups"

        training.resume()
        other.kill()
        training.until(lambda: "An engine server failed" in service.log.read_text())
        training.advance()
        other.start()
        engine.kill()
        training.finish(calm)
        assert other.control()["requests"] > 0
        assert training.failures == []
