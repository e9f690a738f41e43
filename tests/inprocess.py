"""The whole service in the test's own process, on a fake judge."""

import asyncio
from contextlib import asynccontextmanager
from itertools import zip_longest

import httpx

from reward_service.app import open_app
from reward_service.settings import Settings
from tests.fakes.judge import FakeJudge

GROUP = {"prompt": "Tell a story.", "completions": ["plain", "good good", "good"], "step": 0}


def calling(*tools, ids=()):
    """An assistant's message that calls these tools."""
    calls = [{"function": {"name": tool, "arguments": {}}, "id": id} for tool, id in zip_longest(tools, ids)]
    return {"role": "assistant", "content": None, "tool_calls": calls}


REFUND = [calling("refund"), {"role": "tool", "content": "ok"}, {"role": "assistant", "content": "Done."}]
TYPED_REFUND = "Assistant: [calls refund with {}]\n\nTool: ok\n\nAssistant: Done."


class Api(httpx.AsyncClient):
    async def post_group(self, **fields):
        return await self.post("/score_group", json=GROUP | fields)

    async def score(self, **fields):
        return ok(await self.post_group(**fields))

    async def put_run(self, name="r", **settings):
        return ok(await self.put(f"/runs/{name}", json=settings))

    async def read(self, path, **query):
        return ok(await self.get(path, params=query))

    async def steer(self, action, name="r"):
        return ok(await self.post(f"/runs/{name}/stage", json={"action": action}))

    async def rewind(self, step, name="r"):
        return ok(await self.post(f"/runs/{name}/rewind", json={"step": step}))


@asynccontextmanager
async def running(store, judge=None, **settings):
    """Its client has the token that the service made, but not one that `settings` give."""
    judge = judge or FakeJudge()
    async with (
        open_app(Settings(store=str(store), **settings), judge) as app,
        Api(transport=httpx.ASGITransport(app), base_url="http://localhost:8000") as api,
    ):
        api.judge, api.app = judge, app
        if not app.state.access.given:
            api.headers["Authorization"] = f"Bearer {app.state.access.token}"
        yield api


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refused(response, status, code):
    """The message of a failure with this status and code."""
    assert response.status_code == status, response.text
    assert response.json().keys() == {"error"}
    assert response.json()["error"]["code"] == code
    return response.json()["error"]["message"]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)
