"""Compose's own reading of the stack, and its containers as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from rcrl_client.launch import free_port
from tests.processes import ROOT, Server, wait_until

PORTS = {"service": 8000, "replica": 8000, "redis": 6379, "proxy": 8080, "prometheus": 9090}


def compose_config(folder, *options, **variables):
    """Reads a copy in `folder`, so that a developer's own .env plays no part."""
    plugin = shutil.which("docker") and subprocess.run(["docker", "compose", "version"], capture_output=True)
    program = ["docker", "compose"] if plugin and plugin.returncode == 0 else [shutil.which("docker-compose")]
    assert program[0], "Docker Compose is not on the PATH; scripts/test installs it"
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "deploy", folder / "deploy", dirs_exist_ok=True)
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | variables
    done = subprocess.run(
        [*program, *options, "config", "--format", "json"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


def instructions():
    """The Dockerfile, as pairs of an instruction and its argument."""
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line and not line.startswith("#")]


class Stack:
    """Runs each container's command with its environment. Only addresses and mount points are replaced."""

    def __init__(self, folder, programs=Path(sys.executable).parent, **variables):
        self.folder, self.ports = folder, {name: free_port() for name in PORTS}
        self.services = compose_config(folder, "--profile", "*", **variables)["services"]
        self._path = os.pathsep.join([str(programs), os.environ["PATH"], "/usr/sbin"])

    def server(self, name):
        command = self.command(name)
        if name == "redis":
            command += ["--bind", "127.0.0.1", "--port", self.ports[name], "--dir", self._local(name, "/data")]
        if name == "prometheus":  # its image's entry point
            command = ["prometheus", *command, f"--web.listen-address=127.0.0.1:{self.ports[name]}"]
        server = Server(command, self.ports[name], self.folder / f"{name}.log", self.environment(name))
        server.token = None
        return server

    def command(self, name):
        service = self.services[name]
        return [self._local(name, part) for part in (*(service.get("entrypoint") or ()), *service["command"])]

    def environment(self, name):
        given = self.services[name].get("environment", {})
        variables = {key: self._local(name, value) for key, value in given.items() if value is not None}
        if "RCRL_PORT" in variables:
            assert (variables["RCRL_HOST"], variables["RCRL_PORT"]) == ("0.0.0.0", str(PORTS[name]))
            variables |= {"RCRL_HOST": "127.0.0.1", "RCRL_PORT": str(self.ports[name])}
        return variables | {"PATH": self._path}

    def execute(self, name, *command):
        """As `docker compose exec` would."""
        environment = os.environ | self.environment(name)
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def healthy(self, name):
        _, program, *arguments = (self._local(name, part) for part in self.services[name]["healthcheck"]["test"])
        if name == "redis":
            arguments += ["-p", str(self.ports[name])]
        return self.execute(name, program, *arguments).returncode == 0

    def await_health(self, name):
        wait_until(lambda: self.healthy(name), 60)

    def _local(self, name, text):
        for host, port in PORTS.items():
            text = text.replace(f"{host}:{port}", f"127.0.0.1:{self.ports[host]}")
        if name in PORTS:
            text = re.sub(rf"(127\.0\.0\.1|(?<=bind )):{PORTS[name]}\b", f"127.0.0.1:{self.ports[name]}", text)
        for mount in self.services[name].get("volumes", []):
            target = re.compile(rf"(?<![\w/]){re.escape(mount['target'])}(?![\w.])")
            if target.search(text):
                text = target.sub(str(self._mounted(name, mount)), text)
        return text

    def _mounted(self, name, mount):
        place = self.folder / Path(mount["source"]).name
        if mount["type"] == "bind":
            place.write_text(self._local(name, Path(mount["source"]).read_text()))
        else:
            place.mkdir(exist_ok=True)
        return place
