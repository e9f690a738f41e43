"""rcrl installed outside the checkout: from a wheel, from git, and by the Dockerfile's steps."""

import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from rcrl_client import Client
from tests.deploy.stack import Stack, instructions
from tests.processes import ROOT, SMALL_MODEL, clean_environment

PACKAGES = "clients/rcrl_client", "reward_service", "trainer/rcrl_trainer"
BASE_ONLY = """
import importlib.util, sys, rcrl_client, rcrl_client.adapters.core
assert not [name for name in ("torch", "fastapi", "numpy") if importlib.util.find_spec(name)]
with rcrl_client.Client(sys.argv[1], sys.argv[2]) as client:
    assert client.score_group("Write.", ["good", "bad"], 0, split="eval").rewards[0] > 0.5
print(rcrl_client.__file__)
"""


def run(folder, *command, **variables):
    environment = clean_environment(**variables)
    environment.pop("PYTHONPATH", None)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement):
    """Returns the environment's folder of programs."""
    run(folder, sys.executable, "-m", "venv", "venv")
    run(folder, "venv/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)
    return folder / "venv/bin"


def check_base_install(folder, python, service):
    assert Path(run(folder, python, "-c", BASE_ONLY, service.url, service.token).strip()).is_relative_to(folder)
    refused = subprocess.run([python, "-m", "reward_service", "serve"], cwd=folder, capture_output=True, text=True)
    assert "needs the `server` extra" in refused.stderr
    assert "Traceback" not in refused.stderr


def check_demo(folder, programs):
    output = run(folder, programs / "rcrl", "demo", "--model", SMALL_MODEL, "--skip-judge-check")
    assert f"{SMALL_MODEL} (local engine)" in output
    assert "Step 200, stage 3 of 13" in output


def needed(name):
    """A distribution and all that it needs with no extras, as installed here."""
    found = distribution(name)
    wanted = [each for each in map(Requirement, found.requires or []) if not each.marker or each.marker.evaluate()]
    return [found, *(each for requirement in wanted for each in needed(requirement.name))]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    [built] = folder.glob("rcrl-*.whl")
    return built


def test_the_wheel_holds_every_file_of_the_packages(wheel):
    files = {
        str(path.relative_to((ROOT / package).parent))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files


def test_the_wheels_client_works_with_its_base_requirements_alone(wheel, tmp_path, service):
    """Quick, because the requirements are linked from this environment."""
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", "venv")
    [packages] = tmp_path.glob("venv/lib/python*/site-packages")
    zipfile.ZipFile(wheel).extractall(packages)
    tops = {each.locate_file(file.parts[0]) for each in needed("rcrl")[1:] for file in each.files}
    for top in tops:
        if top.name not in ("..", "__pycache__"):
            (packages / top.name).symlink_to(top)
    check_base_install(tmp_path, tmp_path / "venv/bin/python", service)


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_base_install_and_then_the_demo(source, wheel, tmp_path, service):
    # Older versions of pip refuse a git URL that has no host.
    url = wheel.as_uri() if source == "wheel" else ROOT.as_uri().replace("file://", "git+file://localhost")
    programs = install(tmp_path, f"rcrl @ {url}")
    check_base_install(tmp_path, programs / "python", service)
    check_demo(tmp_path, install(tmp_path, f"rcrl[local] @ {url}"))
    shutil.rmtree(programs.parent)


@pytest.mark.install
def test_the_dockerfiles_steps_give_a_service_and_a_trainer_that_work_together(tmp_path):
    image, admitted = tmp_path / "image", (ROOT / ".dockerignore").read_text().splitlines()
    image.mkdir()
    defaults = dict(argument.split("=") for word, argument in instructions() if word == "ARG" and "=" in argument)
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    # The other RUNs add a compiler, the user and the mount points, which a test must not do to its machine.
    steps = [argument for word, argument in instructions() if word == "RUN" and "pip install" in argument]
    for word, argument in instructions():
        if word == "COPY":
            *sources, target = argument.split()
            for source in sources:
                assert f"!{source}" in admitted
                (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, image / target)
        elif argument in steps:
            run(image, "sh", "-c", argument, PATH=path, **defaults)

    variables = {"RCRL_MODEL": SMALL_MODEL, "RCRL_SKIP_JUDGE_CHECK": "1", "TRAINER_ARGS": "--steps 1"}
    stack = Stack(tmp_path, image / ".venv/bin", **variables)
    with stack.server("redis"), stack.server("service") as service:
        stack.await_health("service")
        with Client(service.url, stack.execute("service", "rcrl", "token").stdout) as client:
            assert sum(client.score_group("Write.", ["A storm came.", "the the"], 0).rewards) == pytest.approx(1)

            run(image, "sh", "-c", steps[-1], PATH=path, **stack.services["trainer"]["build"]["args"])
            trained = stack.execute("trainer", *stack.command("trainer"))
            assert trained.returncode == 0, trained.stderr
            assert [each.latest_step for each in client.list_runs() if each.name != "default"] == [0]
    assert list(tmp_path.glob("runs/tiny/checkpoint-1"))
    shutil.rmtree(image)
