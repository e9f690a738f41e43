"""The supervisor, with a script standing in for vLLM's interpreter."""

import inspect
import subprocess
import sys

import psutil
import pytest

from rcrl_client import cuda
from reward_service.engines.base import EngineError
from reward_service.engines.vllm_process import VllmProcess, pick_device
from tests.judge.helpers import family, running, until

pytestmark = pytest.mark.anyio

STAND_IN = f"""#!{sys.executable}
import http.server, subprocess, sys
if "--fail" in sys.argv:
    sys.exit(1)
subprocess.Popen(["sleep", "600"])  # a worker
class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer((sys.argv[-3], int(sys.argv[-1])), Health).serve_forever()
"""


@pytest.fixture
def python(tmp_path):
    (script := tmp_path / "python").write_text(STAND_IN)
    script.chmod(0o755)
    return str(script)


@pytest.mark.parametrize("victim", [0, 1, None], ids=["keeper killed", "server killed", "hung"])
async def test_it_comes_back_and_leaves_nothing_behind(python, monkeypatch, victim):
    monkeypatch.setattr("reward_service.engines.vllm_process._RESTART_PAUSE", 0)
    process = VllmProcess(python, "model", "cpu", "auto", None, ["--host", "ignored"])
    try:
        await process.start()
        first = family(psutil.Process(), python)
        assert len(first) == 3
        if victim is None:
            process.restart()
        else:
            first[victim].kill()
        await until(lambda: not running(first) and len(family(psutil.Process(), python)) == 3)
        second = family(psutil.Process(), python)
    finally:
        await process.aclose()
    await until(lambda: not running(second))


async def test_it_dies_with_a_killed_parent(python):
    script = f"""
import asyncio
from reward_service.engines.vllm_process import VllmProcess
async def main():
    await VllmProcess({python!r}, "model", "cpu", "auto", None, []).start()
    print(flush=True)
    await asyncio.sleep(600)
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        processes = family(psutil.Process(parent.pid), python)
        parent.kill()
    assert len(processes) == 3
    await until(lambda: not running(processes))


async def test_a_gpu_that_vllms_torch_cannot_use_is_refused(tmp_path, monkeypatch):
    (tmp_path / "vllm.py").touch()
    (tmp_path / "torch.py").write_text("class cuda:\n    is_available = lambda: False\nclass version:\n    cuda = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert await pick_device(sys.executable, "auto", inspect.getsource(cuda)) == "cpu"
    too_old = "def cuda_fault(): return 'the driver is too old'"
    assert await pick_device(sys.executable, "cpu", too_old) == "cpu"
    with pytest.raises(EngineError, match="the driver is too old"):
        await pick_device(sys.executable, "auto", too_old)


async def test_a_failed_start_is_an_error(python):
    process = VllmProcess(python, "model", "cpu", "auto", None, ["--fail"])
    with pytest.raises(EngineError, match="exited while starting"):
        await process.start()
    await process.aclose()
