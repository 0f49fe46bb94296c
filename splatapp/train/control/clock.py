"""The time that a run has taken, which its time limit, its curves and its metrics all count."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL_SETUP_SECONDS = 3.0


class RunClock:
    def __init__(self, started: float | None = None) -> None:
        """`started` is a moment of `time.monotonic`, by default now."""
        self._zero = time.monotonic() if started is None else started
        self._paused_at: float | None = None

    @property
    def seconds(self) -> float:
        return (time.monotonic() if self._paused_at is None else self._paused_at) - self._zero

    @property
    def is_paused(self) -> bool:
        return self._paused_at is not None

    def add(self, seconds: float) -> None:
        """Count time that an earlier process spent on the run."""
        self._zero -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused_at = began = time.monotonic()
        try:
            yield
        finally:
            self._zero, self._paused_at = self._zero + time.monotonic() - began, None

    @contextmanager
    def one_time_work(self) -> Iterator[None]:
        """For setup that is slow only the first time, such as compiling. No more than its usual time is counted."""
        began = time.monotonic()
        yield
        self._zero += max(0.0, time.monotonic() - began - _USUAL_SETUP_SECONDS)
