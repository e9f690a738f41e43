"""Ray looks for cloud metadata servers, so tests start it only in a network namespace that has just loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_isolated(*arguments):
    """Run Python in a new namespace, and return its exit status."""
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "-", sys.executable, *arguments]
    return subprocess.call(
        ["unshare", "--map-root-user", "--net", *inside], cwd=ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@contextmanager
def local_ray():
    if not is_isolated():
        raise RuntimeError("Ray must not start outside a loopback-only network namespace; use run_isolated")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray
    import ray._private.node

    ray._private.node.Node.start_api_server = lambda *_, **__: None
    ray.init(
        address="local",
        include_dashboard=False,
        num_gpus=0,
        resources={"TPU": 0},
        _node_ip_address="127.0.0.1",
        object_store_memory=200 * 2**20,
    )
    try:
        yield ray
    finally:
        ray.shutdown()
