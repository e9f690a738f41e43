"""The errors are torch's own words, from c10/cuda/CUDAFunctions.cpp."""

import inspect
import subprocess
import sys

import pytest
import torch

from rcrl_client import cuda
from rcrl_client.cuda import cuda_fault

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12080). Please update your GPU driver by downloading "
    "and installing a new version"
)


@pytest.fixture
def cuda_build(monkeypatch):
    def pretend(error=None, capabilities=((9, 0),)):
        def init():
            if error:
                raise RuntimeError(error)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)

    return pretend


def test_an_old_driver_is_named_with_the_way_out(cuda_build):
    cuda_build(OLD_DRIVER)
    assert "too old (found version 12080). Install a driver for CUDA 13.0" in cuda_fault()


def test_any_other_failure_to_start_is_passed_on(cuda_build):
    cuda_build("Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display driver")
    assert "Error 803" in cuda_fault()


def test_a_card_older_than_the_build_is_a_fault_unless_there_is_a_newer_one(cuda_build):
    cuda_build(capabilities=[(7, 0)])
    assert "compute capability is 7.0, and the build needs 7.5" in cuda_fault()
    cuda_build(capabilities=[(7, 0), (7, 5)])
    assert cuda_fault() is None


@pytest.mark.parametrize(
    "error",
    [
        "No CUDA GPUs are available",
        "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU",
        "Unexpected error from cudaGetDeviceCount(). Error 34: CUDA driver is a stub library",
    ],
)
def test_having_no_gpu_is_no_fault(cuda_build, error):
    cuda_build(error)
    assert cuda_fault() is None


@pytest.mark.parametrize("visible", ["", "-1"])
def test_hiding_the_gpus_chooses_the_cpu(cuda_build, monkeypatch, visible):
    cuda_build(OLD_DRIVER)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert cuda_fault() is None


def test_a_cpu_build_has_no_fault(cuda_build, monkeypatch):
    cuda_build(OLD_DRIVER)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert cuda_fault() is None


def test_the_source_runs_with_the_standard_library_alone():
    source = f"{inspect.getsource(cuda)}\nprint(cuda_fault())"
    done = subprocess.run([sys.executable, "-IS", "-c", source], env={"CUDA_VISIBLE_DEVICES": ""}, capture_output=True)
    assert done.stdout == b"None\n"
