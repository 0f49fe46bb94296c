"""Carries out `splat train`: alone, as the launcher of local ranks, or as one rank of a group."""

import os
import re
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from splatapp.cli.common.imports import heavy_imports
from splatapp.config.files import Options, merge_options
from splatapp.config.options import Config
from splatapp.core.control import ControlFlags
from splatapp.core.errors import InputError
from splatapp.parallel.environment import STORE_VARIABLE, TORCHRUN_VARIABLE, placement_from_environment
from splatapp.parallel.launch import end_with_launcher, run_ranks, when_orphaned

if TYPE_CHECKING:
    from splatapp.train.events import Event, Listener

# A time limit covers the heavy imports, and for a worker the seconds that its launcher took.
_IMPORTED_AT = time.monotonic()
_HEAD_START = "SPLATAPP_LAUNCH_SECONDS"


@dataclass(frozen=True)
class Command:
    layers: list[Options]  # later ones win
    out: Path | None
    resume: Path | None
    overwrite: bool
    dry_run: bool
    viewer: tuple[str, int] | None = None  # its host and port
    allow_edits: bool = False


def run_command(command: Command, control: ControlFlags) -> int:
    """Returns the exit status."""
    placement = placement_from_environment()
    if placement and STORE_VARIABLE in os.environ:
        end_with_launcher()
    elif placement and TORCHRUN_VARIABLE in os.environ:
        when_orphaned(lambda: None if control.stop_signal else os.kill(os.getpid(), signal.SIGTERM))
    config = merge_options(*command.layers)
    if placement and config.ranks not in (None, placement.size):
        raise InputError(f"torchrun started {placement.size} ranks, but ranks is {config.ranks}. Leave it out.")
    if not (config.capture or command.resume):
        raise InputError("no capture is given. Try: splat train CAPTURE")

    # torch and the kernels load only now that the options are known to be valid.
    with heavy_imports():
        from splatapp.parallel.group import joined_group
        from splatapp.runs.folder import RunFolder
        from splatapp.runs.placement import outside_captures
        from splatapp.train.job import Job
        from splatapp.train.run import run_job

    with joined_group(placement, config.timeout_seconds) as group:
        if resume := command.resume:
            stored = group.broadcast(lambda: RunFolder(resume).read_config().model_dump(mode="json"))
            config = merge_options(Options(str(resume), stored), *command.layers)
        if config.capture is None:
            raise InputError(f"{command.resume}: its config.yaml names no capture. Give one with --capture.")
        out = (
            command.resume
            or command.out
            or outside_captures(Path("runs", _scene_name(config.capture)), [config.capture])
        )
        job = Job(
            config=config,
            out=out,
            overwrite=command.overwrite,
            resuming=bool(command.resume),
            dry_run=command.dry_run,
            started=_IMPORTED_AT - float(os.environ.get(_HEAD_START, 0)),
        )
        if placement is None and (config.ranks or 1) > 1 and not job.dry_run:
            return _launch(config)
        with ExitStack() as stack:
            stopped_by = run_job(job, group, _listener(command, out, group.rank, control, stack), control)
    return 128 + stopped_by if stopped_by else 0


def _scene_name(capture: Path) -> str:
    """The default run folder's name. `images` and `transforms.json` give way to their folder's more telling name."""
    from splatapp.system.folders import located

    path = located(capture)
    if re.fullmatch(r"images(_\d+)?|transforms.*\.json", path.name, re.IGNORECASE):
        return path.parent.name or "scene"
    return path.stem if path.is_file() else path.name


def _listener(command: Command, out: Path, rank: int, control: ControlFlags, stack: ExitStack) -> "Listener":
    """What listens to this rank's events. Only rank 0 prints, records and serves the viewer."""
    from splatapp.cli.training.progress import Reporter
    from splatapp.experiments.recorder import Recorder
    from splatapp.train.events import Note

    reporter = stack.enter_context(Reporter(out, silent=rank > 0, dry_run=command.dry_run))
    if rank > 0 or command.dry_run:
        return reporter

    def warn(text: str) -> None:
        reporter(Note(text, warning=True))

    listeners: list[Listener] = [reporter, stack.enter_context(Recorder(out, warn))]
    if command.viewer:
        from splatapp.viewer.live import LiveViewer

        viewer = stack.enter_context(LiveViewer(out, control, *command.viewer, warn, allow_edits=command.allow_edits))
        reporter(Note(f"Viewer    {viewer.url}"))
        listeners.append(viewer)

    def listen(event: "Event") -> None:
        for listener in listeners:
            listener(event)

    return listen


def _launch(config: Config) -> int:
    from splatapp.cli.training.progress import Reporter
    from splatapp.train.control.clock import RunClock
    from splatapp.train.setup.start import ready_engine

    assert config.ranks is not None
    clock = RunClock(_IMPORTED_AT)
    with Reporter(Path()) as reporter, clock.one_time_work():
        if not ready_engine(config, config.ranks, reporter):
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # so that no worker tries a failed build again
    os.environ[_HEAD_START] = str(clock.seconds)
    # -P keeps the working folder from shadowing the installed package.
    ending = run_ranks([sys.executable, "-P", "-m", "splatapp", *sys.argv[1:]], config.ranks)
    if ending.complaint:
        typer.echo(f"\nerror: {ending.complaint.strip()}", err=True)
    return ending.status
