"""What Compose makes of docker-compose.yml."""

import json
import os
import re
import shutil
import subprocess

import pytest

from reward_service.settings import Settings
from tests.deploy.stack import compose_config, instructions
from tests.processes import ROOT


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return compose_config(tmp_path_factory.mktemp("compose"), "--profile", "*")


@pytest.mark.parametrize(
    ("profile", "added"),
    [
        (None, set()),
        ("gpu", {"vllm"}),
        ("replicas", {"replica", "proxy"}),
        ("metrics", {"prometheus"}),
        ("train", {"trainer"}),
        ("train-gpu", {"trainer-gpu"}),
    ],
)
def test_each_profile_adds_its_containers(tmp_path, profile, added):
    services = compose_config(tmp_path, *["--profile", profile] * bool(profile))["services"]
    assert set(services) == {"service", "redis", *added}
    assert any("deploy" in each for each in services.values()) == ("gpu" in (profile or ""))


def test_images_are_pinned_and_none_runs_as_root(config):
    built = dict(instructions())
    for name, service in config["services"].items():
        image, user = (built["FROM"], built["USER"]) if "build" in service else (service["image"], service["user"])
        assert re.search(r":v?\d+\.\d+\.\d+", image), name
        assert user.partition(":")[0] not in ("", "0", "root"), name
        assert "healthcheck" in service or name.startswith("trainer")


def test_ports_are_on_loopback_and_only_replicas_reach_redis(config):
    services = config["services"]
    published = {name: each["ports"] for name, each in services.items() if "ports" in each}
    assert set(published) == {"service", "proxy", "prometheus"}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}
    assert set(services["redis"]["networks"]) == {"store"}
    assert config["networks"]["store"]["internal"]
    assert {name for name, each in services.items() if "store" in each["networks"]} == {"redis", "service", "replica"}


def test_there_is_no_default_secret_and_every_reader_of_the_token_is_its_owner(config):
    owner = dict(instructions())["USER"].partition(":")[0]
    for name, service in config["services"].items():
        variables = service.get("environment", {})
        assert not [key for key, value in variables.items() if value and key.endswith(("TOKEN", "KEY", "PASSWORD"))]
        if any(mount["source"] in ("state", "models") for mount in service.get("volumes", [])):
            assert service.get("user", owner).partition(":")[0] == owner, name


def test_every_variable_of_the_service_is_a_setting(config):
    names = {name for name in config["services"]["service"]["environment"] if name.startswith("RCRL_")}
    assert names <= {f"RCRL_{field.upper()}" for field in Settings.model_fields}


def test_the_gpu_file_points_both_replicas_at_vllm(tmp_path):
    added = 'RCRL_MODEL=my/judge\nRCRL_MAX_QUEUED_GROUPS=9\nRCRL_PORT=1\nJUDGE_ARGS="--tensor-parallel-size 2"\n'
    (tmp_path / ".env").write_text((ROOT / "deploy/gpu.env").read_text() + added)
    assert set(compose_config(tmp_path)["services"]) == {"service", "redis", "vllm"}
    services = compose_config(tmp_path, "--profile", "*")["services"]
    variables, command = services["service"]["environment"], services["vllm"]["command"]
    assert variables == services["replica"]["environment"]
    assert (variables["RCRL_ENGINE"], variables["RCRL_ENGINE_URL"]) == ("vllm", "http://vllm:8000")
    assert (variables["RCRL_MAX_QUEUED_GROUPS"], variables["RCRL_PORT"]) == ("9", "8000")
    assert (command[0], command[-2:]) == (variables["RCRL_MODEL"], ["--tensor-parallel-size", "2"])


def test_vllm_starts_only_if_the_service_will_use_it(config, tmp_path):
    vllm = config["services"]["vllm"]
    (tmp_path / "vllm").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "vllm").chmod(0o755)

    def start(**variables):
        command = [shutil.which("sh"), *vllm["entrypoint"][1:], *vllm["command"]]
        return subprocess.run(command, env={"PATH": tmp_path, **variables}, capture_output=True, text=True)

    assert start(RCRL_ENGINE="vllm").stdout == f"serve {' '.join(vllm['command'])}\n"
    refused = start()
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "deploy/gpu.env" in refused.stderr


def test_vllm_is_asked_for_float32_logits(config):
    command = config["services"]["vllm"]["command"]
    assert json.loads(command[command.index("--hf-overrides") + 1]) == {"head_dtype": "float32"}


def test_vllm_takes_a_cache_of_a_fixed_size_in_place_of_most_of_the_card(config, tmp_path):
    assert "--kv-cache-memory-bytes 8G --gpu-memory-utilization 0.1" in " ".join(config["services"]["vllm"]["command"])
    assert "24G" in compose_config(tmp_path, "--profile", "gpu", JUDGE_CACHE="24G")["services"]["vllm"]["command"]


@pytest.mark.parametrize(
    ("listing", "chosen", "expected"),
    [
        ("9000, GPU-judge\n46000, GPU-idle\n", "", "GPU-idle"),
        ("28000, GPU-judge\n", "", "GPU-judge"),
        ("9000, GPU-judge\n46000, GPU-idle\n", "0", "0"),
        ("Failed to initialize NVML: Unknown Error\n", "", None),
    ],
)
def test_the_trainer_takes_the_emptiest_gpu_and_never_the_cpu(config, tmp_path, listing, chosen, expected):
    trainer = config["services"]["trainer-gpu"]
    for name, body in {"nvidia-smi": f"printf '{listing}'", "rcrl-train": 'echo "$CUDA_VISIBLE_DEVICES" "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "TRAINER_GPU": chosen}
    done = subprocess.run(trainer["entrypoint"] + trainer["command"], env=variables, capture_output=True, text=True)
    assert "TRAINER_GPU" in trainer["environment"]
    assert done.stdout == (f"{expected} run creative_writing\n" if expected else "")
    assert ("lists no GPU" in done.stderr) == bool(done.returncode) == (expected is None)


def test_the_shells_depth_and_dtype_reach_both_replicas(tmp_path):
    given = {"RCRL_DEPTH": "full", "RCRL_DTYPE": "int8"}
    services = compose_config(tmp_path, "--profile", "replicas", **given)["services"]
    assert all(given.items() <= services[name]["environment"].items() for name in ("service", "replica"))


def test_the_image_has_what_triton_compiles_with():
    [packages] = [argument.split() for word, argument in instructions() if word == "RUN" and "apt-get" in argument]
    assert {"gcc", "libc6-dev"} <= set(packages)
