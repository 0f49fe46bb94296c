"""Brings each step's few numbers to the host. From a GPU they come late and in batches, so that nothing waits."""

from typing import Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Readback(Generic[T]):
    """Copies `batch` steps' values together, or with 0 reads each at once. All ranks get a value at the same step."""

    def __init__(self, batch: int, lag: int = 1) -> None:
        """A copy is read `lag` steps after it was queued, which is at most `batch`."""
        self._batch, self._lag = batch, lag
        self._waiting: list[tuple[T, Tensor]] = []
        self._in_flight: tuple[list[T], Tensor, torch.cuda.Event | None] | None = None

    def exchange(self, label: T, values: Tensor) -> list[tuple[T, list[float]]]:  # [K]
        """Hand in this step's values, and get those that have arrived, oldest first."""
        if self._batch == 0:
            return [(label, values.tolist())]
        self._waiting.append((label, values))
        # If the copy is not done yet, the host is that many steps ahead, and the device stays busy while it waits.
        arrived = self._collect() if len(self._waiting) >= self._lag else []
        if len(self._waiting) >= self._batch:
            self._send()
        return arrived

    def flush(self) -> list[tuple[T, list[float]]]:
        """All values that have not arrived yet. This waits for the device."""
        arrived = self._collect()
        if self._waiting:
            self._send()
        return arrived + self._collect()

    def _send(self) -> None:
        labels, rows = zip(*self._waiting, strict=True)
        stacked, copied = torch.stack(rows), None
        host = stacked.to("cpu", non_blocking=True)  # into pinned memory
        if stacked.is_cuda:
            copied = torch.cuda.current_stream(stacked.device).record_event()
        self._in_flight, self._waiting = (list(labels), host, copied), []

    def _collect(self) -> list[tuple[T, list[float]]]:
        if self._in_flight is None:
            return []
        (labels, host, copied), self._in_flight = self._in_flight, None
        if copied is not None and not copied.query():
            copied.synchronize()
        return list(zip(labels, host.numpy().tolist(), strict=True))
