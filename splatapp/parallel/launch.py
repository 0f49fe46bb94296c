"""Runs one command as several local ranks, which end together and never outlive the launcher."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from splatapp.parallel.environment import STORE_VARIABLE

PEER_LOST_STATUS = 75  # a worker's status when its own failure only follows another's
_GRACE_SECONDS = 5.0
_FORWARDED = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]


class Ending(NamedTuple):
    status: int
    complaint: str = ""  # what went wrong, unless rank 0 has said it already


def run_ranks(command: Sequence[str], ranks: int) -> Ending:
    """Rank 0 keeps the terminal. The error output of the others is shown only if they fail."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="splat-", ignore_cleanup_errors=True)))
        workers: list[subprocess.Popen[bytes]] = []
        received: list[int] = []
        stack.callback(_kill, workers)
        for number in _FORWARDED:
            previous = signal.signal(number, _forwarder(workers, received))
            stack.callback(signal.signal, number, previous)
        logs = [folder / f"rank-{rank}.log" for rank in range(ranks)]
        for rank, log in enumerate(logs):
            output = stack.enter_context(log.open("wb")) if rank else None
            environment = _environment(rank, ranks, folder / "store")
            workers.append(subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stderr=output))
        return _ending(_wait(workers), logs, received)


def end_with_launcher() -> None:
    """In a worker. The launcher holds the other end of standard input, so however it ends, that closes."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True, name="launcher watch").start()


def _environment(rank: int, ranks: int, store: Path) -> dict[str, str]:
    own = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, STORE_VARIABLE: store}
    # Local ranks have no reason to listen on the network.
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    defaults = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], loopback[0]) if loopback else {}
    return {**defaults, **os.environ, **{name: str(value) for name, value in own.items()}}


def _forwarder(workers: list[subprocess.Popen[bytes]], received: list[int]) -> Callable[[int, object], None]:
    def forward(number: int, _: object) -> None:
        if number in (signal.SIGINT, signal.SIGTERM):
            received.append(number)
        # Windows gives Ctrl-C to every process of the console, and has no gentle way to pass a signal on.
        if os.name == "posix" and (number in received or workers):
            for worker in workers if number in received else workers[:1]:
                worker.send_signal(number)

    return forward


def _wait(workers: list[subprocess.Popen[bytes]]) -> list[int | None]:
    """Until all have ended, or shortly after one has failed: time for the rest to report or to finish exiting."""
    deadline = float("inf")
    while True:
        statuses = [worker.poll() for worker in workers]
        if None not in statuses or time.monotonic() > deadline:
            return statuses
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.02)


def _ending(statuses: list[int | None], logs: list[Path], received: list[int]) -> Ending:
    def said(rank: int) -> str:
        return logs[rank].read_text(errors="replace").strip()[-4000:] if rank else ""

    for rank, status in enumerate(statuses):
        if status in (None, 0, PEER_LOST_STATUS):
            continue
        assert status is not None
        if received and (status < 0 or status > 128):
            return Ending(128 + received[0])
        if status < 0:
            hint = ", as the system does when memory runs out" if status == -9 else ""
            return Ending(1, f"rank {rank} was killed by signal {-status}{hint}.\n{said(rank)}".strip())
        if rank == 0 or status > 128:
            return Ending(status)
        return Ending(status if status == 2 else 1, f"rank {rank} failed:\n{said(rank)}")
    if PEER_LOST_STATUS in statuses:
        silent = ", ".join(str(rank) for rank, status in enumerate(statuses) if status is None)
        cause = f"rank {silent} stopped answering (see the timeout_seconds option)." if silent else ""
        return Ending(1, cause or "the ranks lost contact with each other (see the timeout_seconds option).")
    return Ending(0)


def _kill(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.communicate()
