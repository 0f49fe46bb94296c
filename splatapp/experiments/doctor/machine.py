"""What this machine has, for `splat doctor`. Nothing here builds anything or computes on a GPU."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch

# The oldest driver that runs each major version of CUDA.
_OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}
_OLDEST_TRITON = (3, 3)
GET_TORCH = "https://pytorch.org/get-started"
_OPEN3D_PROBE = """
from splatapp.core.errors import SplatError
from splatapp.system.open3d_loader import import_open3d
try:
    print(import_open3d().__version__)
except SplatError as error:
    print(error)
    raise SystemExit(3)
"""


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    fix: str | None = None  # only a problem has one


@dataclass(frozen=True)
class Driver:
    version: str | None  # None if it is absent or broken
    cards: tuple[str, ...] = ()
    complaint: str | None = None


def output_of(command: Sequence[str | Path]) -> tuple[int, str] | None:
    """A program's exit status and its output, or its error output if it fails. None if there is no such program."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, check=False)
    except subprocess.TimeoutExpired:
        return 1, "no answer in two minutes"
    except OSError:
        return None
    return done.returncode, done.stdout.strip() or done.stderr.strip()


def read_driver() -> Driver:
    answer = output_of(["nvidia-smi", "--query-gpu=driver_version,name,memory.total", "--format=csv,noheader"])
    if answer is None:
        return Driver(None)
    rows = re.findall(r"^(\d[\d.]*), (.+)$", answer[1], re.MULTILINE)
    if answer[0] or not rows:
        return Driver(None, complaint=(answer[1].splitlines() or ["no output"])[0])
    return Driver(rows[0][0], tuple(card for _, card in rows))


def cpu_finding(cores: int) -> Finding:
    from llvmlite import binding

    features = binding.get_host_cpu_features() if platform.machine().lower() in ("x86_64", "amd64") else None
    if features is None:
        vectors = "NEON, 128-bit vectors" if re.match("arm|aarch", platform.machine().lower()) else "vectors unknown"
    elif features.get("avx512f"):
        vectors = "AVX-512, 512-bit vectors"
    elif features.get("avx2") and features.get("fma"):
        vectors = "AVX2, 256-bit vectors"
    else:
        vectors = f"{'AVX, 256' if features.get('avx') else 'SSE, 128'}-bit vectors without FMA, so training is slower"
    text = f"{binding.get_host_cpu_name()}, {cores} {'core' if cores == 1 else 'cores'}, {vectors}"
    if sys.platform == "darwin" and output_of(["sysctl", "-n", "sysctl.proc_translated"]) == (0, "1"):
        return Finding("CPU", f"{text}, emulated by Rosetta", "Install an arm64 Python, and splatapp in it.")
    return Finding("CPU", text)


def torch_finding(driver: Driver) -> Finding:
    cuda = torch.version.cuda
    text = f"{torch.__version__}, " + (f"for CUDA {cuda}" if cuda else "without CUDA")
    if not cuda:
        return Finding("torch", text, f"To use the GPU, install a CUDA build: {GET_TORCH}" if driver.cards else None)
    if not torch.cuda.is_available():
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        if not driver.cards or _driver_needed(driver):
            return Finding("torch", f"{text}; sees no GPU")
        fix = "Restart the machine; in Docker, pass --gpus all."
        return Finding(
            "torch", f"{text}; sees no GPU", fix if hidden is None else f"Unset CUDA_VISIBLE_DEVICES={hidden}"
        )
    text += f"; sees {torch.cuda.device_count()} GPU{'s' * (torch.cuda.device_count() > 1)}"
    major, minor = torch.cuda.get_device_capability(0)
    built = [
        (kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    if built and not any(n <= 10 * major + minor and (kind == "compute" or n // 10 == major) for kind, n in built):
        return Finding(
            "torch", f"{text}, but has no code for sm_{major}{minor}", f"Install a build that has: {GET_TORCH}"
        )
    return Finding("torch", text)


def _driver_needed(driver: Driver) -> int | None:
    """The version that torch needs, if the driver is older."""
    if not (driver.version and torch.version.cuda):
        return None
    oldest = _OLDEST_DRIVERS.get(_numbers(torch.version.cuda)[0], 0)
    return oldest if _numbers(driver.version)[0] < oldest else None


def driver_finding(driver: Driver) -> Finding:
    if driver.complaint:
        return Finding(
            "Driver", f"nvidia-smi failed: {driver.complaint}", "Restart the machine, or reinstall the driver."
        )
    if not driver.version:
        return Finding(
            "Driver", "no nvidia-smi" if torch.cuda.is_available() else "no NVIDIA driver; training uses the CPU"
        )
    cards = "; ".join(f"{driver.cards.count(card)} x {card}" for card in dict.fromkeys(driver.cards))
    needed = None if torch.cuda.is_available() else _driver_needed(driver)
    fix = needed and f"CUDA {torch.version.cuda} needs {needed} or later. Update it, or use a torch for an older CUDA."
    return Finding("Driver", f"{driver.version}: {cards}", fix or None)


def toolkit_finding(needed: bool) -> Finding:
    """Looks for nvcc where torch's extension builder does."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = str(Path(home, "bin", "nvcc")) if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    answer, cuda = output_of([nvcc, "--version"]), torch.version.cuda
    release = answer and re.search(r"release (\d+\.\d+)", answer[1])
    install = f"Install the CUDA {cuda} toolkit and point CUDA_HOME at it"
    if not release:
        text = f"no nvcc under {home}" if home else "no nvcc"
        if needed:
            return Finding("Toolkit", text, f"{install}, or run `splat doctor --build` on a node that has it.")
        return Finding("Toolkit", f"{text}, and none is needed")
    text = f"CUDA {release[1]}, {nvcc}"
    if needed and cuda and _numbers(release[1])[0] != _numbers(cuda)[0]:
        return Finding("Toolkit", f"{text}; torch is for CUDA {cuda}", f"{install}.")
    if needed and not shutil.which(os.environ.get("CXX", "cl" if os.name == "nt" else "c++")):
        compiler = "Visual Studio's C++ build tools, and use their prompt" if os.name == "nt" else "g++"
        return Finding("Toolkit", f"{text}; no C++ compiler", f"Install {compiler}.")
    return Finding("Toolkit", text)


def triton_finding(install: str) -> Finding:
    found = next(filter(None, map(installed_version, ("triton", "triton-windows", "pytorch-triton"))), None)
    if not torch.cuda.is_available():
        return Finding("Triton", f"{found or 'not installed'}; only GPUs use it")
    if not found:
        return Finding("Triton", "not installed, so the GPU runs gsplat, which has to be built", install)
    if _numbers(found)[:2] < _OLDEST_TRITON:
        return Finding("Triton", f"{found}, older than 3.3", f"{install} --upgrade")
    return Finding("Triton", found)


def nccl_finding() -> Finding:
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        return Finding("NCCL", ".".join(map(str, torch.cuda.nccl.version())))
    text = "not in this torch; only training on several GPUs uses it"
    several = torch.cuda.is_available() and torch.cuda.device_count() > 1
    return Finding("NCCL", text, "Use torch's CUDA build for Linux, or for WSL 2 on Windows." if several else None)


def open3d_finding() -> Finding:
    """Imports Open3D in a child process, since a library that does not suit the machine can crash on import."""
    status, output = output_of([sys.executable, "-c", _OPEN3D_PROBE]) or (1, "")
    lines = output.splitlines() or [f"exit status {status}"]
    if status == 0:
        return Finding("Open3D", lines[-1])
    if status == 3:
        cause, _, fix = output.partition("\n" if len(lines) > 1 else ". ")
        return Finding("Open3D", cause, fix or "Reinstall it.")
    fix = "pip install --force-reinstall open3d. Training on a COLMAP capture works without it."
    return Finding("Open3D", f"importing it crashes: {lines[-1]}", fix)


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
