"""The store dies, comes back empty or runs out of disk."""

import errno
import resource
import shutil
import subprocess

import httpx
import pytest

from rcrl_client import Conflict, NotFound
from tests.faults.conftest import DURABLE, frozen, on_engine
from tests.faults.training import GROUPS_PER_STEP, SETTINGS, Training, groups_at
from tests.processes import RedisServer, wait_until


class Disk:
    """A small tmpfs where mounting is allowed. Elsewhere, a limit on the size of the writer's files stands in."""

    def __init__(self, folder):
        self.folder = folder
        mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
        self.mounted = subprocess.run(mount, capture_output=True).returncode == 0
        if not (self.mounted or hasattr(resource, "prlimit")):
            pytest.skip("a full disk needs a tmpfs or prlimit")

    def fill(self, writer):
        if not self.mounted:
            resource.prlimit(writer.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            return
        with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
            (self.folder / "filler").write_bytes(bytes(17 * 2**20))

    def free(self, writer):
        if self.mounted:
            (self.folder / "filler").unlink()
        elif writer.process.poll() is None:
            resource.prlimit(writer.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@pytest.fixture
def disk(tmp_path_factory):
    made = Disk(tmp_path_factory.mktemp("disk"))
    yield made
    if made.mounted:
        subprocess.run(["umount", made.folder], check=True)


def test_kill_9_of_redis(tmp_path, engine, redis, calm):
    with on_engine(tmp_path, engine, store=redis.url) as service, Training(service, "killed") as training:
        with frozen(engine):  # so that groups are judged, and then cannot be stored
            training.until(training.admitted)
            redis.kill()
        training.meet("store_unavailable")
        assert httpx.get(f"{service.url}/healthz").status_code == 200
        assert httpx.get(f"{service.url}/readyz").json()["error"]["code"] == "store_unavailable"
        redis.start()
        training.advance()
        redis.restart()
        training.finish(calm)
        assert set(training.failures) == {"store_unavailable"}


def test_a_store_that_comes_back_empty_does_not_restart_a_counted_run(tmp_path, engine, redis, calm):
    with on_engine(tmp_path, engine, store=redis.url) as service, Training(service, "emptied") as training:
        training.advance()
        redis.kill()
        shutil.rmtree(tmp_path / "appendonlydir")
        redis.start()
        assert isinstance(training.error(), NotFound)
        training.check(calm)

        # Nor does it when someone creates the run again, as a trainer's start-up would.
        client, step = training.client, len(training.steps)
        fingerprint = client.put_run("emptied", groups_per_step=GROUPS_PER_STEP, **SETTINGS).fingerprint
        training.resume()
        error = training.error()
        assert isinstance(error, Conflict)
        assert error.code == "run_state_lost"

        client.rewind("emptied", step)
        again = [group | {"run": "emptied", "fingerprint": fingerprint} for group in groups_at(step)]
        training.steps.append(client.score_groups(again))
        training.check(calm)


def test_a_full_disk_under_sqlite_and_the_log(disk, engine, calm):
    with on_engine(disk.folder, engine) as service, Training(service, "full") as training:
        disk.fill(service)
        training.meet("store_unavailable")
        wait_until(lambda: httpx.get(f"{service.url}/readyz").status_code == 503, 5)
        disk.free(service)
        training.finish(calm)
        assert set(training.failures) == {"store_unavailable"}


def test_a_full_disk_under_redis(tmp_path, disk, engine, calm):
    with (
        RedisServer(disk.folder, *DURABLE) as redis,
        on_engine(tmp_path, engine, store=redis.url) as service,
        Training(service, "full") as training,
    ):
        disk.fill(redis)
        training.meet("store_unavailable")
        # Redis exits rather than acknowledge what it could not write.
        wait_until(lambda: redis.process.poll() is not None)
        disk.free(redis)
        redis.start()
        training.finish(calm)
