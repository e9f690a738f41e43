"""One run on two replicas, and one run moved between stores."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.faults.conftest import on_engine
from tests.faults.training import SETTINGS, Training, groups_at
from tests.processes import PYTHON, ROOT


def rcrl(*arguments):
    return subprocess.run([PYTHON, "-m", "reward_service", *map(str, arguments)], cwd=ROOT, capture_output=True)


def test_replicas_agree_on_the_stage_and_count_each_group_once(tmp_path, engine, redis):
    groups = [
        group | {"run": "shared", "id": f"{step} {number}"}
        for step in range(16)
        for number, group in enumerate(groups_at(step))
    ]
    with (
        on_engine(tmp_path, engine, store=redis.url) as first,
        on_engine(tmp_path, engine, store=redis.url) as second,
        first.client() as one,
        second.client() as two,
        ThreadPoolExecutor(2) as threads,
    ):
        created = one.put_run("shared", groups_per_step=8, **SETTINGS)
        assert two.put_run("shared", groups_per_step=8, **SETTINGS) == created
        # Every group goes to both at once. In opposite orders, they race for the count as well as for each group.
        forward, backward = threads.map(lambda client, way: client.score_groups(groups[::way]), (one, two), (1, -1))
        assert forward == backward[::-1]
        assert Counter((r.step, r.stage.index) for r in forward) == {(step, step // 2): 8 for step in range(6)}
        assert one.get_run("shared") == two.get_run("shared")
        assert (two.get_run("shared").groups, two.get_run("shared").next_step) == (48, 6)
        assert [row.groups for row in two.history("shared").steps] == [8] * 6
        assert min(client.judge().activity.groups for client in (one, two)) > 0

        one.put_run("steered", **SETTINGS)
        one.score_group(**groups_at(0)[0], step=0, run="steered")
        one.steer("steered", "advance")
        assert two.score_group(**groups_at(1)[0], step=1, run="steered").stage.index == 1


def test_a_run_moves_to_redis_and_back_while_its_client_waits(tmp_path, engine, redis, calm):
    with on_engine(tmp_path, engine) as service, Training(service, "moved") as training:
        for target in redis.url, tmp_path / "second.db":
            service.kill()
            source, file = service.environment["RCRL_STORE"], tmp_path / "run.json"
            assert rcrl("runs", "export", "moved", file, "--store", source).returncode == 0
            assert rcrl("runs", "import", file, "--store", target).stdout == b"Imported run moved.\n"
            service.environment["RCRL_STORE"] = str(target)
            service.start()
            training.advance()
        refused = rcrl("runs", "import", file, "--store", target)
        assert (refused.returncode, b"already has a run" in refused.stderr) == (1, True)
        training.finish(calm)
