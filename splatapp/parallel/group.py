"""The ranks that train one model. A lone process is a group of one, whose collectives do nothing."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from splatapp.core.errors import InputError, PeerError
from splatapp.parallel.environment import STORE_VARIABLE, Placement

T = TypeVar("T")
Reduction = Literal["sum", "max"]
_POLLING_SECONDS = 0.02


class Group:
    """Host tensors travel over gloo, and GPU tensors over NCCL."""

    def __init__(self, placement: Placement | None = None, timeout_seconds: float = 600.0) -> None:
        self.rank, self.size, self.local_rank, self.local_size = placement or Placement()
        self.device = torch.device("cpu")
        self.bytes_sent = 0  # by `all_to_all`, to other ranks
        self._timeout = timedelta(seconds=timeout_seconds)
        self._host_group: Any = None
        self._gpu_group: Any = None

    def connect(self, device: torch.device, timeout_seconds: float) -> None:
        """Set the device, and how long to wait for a silent rank. It is a collective."""
        self.device, self._timeout = device, timedelta(seconds=timeout_seconds)
        if self.size > 1:
            if device.type == "cuda" and not dist.is_nccl_available():
                raise InputError(
                    f"{self.size} ranks on GPUs need NCCL, and this build of torch has none.\n"
                    "Train on one rank, or use torch's CUDA build for Linux, which on Windows means WSL 2."
                )
            with self._reporting_loss():
                self._host_group = dist.new_group(backend="gloo", timeout=self._timeout)
                if device.type == "cuda":
                    self._gpu_group = dist.new_group(backend="nccl", timeout=self._timeout)

    def all_reduce(self, tensor: Tensor, reduction: Reduction = "sum") -> Tensor:
        """Reduces `tensor` in place, and returns it."""
        if self.size > 1:
            operation = dist.ReduceOp.SUM if reduction == "sum" else dist.ReduceOp.MAX
            with self._reporting_loss():
                _finish(dist.all_reduce(tensor, operation, self._carrier(tensor), async_op=True), tensor)
        return tensor

    def all_to_all(self, rows: Tensor, to_each: Sequence[int], from_each: Sequence[int]) -> Tensor:
        """Send consecutive runs of `rows` to each rank, and return what came, by sender."""
        if self.size == 1:
            return rows
        received = rows.new_empty(sum(from_each), *rows.shape[1:])
        with self._reporting_loss():
            splits = list(from_each), list(to_each)
            _finish(dist.all_to_all_single(received, rows.contiguous(), *splits, self._carrier(rows), True), rows)
        self.bytes_sent += rows.nbytes // max(1, len(rows)) * (len(rows) - to_each[self.rank])
        return received

    def all_gather_counts(self, counts: Sequence[int]) -> Tensor:  # [K] -> [R, K] int64 on the host
        everyone = torch.zeros(self.size, len(counts), dtype=torch.int64)
        everyone[self.rank] = torch.tensor(counts, dtype=torch.int64)
        return self.all_reduce(everyone)

    def total(self, count: int) -> int:
        return int(self.all_gather_counts([count]).sum())

    def all_gather(self, value: T) -> list[T]:
        """Every rank's JSON value. Not pickled, so a peer can send no code."""
        if self.size == 1:
            return [value]
        content = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        lengths = self.all_gather_counts([len(content)])[:, 0].tolist()
        received = self.all_to_all(content.repeat(self.size), [len(content)] * self.size, lengths)
        return [json.loads(part.numpy().tobytes()) for part in received.split(lengths)]

    def broadcast(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone, and give every rank its JSON result."""
        return self.all_gather(work() if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def _carrier(self, tensor: Tensor) -> Any:
        return self._host_group if tensor.is_cpu else self._gpu_group

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TimeoutError) as error:
            detail = str(error).split("Exception raised from")[0].strip().rstrip(".")
            if "timed out" in detail.lower() or "timeout" in detail.lower():
                waited = self._timeout.total_seconds()
                detail = f"another rank was silent for {waited:g} s (the timeout_seconds option)"
            raise PeerError(f"rank {self.rank} lost contact with the others: {detail}.") from error


def _finish(work: Any, tensor: Tensor) -> None:
    """gloo hands a message between threads several times, and each wakes a core sooner if it never slept."""
    if tensor.is_cpu and hasattr(os, "sched_yield"):
        patience = time.monotonic() + _POLLING_SECONDS
        while not work.is_completed() and time.monotonic() < patience:
            os.sched_yield()
    work.wait()


@contextmanager
def joined_group(placement: Placement | None, timeout_seconds: float, keep: bool = False) -> Iterator[Group]:
    """With `keep`, torch's default group, which a script may have made itself, is left for the script's next call."""
    group = Group(placement, timeout_seconds)
    if group.size == 1:
        yield group
        return
    store_file = os.environ.get(STORE_VARIABLE)
    if dist.is_initialized():
        group.connect(group.device, timeout_seconds)  # its backend may not carry host tensors
    else:
        with group._reporting_loss():
            store = dist.FileStore(store_file, group.size) if store_file else None
            dist.init_process_group("gloo", store=store, rank=group.rank, world_size=group.size, timeout=group._timeout)
    yield group
    # Not after a failure: shutting down in good order would wait for ranks that may be gone.
    group.total(0)
    if not keep:
        dist.destroy_process_group()
