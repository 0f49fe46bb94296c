"""Runs one command as several local ranks, which end together and never outlive the launcher."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from splatapp.core.control import ECHO_SECONDS
from splatapp.parallel.environment import STORE_VARIABLE

PEER_LOST_STATUS = 75  # a worker's status when its own failure only follows another's
_GRACE_SECONDS = 5.0
_WATCH_SECONDS = 0.5
_HINTS = {6: ", as NCCL does when another rank is silent too long", 9: ", as the system does when memory runs out"}
_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
_FORWARDED = [*_STOPS, *([signal.SIGUSR1] if hasattr(signal, "SIGUSR1") else [])]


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
    """Make this worker exit when its launcher ends in any way, which closes the worker's standard input."""
    # On Windows, loading a DLL waits for any pending read of standard input, so read a copy of it instead.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        while os.read(pipe, 1):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True, name="launcher watch").start()


def when_orphaned(act: Callable[[], None]) -> None:
    """Call `act` once this worker's parent has ended. torchrun dies of SIGUSR1 or SIGKILL and leaves its workers."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        act()

    threading.Thread(target=watch, daemon=True, name="parent watch").start()


def _environment(rank: int, ranks: int, store: Path) -> dict[str, str]:
    own = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, STORE_VARIABLE: store}
    # Local ranks have no reason to listen on the network.
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    defaults = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], loopback[0]) if loopback else {}
    return {**defaults, **os.environ, **{name: str(value) for name, value in own.items()}}


def _forwarder(workers: list[subprocess.Popen[bytes]], received: list[int]) -> Callable[[int, object], None]:
    first_asked = 0.0

    def forward(number: int, _: object) -> None:
        nonlocal first_asked
        if number in _STOPS:
            first_asked = first_asked or time.monotonic()
            received.append(number)
        for worker in workers if number in _STOPS else workers[:1]:
            if number in _STOPS and time.monotonic() - first_asked > ECHO_SECONDS:
                worker.kill()  # asked again: a rank stuck in a collective would never see the signal
            elif os.name == "posix":  # Windows gives Ctrl-C to every process of the console by itself
                worker.send_signal(number)

    return forward


def _wait(workers: list[subprocess.Popen[bytes]]) -> list[int | None]:
    """Wait until all workers have ended. After one has failed, the rest get a short time to report and exit."""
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

    # NCCL aborts the ranks that it finds waiting, so an abort is blamed only when nothing else is.
    failures = [(rank, status) for rank, status in enumerate(statuses) if status and status != PEER_LOST_STATUS]
    for rank, status in sorted(failures, key=lambda failure: failure[1] == -signal.SIGABRT):
        if received and (status < 0 or status - 128 in _STOPS):
            return Ending(128 + received[0])
        if status < 0:
            return Ending(1, f"rank {rank} was killed by signal {-status}{_HINTS.get(-status, '')}.\n{said(rank)}")
        if status - 128 in _STOPS or (rank == 0 and status in (1, 2)):
            return Ending(status)
        return Ending(2 if status == 2 else 1, f"rank {rank} failed with status {status}.\n{said(rank)}")
    if PEER_LOST_STATUS not in statuses:
        return Ending(0)
    if silent := ", ".join(str(rank) for rank, status in enumerate(statuses) if status is None):
        return Ending(1, f"rank {silent} stopped answering (see the timeout_seconds option).")
    return Ending(1, f"the ranks lost contact with each other.\n{said(len(statuses) - 1)}")


def _kill(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.communicate()
