"""One shared pool of threads for all CPU kernels.

Numba's `parallel=True` would tie us to a threading layer that aborts when two threads enter it, or that fights
with torch's. Here each thread enters the kernel once and takes tasks from a shared counter. Every task writes
only its own outputs, so results do not depend on the number of threads.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from splatapp.simd.helpers import PATIENT_SPINS, Helper, Work, compile_waits
from splatapp.system.cores import available_cores

_count = _CORES = available_cores()
_helpers: list[Helper] = []


def thread_count() -> int:
    return _count


@contextmanager
def using_threads(count: int | None = None) -> Iterator[None]:
    """Run kernels on `count` threads, by default one for each core, and torch on one.

    torch's idle threads would spin against ours, and its sums depend on how many it has.
    """
    global _count
    previous, previous_torch = _count, torch.get_num_threads()
    _count = count or available_cores()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        _count = previous
        torch.set_num_threads(previous_torch)


def run_tasks(kernel: Callable[..., None], tasks: int, *arguments: Any) -> None:
    """Call `kernel(counter, tasks, *arguments)` on every thread, and return once all tasks are done."""
    wanted = max(0, min(_count, tasks) - 1)
    if len(_helpers) < wanted:
        compile_waits()
        _helpers.extend(Helper() for _ in range(wanted - len(_helpers)))
    # With more threads than cores, spinning would take time from the thread that is waited for.
    Work(kernel, (tasks, *arguments), PATIENT_SPINS if _count <= _CORES else 0).share(_helpers[:wanted])


def task_count(items: int, per_task: int) -> int:
    return -(-items // per_task)


def take_rows(tensor: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`index_select` on the first dimension, on all of our threads where torch would have one."""
    if not tensor.is_cpu:
        return tensor.index_select(0, rows)
    source, result = tensor.numpy(), np.empty((len(rows), *tensor.shape[1:]), tensor.numpy().dtype)
    shares = zip(np.array_split(rows.numpy(), _count), np.array_split(result, _count), strict=True)
    with ThreadPoolExecutor(_count) as pool:
        list(pool.map(lambda share: source.take(share[0], 0, share[1], "clip"), shares))
    return torch.from_numpy(result)
