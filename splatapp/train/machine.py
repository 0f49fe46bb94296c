"""What a run ran on, for its record."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil
import torch

from splatapp.core.simd.threads import available_cores, thread_count
from splatapp.parallel.group import Group


def describe_hardware(group: Group, device: torch.device) -> dict[str, Any]:
    """This rank's machine, and every rank's GPU. It is a collective."""
    gpus = group.all_values(torch.cuda.get_device_name(device) if device.type == "cuda" else None)
    return {
        "cpu": _cpu_name(),
        "cores": available_cores(),
        "threads": thread_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": [name for name in gpus if name],
    }


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for name in ("numba", "numpy", "gsplat", "triton"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def _cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
