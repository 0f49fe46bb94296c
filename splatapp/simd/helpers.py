"""Threads that help with a kernel, and stay awake for a moment afterwards.

A step is a dozen kernels, some a millisecond long, and waking a sleeping core can take half of that. So between
kernels a helper spins, without the GIL, and sleeps only when no work has come for a while.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from splatapp.simd.jit import kernel
from splatapp.simd.memory import at, next_task, peek

PATIENT_SPINS = 3_000_000  # about a millisecond
_HEAD_START_SPINS = 40_000  # lets the caller give up the GIL first, so that the helper does not sleep on it


@dataclass
class Work:
    function: Callable[..., None]
    arguments: tuple[Any, ...]
    spins: int
    counters: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))  # tasks taken, helpers done
    joined: list["Helper"] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)

    def share(self, helpers: Sequence["Helper"]) -> None:
        """Do the work, with whichever helpers arrive in time. One that comes too late finds no task left."""
        for helper in helpers:
            helper.offer(self)
        try:
            self.function(self.counters, *self.arguments)
        finally:
            for helper in helpers:
                helper.offered = None
            while not _reaches(self.counters, 1, len(self.joined), self.spins):
                time.sleep(1e-5)
            self.arguments = ()  # helpers may hold on to this object, but must not keep its buffers
        if self.errors:
            raise self.errors[0]


class Helper:
    def __init__(self) -> None:
        self.offered: Work | None = None
        self._offers = np.zeros(1, np.int64)
        self._woken = threading.Event()
        threading.Thread(target=self._serve, daemon=True, name="splatapp helper").start()

    def offer(self, work: Work) -> None:
        self.offered = work
        self._offers[0] += 1
        self._woken.set()

    def _serve(self) -> None:
        while True:
            self._woken.wait()
            self._woken.clear()
            seen, work = int(self._offers[0]), self.offered
            if work is None:
                continue
            work.joined.append(self)
            try:
                if arguments := work.arguments:
                    work.function(work.counters, *arguments)
            except BaseException as error:
                work.errors.append(error)
            arguments = ()
            _report_and_linger(work.counters, self._offers, seen, work.spins)


def compile_waits() -> None:
    """Compile the helpers' kernels on this thread: a daemon thread must not be compiling when the process exits."""
    _report_and_linger(np.zeros(2, np.int64), np.zeros(1, np.int64), 0, 0)


@kernel
def _reaches(counters: np.ndarray, index: int, target: int, spins: int) -> bool:
    for _ in range(spins):
        if peek(at(counters, index)) >= target:
            return True
    return peek(at(counters, index)) >= target


@kernel
def _report_and_linger(counters: np.ndarray, offers: np.ndarray, seen: int, spins: int) -> None:
    next_task(at(counters, 1))
    for _ in range(spins):
        if peek(at(offers, 0)) > seen:
            for _ in range(_HEAD_START_SPINS):
                peek(at(offers, 0))
            return
