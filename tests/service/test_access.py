"""The token, the browser checks, logs and metrics."""

import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from reward_service.errors import StartupError
from tests.inprocess import GROUP, refused, running
from tests.processes import wait_until

pytestmark = pytest.mark.anyio


async def test_the_token_guards_every_route_with_data(tmp_path):
    async with running(tmp_path / "db", token="secret") as api:
        paths = (await api.read("/openapi.json"))["paths"]
        guarded = [(method, path) for path in paths.keys() - {"/healthz", "/readyz"} for method in paths[path]]
        assert len(guarded) >= 14
        for method, path in guarded:
            for header in {}, {"Authorization": "Bearer secre"}, {"Authorization": "Basic secret"}:
                response = await api.request(method, path.format(run="default", number=0), headers=header)
                refused(response, 401, "unauthorized")
        for path in "/", "/docs", "/healthz", "/readyz":
            assert (await api.get(path)).status_code == 200
        api.headers.update({"Authorization": "Bearer secret", "Host": "rewards.example"})
        await api.score()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_with_no_token_given_only_local_callers_are_served(api, headers, status):
    assert (await api.post("/score_group", json=GROUP, headers=headers)).status_code == status


async def test_another_address_needs_a_token_which_a_file_can_supply(tmp_path):
    with pytest.raises(StartupError, match="needs a token"):
        await running(tmp_path / "db", host="0.0.0.0").__aenter__()
    file, tokens = tmp_path / "new" / "token", set()
    for _ in range(2):
        async with running(tmp_path / "db", host="0.0.0.0", token_file=file) as api:
            refused(await api.post_group(), 401, "unauthorized")
            api.headers["Authorization"] = f"Bearer {file.read_text()}"
            await api.score()
            tokens.add(file.read_text())
    assert (len(tokens), file.stat().st_mode & 0o077) == (1, 0)


async def test_metrics_and_readiness(api):
    await api.score(step=250)
    api.judge.failing = True
    await api.post_group(step=251)
    refused(await api.get("/readyz"), 503, "judge_unavailable")
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    expected = {
        ("rcrl_request_seconds_count", "/score_group"): 2,
        ("rcrl_requests_total", "/score_group", "503"): 1,
        ("rcrl_queued_groups",): 0,
        ("rcrl_verdicts_total",): 18,
        ("rcrl_computed_tokens_total",): 180,
        ("rcrl_failures_total", "judge_unavailable"): 1,
        ("rcrl_stage", "default"): 2,
    }
    assert {key: values[key] for key in expected} == expected


def test_logs_are_json_with_request_ids_and_hold_no_secret(service):
    headers = {"Authorization": f"Bearer {service.token}"}
    group = GROUP | {"split": "eval", "prompt": "private words", "completions": ["private words", "other"]}
    service.engine.control(fault="nan")  # The engines log through the standard library.
    failed = httpx.post(f"{service.url}/score_group", json=group, headers=headers, timeout=60)
    service.engine.control(fault="none")
    assert failed.status_code == 503
    replies = [
        httpx.post(f"{service.url}/score_group", json=group | change, headers=headers | {"X-Request-ID": id})
        for id, change in [("trace-1", {}), ("a b", {"step": "private words"}), ("trace-2", {"run": "absent"})]
    ]
    assert [reply.status_code for reply in replies] == [200, 422, 404]
    assert "private words" not in replies[1].text
    wait_until(lambda: service.log.read_text().count("trace-2") == 2)
    log = service.log.read_text()
    lines = [line for line in log.splitlines() if line != f"Dashboard: {service.url}/"]  # That is standard output.
    logged = {line.get("request_id"): line for line in map(json.loads, lines)}
    assert [logged[reply.headers["x-request-id"]]["status"] for reply in replies] == [200, 422, 404]
    assert "An engine server failed" in log
    assert not any(secret in log for secret in ("private words", service.token, "a b"))
