"""Carries out `splat train`: alone, as the launcher of local ranks, or as one rank of a group."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import typer

from splatapp.core.config import Config
from splatapp.core.config_file import Options, merge_options
from splatapp.core.errors import InputError
from splatapp.core.requests import Requests
from splatapp.parallel.environment import STORE_VARIABLE, Placement, placement_from_environment
from splatapp.parallel.launch import end_with_launcher, run_ranks

_IMPORTED_AT = time.monotonic()


@dataclass(frozen=True)
class Command:
    layers: list[Options]  # later ones win
    out: Path | None
    resume: Path | None
    overwrite: bool
    dry_run: bool


def run_command(command: Command, requests: Requests) -> int:
    """Returns the exit status."""
    placement = placement_from_environment()
    if placement and STORE_VARIABLE in os.environ:
        end_with_launcher()
    config = merge_options(*command.layers)
    if placement and config.ranks not in (None, placement.size):
        raise InputError(f"torchrun started {placement.size} ranks, but ranks is {config.ranks}. Leave it out.")
    if not (config.capture or command.resume):
        raise InputError("no capture is given. Try: splat train CAPTURE")

    # torch and the kernels load only now that the options are known to be sound.
    from splatapp.cli.progress import Reporter
    from splatapp.parallel.group import joined_group
    from splatapp.train.run_folder import RunFolder
    from splatapp.train.start import Job, run_job

    with joined_group(placement, config.timeout_seconds) as group:
        if resume := command.resume:
            stored = group.from_first(lambda: RunFolder(resume).read_config().model_dump(mode="json"))
            config = merge_options(Options(str(resume), stored), *command.layers)
        if config.capture is None:
            raise InputError(f"{command.resume}: its config.yaml names no capture. Give one with --capture.")
        out = command.resume or command.out or Path("runs", config.capture.resolve().name)
        job = Job(
            config=config, out=out, overwrite=command.overwrite, dry_run=command.dry_run, started=_start_time(placement)
        )
        if placement is None and (config.ranks or 1) > 1 and not job.dry_run:
            return _launch(config)
        with Reporter(out, silent=group.rank > 0, dry_run=job.dry_run) as reporter:
            stopped_by = run_job(job, group, reporter, requests)
    return 128 + stopped_by if stopped_by else 0


def _start_time(placement: Placement | None) -> float:
    """When the user's command began, on the monotonic clock: a time limit covers the imports and the launcher."""
    if not placement or STORE_VARIABLE not in os.environ:
        return _IMPORTED_AT
    return _IMPORTED_AT - (psutil.Process().create_time() - psutil.Process(os.getppid()).create_time())


def _launch(config: Config) -> int:
    from splatapp.cli.progress import Reporter
    from splatapp.train.start import ready_engine

    assert config.ranks is not None
    with Reporter(Path()) as reporter:
        device = ready_engine(config.device, config.ranks, reporter)
    # -P keeps the working folder from shadowing the installed package.
    worker = [sys.executable, "-P", "-m", "splatapp", "train", *sys.argv[2:], "--device", device]
    ending = run_ranks(worker, config.ranks)
    if ending.complaint:
        typer.echo(f"\nerror: {ending.complaint}", err=True)
    return ending.status
