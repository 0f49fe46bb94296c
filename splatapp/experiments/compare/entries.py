"""Finds finished runs, and takes from each what a comparison shows."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from splatapp.config.layers import NESTED
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.experiments.names import path_labels
from splatapp.experiments.scoring.scores import lpips_of
from splatapp.experiments.sweep.grid import BESIDE_THE_RUNS, LOGS
from splatapp.runs.finished import FinishedRun, open_finished
from splatapp.runs.folder import RunFolder
from splatapp.system.shell import quoted

_DEEPEST_SEARCH = 3


@dataclass(frozen=True)
class Entry:
    """One run in a comparison."""

    name: str
    run: FinishedRun
    options: dict[str, Any]  # flat, with the capture as a short label
    measures: dict[str, float | None]


def read_entries(paths: Sequence[Path], warn: Warn) -> list[Entry]:
    """The finished runs under `paths`, each of which is a run or a folder that holds runs."""
    runs = []
    for path in {os.path.realpath(found): found for given in paths for found in _runs_at(given)}.values():
        if run := open_finished(path):
            runs.append(run)
        else:
            warn(f"{path}: not finished, so it is left out. To finish it: splat train --resume {quoted(path)}")
    if not runs:
        raise InputError(f"{paths[0]}: there is no finished run to compare.")
    names = path_labels([run.folder.path.resolve() for run in runs])
    # A capture that has moved, or was trained on elsewhere, is still one capture.
    capture_paths = {run.metrics.capture_fingerprint: run.config.capture or Path("unknown") for run in runs}
    captures = path_labels([capture_paths[run.metrics.capture_fingerprint] for run in runs])
    return [
        Entry(name, run, _options(run) | {"capture": capture}, _measures(run))
        for name, run, capture in zip(names, runs, captures, strict=True)
    ]


def _runs_at(path: Path) -> list[Path]:
    found = list(_search(path, _DEEPEST_SEARCH))
    # `splat compare SWEEP/*` also names the sweep's own files, which are no mistake.
    if found or (path.name in BESIDE_THE_RUNS and (path.parent / LOGS).is_dir()):
        return found
    cause = "not a run, nor a folder of runs" if path.exists() else "no such folder"
    raise InputError(f"{path}: {cause}. Give the folders that splat train or splat sweep wrote.")


def _search(path: Path, depth: int) -> Iterator[Path]:
    folder = RunFolder(path)
    if folder.config.is_file() and (folder.metrics.exists() or folder.checkpoints.exists() or _has_run_config(folder)):
        yield path
    elif depth and path.is_dir():
        for child in sorted(path.iterdir(), key=_natural_order):
            yield from _search(child, depth - 1) if os.access(child, os.R_OK) else ()


def _natural_order(path: Path) -> list[Any]:
    """A sort key that puts steps-500 before steps-1000."""
    return [float(x) if n % 2 else x for n, x in enumerate(re.split(r"([0-9]+(?:\.[0-9]+)?)", path.name))]


def _has_run_config(folder: RunFolder) -> bool:
    """Whether training wrote the folder's config.yaml. That tells a run that has just begun from any other folder."""
    with folder.config.open("rb") as file:
        return file.readline(100).startswith(b"schema_version")


def _options(run: FinishedRun) -> dict[str, Any]:
    options = run.config.model_dump(mode="json")
    options.update(device=run.metrics.device, ranks=run.metrics.ranks)
    if options["save_every"] == math.ceil((options["steps"] or 0) / 4):  # This default only repeats `steps`.
        options["save_every"] = None
    flat: dict[str, Any] = {}
    for key, value in options.items():
        flat |= {f"{key}.{inner}": x for inner, x in value.items()} if key in NESTED else {key: value}
    return flat


def _measures(run: FinishedRun) -> dict[str, float | None]:
    metrics = run.metrics
    return {
        "psnr": metrics.psnr,
        "ssim": metrics.ssim,
        "lpips_vgg": lpips_of(run),
        "seconds": metrics.seconds,
        "steps_done": metrics.steps if run.config.time_limit else None,
        "gaussians": metrics.gaussians,
        "peak_memory_bytes": metrics.peak_memory_bytes,
        "peak_gpu_memory_bytes": metrics.peak_gpu_memory_bytes or None,
    }
