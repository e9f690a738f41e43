"""A service that was given no token, on a machine with other accounts."""

import os
import pty
import re
import subprocess
from contextlib import closing

import httpx
import pytest

from rcrl_client import AccessDenied, AsyncClient, Client
from rcrl_client.tokens import Challenge, owner_token_file
from tests.cli.test_commands import rcrl
from tests.faults.conftest import instant_service
from tests.inprocess import GROUP, refused, running

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def token_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return owner_token_file()


@pytest.fixture
async def stranger(api):
    async with type(api)(transport=httpx.ASGITransport(api.app), base_url=api.base_url) as stranger:
        yield stranger


async def test_a_stranger_can_start_and_train_a_new_run(stranger):
    await stranger.score()
    run = await stranger.put_run(groups_per_step=1)
    await stranger.rewind(0)
    await stranger.score(run="r", step=None)
    assert (await stranger.put_run(groups_per_step=1))["fingerprint"] == run["fingerprint"]
    for path in "/runs", "/runs/r", "/runs/r/history", "/judge", "/rubrics", "/metrics":
        assert (await stranger.get(path)).status_code == 200


async def test_no_route_shows_a_stranger_stored_text_or_lets_one_change_a_run(api, stranger):
    await api.put_run()
    await api.put_run("unused")
    for step in range(2):
        await api.score(run="r", step=step, prompt="diagnosis", completions=["diagnosis", "good diagnosis"])
    views = "/runs", "/runs/r/history", "/runs/r/groups/0"
    before = [await api.read(path) for path in views]
    bodies = [{"step": 0}, {"step": 1}, {"action": "hold"}, {"keep_rollouts": False}, {"rubric": ["is long"]}, {}]
    bodies += [{"trainer": "t"} | more for more in ({"overwrite": True}, {"step": 1}, {"settings": {"mode": "swiss"}})]
    for path, methods in (await api.read("/openapi.json"))["paths"].items():
        for method, name, body in ((m, n, b) for m in methods for n in ("r", "unused") for b in bodies):
            reply = await stranger.request(method, path.format(run=name, number=0), json=body)
            assert "diagnosis" not in reply.text
    assert [await api.read(path) for path in views] == before
    for path in "/runs/r/groups/0", "/runs/r/groups/0/", "/runs/r%2Fgroups/0", "/runs/r/groups":
        assert "`rcrl token`" in refused(await stranger.get(path), 401, "unauthorized")
    refused(await stranger.put("/runs/r", json={"keep_rollouts": False}), 401, "unauthorized")
    refused(await stranger.post("/runs/r/rewind", json={"step": 0}), 401, "unauthorized")


async def test_the_token_is_private_and_lasts_unless_others_could_read_it(tmp_path, token_file):
    async def token():
        async with running(tmp_path / "db") as api:
            assert (token_file.stat().st_mode & 0o077, api.app.state.access.token) == (0, token_file.read_text())
            return token_file.read_text()

    first = await token()
    assert await token() == first
    token_file.chmod(0o644)
    assert await token() != first
    token_file.write_text("")
    assert len(await token()) >= 32


async def test_with_nowhere_to_keep_the_token_it_scores_and_stays_closed(tmp_path):
    (tmp_path / "state").write_text("not a folder")
    async with running(tmp_path / "db") as api:
        del api.headers["Authorization"]
        await api.score()
        refused(await api.delete("/runs/default"), 401, "unauthorized")


@pytest.mark.parametrize(
    ("url", "names"),
    [
        ("http://127.0.0.1:8000", "an earlier start"),
        ("http://127.0.0.1:8001", "the live service"),
        ("http://127.0.0.1:8001", "its own port"),
        ("http://[::1]:8000", "the live service"),
        ("http://localhost:8000", "the other loopback"),
        ("http://elsewhere.invalid:8000", "the live service"),
    ],
)
async def test_an_impostor_gets_nothing_that_opens_the_service(api, stranger, token_file, url, names):
    start, seen = api.app.state.access.challenge.start, []
    challenge = {
        "an earlier start": Challenge("127.0.0.1", 8000, "0" * 32),
        "the live service": Challenge("127.0.0.1", 8000, start),
        "its own port": Challenge("127.0.0.1", 8001, start),
        "the other loopback": Challenge("::1", 8000, start),
    }[names]

    def impostor(request):
        seen.append(request.headers.get("Authorization", ""))
        return httpx.Response(401, headers={"WWW-Authenticate": str(challenge)})

    async with AsyncClient(url, transport=httpx.MockTransport(impostor)) as client:
        with pytest.raises(AccessDenied):
            await client.delete_run("default")
    assert seen
    for header in seen:
        assert token_file.read_text() not in header
        refused(await stranger.delete("/runs/default", headers={"Authorization": header}), 401, "unauthorized")


def test_the_owners_client_and_commands_need_no_setting_and_logs_hold_no_key(tmp_path, token_file):
    with instant_service(tmp_path) as service, Client(f"http://localhost:{service.port}") as client:
        client.put_run("mine")
        client.score_group(**GROUP, run="mine")
        assert client.steer("mine", "hold").held
        page = token_file.with_name(f"dashboard-{service.port}.html")
        [key] = re.findall(r"#key=(\w+)", page.read_text())
        assert (f"Dashboard: {page.as_uri()}" in service.log.read_text(), page.stat().st_mode & 0o077) == (True, 0)

        def reads(secret):
            return httpx.get(
                f"{service.url}/runs/mine/groups", headers={"Authorization": f"Bearer {secret}"}
            ).is_success

        assert reads(key)
        service.restart()
        assert (reads(key), reads(rcrl("token").stdout.strip())) == (False, True)
        assert not client.steer("mine", "release").held
        other_account = rcrl("runs", "delete", "mine", RCRL_URL=service.url, XDG_STATE_HOME=str(tmp_path / "other"))
        assert "needs the service's token" in other_account.stderr
        assert rcrl("runs", "delete", "mine", RCRL_URL=service.url).returncode == 0
    assert not any(secret in service.log.read_text() for secret in (key, token_file.read_text()))


def test_a_terminal_is_shown_the_link_itself(tmp_path):
    service, (screen, terminal) = instant_service(tmp_path), pty.openpty()
    process = subprocess.Popen(service.command, env=service.environment, stdout=terminal, stderr=subprocess.DEVNULL)
    os.close(terminal)
    with process, closing(os.fdopen(screen)) as lines:
        try:
            assert re.fullmatch(rf"Dashboard: {service.url}/#key=\w{{64}}\n", lines.readline())
        finally:
            process.kill()
