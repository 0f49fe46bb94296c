"""Times a whole process and watches its memory."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    peak_memory_bytes: int  # sampled ten times a second


def run_timed(command: Sequence[object], log: Path, environment: Mapping[str, str] | None = None) -> Cost:
    started, peak = time.perf_counter(), 0
    with log.open("wb") as output:
        process = psutil.Popen(
            [str(word) for word in command], stdout=output, stderr=output, env={**os.environ, **(environment or {})}
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(0.1)
    if process.returncode:
        sys.exit(f"{command[0]} failed; see {log}")
    return Cost(time.perf_counter() - started, peak)


def run_splat(capture: Path, run: Path, *options: object, checkout: Path | None = None) -> Cost:
    """Trains with the package in `checkout`, by default this one."""
    run.parent.mkdir(parents=True, exist_ok=True)
    # With -P, the package in the current folder does not come before the one that was asked for.
    command = [sys.executable, "-P", "-m", "splatapp", "train", capture, "--out", run, "--overwrite", *options]
    package_folder = checkout or Path(__file__).parents[1]
    if not (package_folder / "splatapp").is_dir():
        sys.exit(f"{package_folder} is not a checkout of splatapp")
    return run_timed(command, run.with_name(f"{run.name}.log"), {"PYTHONPATH": str(package_folder)})
