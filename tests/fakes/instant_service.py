"""The real service on an instant judge: `python -m tests.fakes.instant_service`, set up by RCRL_ variables."""

import uvloop

from reward_service.app import serve
from reward_service.settings import Settings
from tests.fakes.judge import FakeJudge

if __name__ == "__main__":
    uvloop.run(serve(Settings(), FakeJudge()))
