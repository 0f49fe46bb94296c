"""Trains the runs of a sweep, each in a process of its own, as devices become free."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from splatapp.config.files import to_yaml
from splatapp.config.resume import earlier_defaults
from splatapp.core.control import ControlFlags
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress
from splatapp.experiments.sweep.devices import VISIBLE_GPUS, Devices, Lease
from splatapp.experiments.sweep.grid import Cell, started_with
from splatapp.formats.curves import read_curves
from splatapp.runs.finished import open_finished
from splatapp.runs.folder import RunFolder
from splatapp.runs.metrics import Metrics
from splatapp.system.atomic import write_atomically

TRAIN = (sys.executable, "-P", "-m", "splatapp.experiments.sweep.cell", "train")
_POLL_SECONDS, _PROGRESS_SECONDS = 0.05, 1.0
# torchrun and cluster launchers set these. A run that inherited them would wait for ranks that never start.
_NOT_INHERITED = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


@dataclass(frozen=True)
class Started:
    cell: Cell
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class Ended:
    cell: Cell
    metrics: Metrics | None  # None if it failed or was stopped
    log: Path
    warnings: list[str]
    cause: str  # why it failed, if it did


class _Running:
    """The `splat train` process of one cell. Its output is appended to the cell's log."""

    def __init__(self, cell: Cell, lease: Lease, out: Path) -> None:
        self.cell, self.lease, self._folder = cell, lease, RunFolder(out / cell.name)
        options = started_with(self._folder.path)
        self._log = options.with_suffix(".log")
        config = cell.config.model_copy(update={"threads": cell.config.threads or lease.threads})
        if self._folder.config.is_file():
            config = config.model_copy(update=earlier_defaults(self._folder.read_config(), config))
        options.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(options, to_yaml(config).encode())
        environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        environment |= {VISIBLE_GPUS: ",".join(lease.gpus) or "-1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
        command = [*TRAIN, "--config", str(options.absolute()), "--out", str(self._folder.path.absolute())]
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            # The process exits when this pipe closes, so it cannot outlive the sweep.
            self.process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log)

    def fraction_done(self) -> float:
        points = read_curves(self._folder.curves)
        if not points:
            return 0.0
        if limit := self.cell.config.time_limit:
            return min(1.0, points[-1].seconds / limit)
        return min(1.0, points[-1].step / (self.cell.config.steps or self._folder.read_config().steps or 1))

    def outcome(self) -> Ended:
        """Reads the result, the warnings and any error, once the process has exited."""
        self.process.communicate()
        status = self.process.returncode
        lines = self._log.read_bytes()[self._log_start :].decode(errors="replace").splitlines()
        said = [line.strip() for line in lines if line.strip()]
        warnings = [line.removeprefix("warning: ") for line in said if line.startswith("warning: ")]
        errors = [line.removeprefix("error: ") for line in said if line.startswith("error: ")]
        cause = f"killed by signal {-status}." if status < 0 else (errors or said or [f"status {status}."])[-1]
        try:
            run = None if status else open_finished(self._folder.path)
        except InputError as error:
            run, cause = None, str(error)
        return Ended(self.cell, run.metrics if run else None, self._log, warnings, cause)


def run_cells(
    cells: Sequence[Cell], out: Path, devices: Devices, flags: ControlFlags, progress: Progress
) -> Iterator[Started | Ended]:
    """Trains `cells` in order. After a signal to stop, the running ones save and exit, and no more are started."""
    waiting, told_to_stop, report_at = list(cells), False, 0.0
    running: list[_Running] = []
    flags.training = True
    try:
        while running or (waiting and not flags.stop_signal):
            while waiting and not flags.stop_signal and (lease := devices.take(waiting[0].config)):
                running.append(_Running(waiting.pop(0), lease, out))
                yield Started(running[-1].cell, lease.gpus)
            time.sleep(_POLL_SECONDS)
            if flags.stop_signal and not told_to_stop:
                told_to_stop = True
                for one in running if os.name == "posix" else []:  # Windows sends Ctrl-C to every child itself
                    one.process.send_signal(flags.stop_signal)
            if flags.save:
                flags.save = False
                # A run that has no curves yet has nothing to save, and may have no handler for the signal.
                for one in (one for one in running if one.fraction_done()):
                    one.process.send_signal(signal.SIGUSR1)
            for one in [one for one in running if one.process.poll() is not None]:
                running.remove(one)
                devices.give_back(one.lease)
                yield one.outcome()
            if time.monotonic() > report_at or not (running or waiting):
                report_at = time.monotonic() + _PROGRESS_SECONDS
                done = len(cells) - len(waiting) - sum(1 - one.fraction_done() for one in running)
                if not flags.stop_signal:
                    progress("Sweep", int(100 * done / len(cells)), 100)
    finally:
        flags.training = False
        for one in running:
            one.process.kill()
            one.process.communicate()
