"""`splat doctor`, on this machine and on made-up ones."""

import os
import re
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from llvmlite import binding
from typer.testing import CliRunner

from splatapp.cli import app
from splatapp.core.errors import InputError
from splatapp.experiments.doctor import machine
from splatapp.experiments.doctor.machine import Driver
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.cuda import build, gsplat_engine, selfcheck
from splatapp.train.benchmark import timing
from tests.render.bounded_doubles import BoundedCpuEngine
from tests.render.gsplat_doubles import EXTENSION, doubled_engine

CARD = "NVIDIA A10, 23028 MiB"
NVCC = "nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, release {}, V1"


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A healthy machine with one card. Returns what its programs answer."""
    answers = {"nvidia-smi": (0, f"580.65.06, {CARD}"), "nvcc": (0, NVCC.format("13.0")), "python": (0, "0.19.0")}
    monkeypatch.setattr(
        machine, "output_of", lambda words: next((answers[x] for x in answers if x in str(words[0])), None)
    )
    monkeypatch.setattr(machine.shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(machine, "installed_version", lambda _: "3.3.0")
    monkeypatch.setattr(build, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    torch_says = {"is_available": True, "device_count": 1, "get_device_capability": (8, 6), "get_arch_list": ["sm_80"]}
    torch_says["set_device"] = None
    monkeypatch.setattr(selfcheck, "has_triton", lambda: True)
    for name, value in torch_says.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    for name in (
        "CUDA_HOME",
        "CUDA_PATH",
        "CUDA_VISIBLE_DEVICES",
        "TORCH_CUDA_ARCH_LIST",
        selfcheck.NO_TRITON_VARIABLE,
    ):
        monkeypatch.delenv(name, raising=False)
    return answers


def doctor(*flags):
    result = CliRunner().invoke(app, ["doctor", *flags], catch_exceptions=False)
    return result.exit_code, result.output


def problems(output):
    return [line[9:21].strip() for line in output.splitlines() if line.startswith("PROBLEM")]


def test_this_machine():
    status, output = doctor()
    assert status == 0 and output.endswith("No problems.\n")
    assert all(
        f"ok       {x}" in output for x in ("CPU", "torch", "Driver", "Toolkit", "gsplat", "Triton", "NCCL", "Open3D")
    )
    assert "CPU engine  agrees with the reference" in output


def test_a_wrong_engine_and_a_broken_kernel_are_problems(gpu, monkeypatch):
    monkeypatch.setattr(CpuEngine, "adam", lambda *_: None)
    monkeypatch.setattr(EXTENSION, "__file__", "gsplat_cuda.so", raising=False)
    monkeypatch.setattr(selfcheck, "triton_fault", lambda _: "Failed to find C compiler.")
    with doubled_engine() as engine:
        monkeypatch.setattr(gsplat_engine, "GsplatEngine", lambda _: engine)
        status, output = doctor()
    assert status == 1 and problems(output) == ["CPU engine", "GPU 0"]
    assert all(text in output for text in ("Adam off by", "find C compiler", "python3-dev", "gsplat: agrees", CARD))


def test_our_kernels_need_no_toolkit_and_gsplat_is_not_built(gpu, monkeypatch):
    del gpu["nvcc"]
    monkeypatch.setattr(build, "is_gsplat_built", lambda: False)
    monkeypatch.setattr(build, "_load_backend", pytest.fail)
    monkeypatch.setattr(selfcheck, "triton_fault", lambda _: None)
    monkeypatch.setattr(selfcheck, "triton_engine", lambda _: BoundedCpuEngine())
    monkeypatch.setattr(timing, "Workload", partial(timing.Workload, 300, (32, 18), 0.0))
    status, output = doctor("--benchmark")
    assert status == 0 and "none is needed" in output and "triton: agrees" in output
    assert len(re.findall(r"^triton(, no graph)? +[\d.,]+ ms a step, on \d+ threads?$", output, re.MULTILINE)) == 2
    assert re.search(r"gsplat +not timed.*--build", output) and "300 Gaussians, at 32 x 18" in output


def test_the_benchmark_times_the_cpu_without_a_gpu_and_survives_a_failure(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    workload = timing.Workload(300, (32, 18), 0.0)
    [(name, text)] = timing.time_engines(workload)
    assert name == "cpu" and "ms a step" in text
    monkeypatch.setattr(timing, "made_up_params", Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory")))
    assert list(timing.time_engines(workload)) == [("cpu", "failed: out of memory")]


def test_without_triton_or_nvcc_the_gpu_is_not_tried(gpu, monkeypatch):
    del gpu["nvcc"]
    monkeypatch.setattr(selfcheck, "has_triton", lambda: False)
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", SimpleNamespace(_C=None))
    status, output = doctor()
    assert status == 1 and problems(output) == ["Toolkit", "gsplat"] and "splat doctor --build" in output


def test_each_fault_of_a_gpu_machine_has_its_fix(gpu, monkeypatch):
    driver = machine.read_driver()
    assert driver == Driver("580.65.06", (CARD,))
    gpu["nvcc"] = 0, NVCC.format("11.8")
    assert "CUDA 13.0 toolkit" in machine.toolkit_finding(needed=True).fix
    assert machine.toolkit_finding(needed=False).fix is None
    monkeypatch.setattr(machine, "installed_version", lambda _: "3.2.0")
    assert "--upgrade" in machine.triton_finding("pip install triton").fix
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (12, 0))
    assert "no code for sm_120" in machine.torch_finding(driver).text
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    assert "Linux" in machine.nccl_finding().fix

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "580 or later" in machine.driver_finding(Driver("550.54", (CARD,))).fix
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES" in machine.torch_finding(driver).fix
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "install a CUDA build" in machine.torch_finding(driver).fix
    gpu["nvidia-smi"] = 18, "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580.1"
    assert "Restart" in machine.driver_finding(machine.read_driver()).fix


@pytest.mark.parametrize(
    ("answer", "text", "fix"),
    [
        ((-4, ""), "crashes: exit status -4", "reinstall"),
        ((3, "lacks: libGL.\napt-get install libgl1"), "libGL", "libgl1"),
    ],
)
def test_open3d_that_does_not_load(gpu, answer, text, fix):
    gpu["python"] = answer
    finding = machine.open3d_finding()
    assert text in finding.text and fix in finding.fix


@pytest.mark.parametrize(
    ("kind", "features", "said"),
    [
        ("x86_64", {"avx512f": True, "avx2": True, "fma": True}, "AVX-512, 512"),
        ("AMD64", {"avx2": True, "fma": True}, "AVX2, 256"),
        ("x86_64", {}, "SSE, 128"),
        ("arm64", None, "NEON, 128"),
    ],
)
def test_the_cpus_vector_width(monkeypatch, kind, features, said):
    monkeypatch.setattr(machine.platform, "machine", lambda: kind)
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: features)
    assert said in machine.cpu_finding(2).text


def test_a_build_made_ahead_serves_a_node_without_nvcc(gpu, monkeypatch, tmp_path):
    """gsplat's own loader runs, and a Python file stands in for the extension."""
    built, cards = tmp_path / "built.py", []
    built.write_text("ANSWER = 42")
    monkeypatch.setattr(build.sysconfig, "get_config_var", lambda _: ".py")
    with monkeypatch.context() as login_node:
        login_node.setattr(torch.cuda, "is_available", lambda: False)

        def compile_it(_):
            cards.append(os.environ["TORCH_CUDA_ARCH_LIST"])
            return SimpleNamespace(_C=SimpleNamespace(__file__=built))

        login_node.setattr(build, "importlib", SimpleNamespace(import_module=compile_it, util=build.importlib.util))
        _, output = doctor("--build")
    assert cards == ["7.5;8.0;9.0+PTX"] and "TORCH_CUDA_ARCH_LIST" not in os.environ
    assert f"{cards[0]}: {build.ahead_path()}" in output and "built ahead" in output

    monkeypatch.delitem(sys.modules, "gsplat.cuda._backend", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))  # which has no nvcc
    monkeypatch.setenv("PATH", "")
    try:
        assert build.require_gsplat().ANSWER == 42
    finally:
        for name in ("gsplat.csrc", "gsplat.cuda._backend"):
            sys.modules.pop(name, None)


def test_building_needs_a_cuda_torch(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="no CUDA support"):
        doctor("--build")
