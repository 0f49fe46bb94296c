"""How much memory the machine offers, the most that this process has held, and giving some back."""

import ctypes
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_SLACK_BYTES, _last_trimmed = 300_000_000, [0]

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def total_memory_bytes() -> int:
    """The machine's memory, or its container's limit if that is lower."""
    total = psutil.virtual_memory().total
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            total = min(total, int(limit.read_text()))
    return total


def peak_memory_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    # Linux's getrusage would report the parent's peak, if that was higher when it started us.
    status = Path("/proc/self/status")
    if status.exists() and (found := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return 1024 * int(found[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def gigabytes(count: float) -> int:
    """In bytes. More than any machine has is cut to an exabyte, which int64 holds."""
    return round(1e9 * min(count, 1e9))


def release_freed_memory() -> None:
    """Hands freed memory back to the system, if there is much.

    A small block that is kept can stop glibc from using a large freed one again, so a loop over chunks would hold all.
    """
    if (trim := getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None) is None:
        return
    if (held := psutil.Process().memory_info().rss) > _last_trimmed[0] + _SLACK_BYTES:
        trim(0)
        _last_trimmed[0] = held = psutil.Process().memory_info().rss
    _last_trimmed[0] = min(_last_trimmed[0], held)
