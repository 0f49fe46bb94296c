"""Checks that each engine can train on this machine, and says how to fix what cannot."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from splatapp.core.errors import SplatError
from splatapp.core.version import __version__
from splatapp.experiments.doctor import machine
from splatapp.experiments.doctor.machine import Finding
from splatapp.render.checks.agreement import TOLERANCE, reference_errors
from splatapp.render.choose import choose_engine
from splatapp.render.cuda import build, selfcheck
from splatapp.render.engine import Engine
from splatapp.system.cores import available_cores

_GPU_FIX = "Fix what is marked above, or train without the GPU: --device cpu"
_CPU_FIX = "pip install --force-reinstall numba llvmlite. If it persists, report it with this output."
_KERNEL_FIX = (
    "Triton needs a C compiler and Python's headers (apt-get install gcc python3-dev), and the version that torch "
    "asks for (pip check). Meanwhile training uses gsplat, if that can be built."
)


def examine() -> Iterator[Finding]:
    """Yields the quick findings first, since the last may compile for minutes."""
    gpu, driver = torch.cuda.is_available(), machine.read_driver()
    yield Finding("splatapp", f"{__version__}, Python {platform.python_version()}, {platform.platform(terse=True)}")
    yield machine.cpu_finding(available_cores())
    yield machine.torch_finding(driver)
    yield machine.driver_finding(driver)
    tries_triton = selfcheck.has_triton() and not selfcheck.is_triton_turned_off()
    comes_built = build.has_prebuilt_wheel() or build.ahead_path().is_file()
    yield machine.toolkit_finding(needed=gpu and not (tries_triton or comes_built))
    yield machine.triton_finding(build.INSTALL_TRITON)
    yield machine.nccl_finding()
    yield machine.open3d_finding()
    uses_gsplat = gpu and (not tries_triton or build.is_gsplat_built())
    yield (gsplat := _gsplat_finding(uses_gsplat))
    yield _engine_finding("CPU engine", lambda: choose_engine("cpu", _unheard), _CPU_FIX)
    engines = {"triton": _KERNEL_FIX} if tries_triton else {}
    engines |= {"gsplat": _GPU_FIX} if uses_gsplat and not gsplat.fix else {}
    for number in range(torch.cuda.device_count() if gpu else 0):
        for name, fix in engines.items():
            found = _engine_finding(f"GPU {number}", partial(choose_engine, "cuda", _unheard, number, 1, name), fix)
            yield replace(found, text=f"{name}: {found.text}")


def _unheard(text: str) -> None:
    """Drops a warning, since a finding reports the same thing."""


def _gsplat_finding(used: bool) -> Finding:
    version, ahead = machine.installed_version("gsplat"), build.ahead_path()
    if not used:
        unused = "not built; only `gpu_engine=gsplat` needs it" if torch.cuda.is_available() else "only GPUs use it"
        return Finding("gsplat", f"{version}; " + (f"built ahead, {ahead}" if ahead.is_file() else unused))
    try:
        extension = Path(build.require_gsplat().__file__)
    except SplatError as error:
        fix = "Check the toolkit above. For the compiler's whole log: VERBOSE=1 splat doctor --build"
        return Finding("gsplat", f"{version}; {str(error).splitlines()[0]}", fix)
    return Finding("gsplat", f"{version}, built{' ahead' * (extension == ahead)}, {extension}")


def _engine_finding(subject: str, make: Callable[[], Engine], fix: str) -> Finding:
    try:
        errors = reference_errors(make())
    except Exception as error:  # whatever it is, this command is where a user learns of it
        return Finding(subject, build.first_cause(error), fix)
    stage = max(errors, key=lambda name: errors[name])
    if errors[stage] > TOLERANCE:
        return Finding(subject, f"disagrees with the reference: {stage} off by {errors[stage]:.2g}", fix)
    return Finding(subject, f"agrees with the reference, to {errors[stage]:.0e}")
