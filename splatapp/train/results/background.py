"""Writes to the disk while training goes on."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from splatapp.runs.checkpoint import Columns
from splatapp.system.memory import total_memory_bytes

_MOST_SNAPSHOTS_WAITING = 4
# A CPU trains so slowly that a write hardly counts, and a copy of a large model would raise its peak memory.
_LARGEST_COPY_BYTES = {"cpu": 64 << 20, "cuda": 4 << 30}
_SHARE_OF_FREE_MEMORY = 0.25


class Written(NamedTuple):
    """What became of a checkpoint."""

    folder: Path | None
    failure: str | None  # why the disk refused it
    seconds: float


WriteParts = Callable[[Iterable[Columns]], Path]


class BackgroundWriter:
    """One thread, which writes one thing at a time, in the order given.

    That thread gets only copies on the host, and calls no listener, no collective and nothing of CUDA, which may be
    capturing a graph. The methods are for the training thread.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "splatapp writer")
        self._snapshots: deque[Future[None]] = deque()
        self._checkpoint: Future[Written] | None = None
        self._parts: list[Columns] = []
        self._abandoned = False

    def add_snapshot(self, write: Callable[[], None]) -> None:
        """A few may wait behind a checkpoint, since they are small."""
        self._wait_for_snapshots(leaving=_MOST_SNAPSHOTS_WAITING - 1)
        self._snapshots.append(self._thread.submit(write))

    def add_checkpoint(self, write: WriteParts, parts: Iterable[Columns], *, copy: bool) -> None:
        """With `copy`, all `parts` are taken now and written later. Without, each is written before the next is taken.

        The checkpoint before this one must have been collected.
        """
        assert self._checkpoint is None
        on_host = ({name: _on_host(rows) for name, rows in part.items()} for part in parts)
        if copy:
            self._parts = list(on_host)
            self._checkpoint = self._thread.submit(_attempt, write, self._copied_parts())
        else:
            self._wait_for_snapshots()
            written, self._checkpoint = _attempt(write, on_host), Future()
            self._checkpoint.set_result(written)

    def collect(self, *, wait: bool) -> Written | None:
        """The last checkpoint's outcome, once. With `wait`, nothing is left to write afterwards."""
        if wait:
            self._wait_for_snapshots()
        if self._checkpoint is None or not (wait or self._checkpoint.done()):
            return None
        checkpoint, self._checkpoint = self._checkpoint, None
        written = checkpoint.result()
        self._parts = []  # here and not on the other thread, because freeing pinned memory may call CUDA
        return written

    def close(self) -> None:
        """Gives up what is not yet written, and returns when the thread has stopped touching the disk."""
        self._abandoned = True
        self._thread.shutdown(cancel_futures=True)

    def _wait_for_snapshots(self, leaving: int = 0) -> None:
        while len(self._snapshots) > leaving:
            with suppress(OSError):  # nothing depends on them, so a full disk is left for checkpoints to report
                self._snapshots.popleft().result()

    def _copied_parts(self) -> Generator[Columns, None, None]:
        for part in self._parts:
            if self._abandoned:
                raise CancelledError
            yield part


def has_room_for_copy(size_bytes: int, device: torch.device) -> bool:
    """Whether the host should hold a copy of a model of this size that is training on `device`."""
    free = min(psutil.virtual_memory().available, total_memory_bytes() - psutil.Process().memory_info().rss)
    return size_bytes <= min(_LARGEST_COPY_BYTES[device.type], _SHARE_OF_FREE_MEMORY * free)


def _attempt(write: WriteParts, parts: Generator[Columns, None, None]) -> Written:
    began = time.monotonic()
    try:
        with closing(parts):  # so that this thread holds none of them afterwards
            return Written(write(parts), None, time.monotonic() - began)
    except OSError as error:
        return Written(None, error.strerror or str(error), time.monotonic() - began)


def _on_host(rows: Tensor) -> Tensor:
    """A GPU copies fastest to pinned memory, which torch keeps for the next checkpoint."""
    if not rows.is_cpu:
        with suppress(RuntimeError):  # WSL, for one, lets little memory be pinned
            return torch.empty(rows.shape, dtype=rows.dtype, device="cpu", pin_memory=True).copy_(rows)
    return rows.cpu()
