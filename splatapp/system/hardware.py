"""The processor and the libraries, as a run records them."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil
import torch

from splatapp.system.cores import available_cores


def describe_host() -> dict[str, Any]:
    return {"cpu": _cpu_name(), "cores": available_cores(), "memory_bytes": psutil.virtual_memory().total}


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
