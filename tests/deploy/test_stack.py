"""The stack's commands, environments and config files, run by the real programs."""

import stat
from contextlib import ExitStack

import httpx
import pytest
import redis

from rcrl_client import AccessDenied, Client
from rcrl_client.schemas.limits import MAX_BODY_BYTES
from tests.deploy.stack import Stack
from tests.faults.training import Training
from tests.processes import FakeEngineServer, wait_until


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with ExitStack() as running:
        engine = running.enter_context(FakeEngineServer(folder))
        stack = Stack(folder, RCRL_ENGINE="openai", RCRL_ENGINE_URL=engine.url)
        stack.engine, stack.up = engine, {}
        for name in "redis", "service", "replica", "proxy", "prometheus":
            stack.up[name] = running.enter_context(stack.server(name))
            stack.await_health(name)
        stack.token = stack.up["proxy"].token = stack.execute("service", "rcrl", "token").stdout.strip()
        yield stack


def test_the_first_start_writes_a_private_token_that_guards_both_replicas(stack):
    assert len(stack.token) >= 32
    assert stat.S_IMODE((stack.folder / "state/token").stat().st_mode) == 0o600
    for name in "service", "replica", "proxy":
        with Client(stack.up[name].url, stack.token) as client, Client(stack.up[name].url, "guess") as stranger:
            assert client.judge().model == "fake-judge"
            with pytest.raises(AccessDenied):
                stranger.judge()
        assert stack.token not in stack.up[name].log.read_text()


def test_the_trainers_environment_reaches_the_service(stack):
    assert stack.execute("trainer", "rcrl", "runs", "list").stdout.startswith("default\t")


def test_redis_needs_a_random_password_that_only_the_replicas_have(stack):
    password = (stack.folder / "redis/password").read_text()
    with redis.Redis("127.0.0.1", stack.ports["redis"]) as stranger, pytest.raises(redis.AuthenticationError):
        stranger.keys()
    assert len(password) == 64
    assert password not in " ".join(stack.up["redis"].command) + stack.up["redis"].log.read_text()
    readers = {name for name, each in stack.services.items() if "redis" in {v["source"] for v in each["volumes"]}}
    assert readers == {"redis", "service", "replica"}
    assert "Backed up" in stack.execute("service", "rcrl", "runs", "backup", "copy.db").stdout


def test_redis_writes_through_and_never_evicts(stack):
    password = (stack.folder / "redis/password").read_text()
    with redis.Redis("127.0.0.1", stack.ports["redis"], password=password, decode_responses=True) as connection:
        found = connection.config_get()
    assert [found[name] for name in ("appendonly", "appendfsync", "maxmemory-policy")] == [
        "yes",
        "always",
        "noeviction",
    ]


def test_the_proxy_passes_the_largest_body(stack):
    body = b'{"prompt": "Write.", "completions": ["good", "bad"], "step": 0}'.ljust(MAX_BODY_BYTES)
    headers = {"Authorization": f"Bearer {stack.token}"}
    reply = httpx.post(f"{stack.up['proxy'].url}/score_group", content=body, headers=headers, timeout=60)
    assert reply.json()["rewards"][0] > 0.5


def test_a_client_that_leaves_the_proxy_leaves_the_replica(stack):
    group, headers = (
        {"prompt": "Leave.", "completions": ["a", "b"], "step": 0},
        {"Authorization": f"Bearer {stack.token}"},
    )
    stack.engine.control(fault="hang", times=2)
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{stack.up['proxy'].url}/score_group", json=group, headers=headers, timeout=1)
    wait_until(lambda: any('"disconnected"' in stack.up[name].log.read_text() for name in ("service", "replica")), 20)
    wait_until(lambda: stack.engine.control()["fault"] == "none")


def test_training_through_the_proxy_outlives_each_replica(stack, service):
    with Training(stack.up["proxy"], "proxied") as training:
        for name in "service", "replica":
            stack.up[name].kill()
            training.advance()
            stack.up[name].start()
        training.finish(service)
    assert stack.execute("replica", "rcrl", "token").stdout.strip() == stack.token


def test_prometheus_scrapes_both_replicas_with_the_token(stack):
    def scraped():
        found = httpx.get(f"{stack.up['prometheus'].url}/api/v1/query", params={"query": "rcrl_queued_groups"}).json()
        return {series["metric"]["instance"] for series in found["data"]["result"]}

    wait_until(lambda: scraped() == {f"127.0.0.1:{stack.ports[name]}" for name in ("service", "replica")}, 60)


def test_without_redis_the_health_checks_fail_and_the_proxy_says_why(stack):
    stack.up["redis"].kill()
    assert not stack.healthy("redis")
    assert not stack.healthy("service")
    wait_until(lambda: "no replica is ready" in httpx.get(f"{stack.up['proxy'].url}/readyz").json()["error"]["message"])
    stack.up["redis"].start()
    stack.await_health("proxy")
