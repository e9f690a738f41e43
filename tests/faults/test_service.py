"""The service is killed, is told to stop, or loses a client."""

import json
import socket
from contextlib import contextmanager

import pytest

from tests.faults.conftest import frozen, on_engine
from tests.faults.training import GROUPS_PER_STEP, Training, metric
from tests.processes import wait_until

LEAVER = {"prompt": "Write.", "completions": ["good", "bad"], "step": 0, "id": "leaver"}


@contextmanager
def connected(service, group):
    """A client that posts a group, and leaves when the block ends."""
    body = json.dumps(group).encode()
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(b"POST /score_group HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body))
        connection.sendall(body)
        yield


def refuses_connections(service):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", service.port)) != 0


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_kill_9_loses_no_group_and_counts_none_twice(tmp_path, engine, calm, store, request):
    settings = {"store": request.getfixturevalue("redis").url} if store == "redis" else {}
    with on_engine(tmp_path, engine, **settings) as service, Training(service, "killed") as training:
        with frozen(engine):
            training.until(training.admitted)
            service.kill()
            training.meet("unreachable")
        service.start()
        training.finish(calm)


def test_a_reply_outlives_kill_9(tmp_path, engine):
    with on_engine(tmp_path, engine) as service, service.client() as client:
        first = client.score_group(**LEAVER)
        service.restart()
        engine.control(fault="500")
        assert client.score_group(**LEAVER) == first
        assert client.get_run("default").groups == 1


def test_sigterm_finishes_the_groups_in_progress(tmp_path, engine, calm):
    with on_engine(tmp_path, engine) as service, Training(service, "drained") as training:
        training.pause()
        with frozen(engine):
            done = len(training.steps)
            training.resume()
            training.until(lambda: metric(service, "rcrl_queued_groups") == GROUPS_PER_STEP)
            service.process.terminate()
            wait_until(lambda: refuses_connections(service))
            assert service.process.poll() is None
        assert service.process.wait(60) == 0
        training.until(lambda: len(training.steps) == done + 1)
        service.start()
        training.finish(calm)


def test_work_is_dropped_once_its_client_has_been_gone_for_the_grace_period(tmp_path, engine, calm):
    with on_engine(tmp_path, engine, disconnect_grace=0.3) as service, Training(service, "stayer") as training:
        training.pause()
        engine.control(fault="hang")
        with connected(service, LEAVER):
            wait_until(lambda: engine.control()["in_flight"] == 2)  # both orders
            engine.control(fault="none")
            training.resume()
        training.finish(calm)
        wait_until(lambda: engine.control()["in_flight"] == 0, 30)
        assert metric(service, "rcrl_queued_groups") == 0
        assert training.client.get_run("default").groups == 0
        assert training.failures == []
        assert training.client.score_group(**LEAVER).rewards[0] > 0.5
        assert training.client.get_run("default").groups == 1


def test_a_client_that_returns_within_the_grace_period_gets_the_work_done_meanwhile(tmp_path, engine):
    with on_engine(tmp_path, engine) as service, service.client() as client:
        before = engine.control()["requests"]
        with frozen(engine):
            with connected(service, LEAVER):
                wait_until(lambda: metric(service, "rcrl_queued_groups") == 1)
            wait_until(lambda: '"disconnected"' in service.log.read_text())
            assert metric(service, "rcrl_queued_groups") == 1
        assert client.score_group(**LEAVER).rewards[0] > 0.5
        assert engine.control()["requests"] - before == 2
        assert client.get_run("default").groups == 1
