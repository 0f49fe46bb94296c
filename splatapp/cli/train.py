"""`splat train`: its flags."""

from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.flags import flag
from splatapp.cli.signals import handling_signals
from splatapp.core.errors import InputError
from splatapp.viewer.server.access import DEFAULT_HOST, DEFAULT_PORT


def train(
    capture: Annotated[
        Path | None, typer.Argument(metavar="CAPTURE", help="A folder of photos, with or without poses, or a video.")
    ] = None,
    out: Annotated[Path | None, flag("RUN", "The run folder. Default: runs/ and the capture's name.")] = None,
    config: Annotated[Path | None, flag("FILE", "A YAML file of options. Flags win over it.")] = None,
    preset: Annotated[str | None, flag("fast|balanced|quality", "How much to spend. Default: balanced.")] = None,
    assignments: Annotated[list[str] | None, flag("KEY=VALUE", "Set any option. Repeatable.", "--set")] = None,
    steps: Annotated[int | None, flag("N", "Optimiser steps. Default: by capture and device.")] = None,
    time_limit: Annotated[str | None, flag("5m", "End on time instead, with a finished model.")] = None,
    max_gaussians: Annotated[int | None, flag("N", "A hard limit. Default: by capture and device.")] = None,
    downscale: Annotated[float | None, flag("F", "Shrink photos by this factor. Default: by device.")] = None,
    holdout: Annotated[
        int | None, flag("K", "Score on every K-th photo; 0 trains on all. Default: its own split, or 8.")
    ] = None,
    seed: Annotated[int | None, flag("S", "The random seed. Default: 0.", "--seed")] = None,
    device: Annotated[str | None, flag("auto|cpu|cuda", "Default: auto, a GPU if one works.")] = None,
    threads: Annotated[int | None, flag("T", "CPU threads per rank. Default: all cores, shared.")] = None,
    ranks: Annotated[int | None, flag("R", "Shard over R local processes, one per GPU.")] = None,
    batch_size: Annotated[int | None, flag("B", "Photos per step. Default: one per rank.")] = None,
    save_every: Annotated[int | None, flag("N", "Steps between checkpoints. Default: a quarter run.")] = None,
    keep_checkpoints: Annotated[int | None, flag("N", "Checkpoints to keep. Default: 2.")] = None,
    init: Annotated[Path | None, flag("FILE", "Start from this point cloud or splat file.")] = None,
    viewer: Annotated[bool, typer.Option("--viewer", help="Watch in a browser while it trains.")] = False,
    host: Annotated[str | None, flag("H", "The viewer's address. Default: 127.0.0.1, this machine only.")] = None,
    port: Annotated[int | None, flag("P", "The viewer's port. Default: 8080, or the next free one.")] = None,
    resume: Annotated[Path | None, flag("RUN", "Continue this run with the options it began with.")] = None,
    moved: Annotated[Path | None, flag("MOVED", "With --resume: where the capture is now.", "--capture")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and its cost, and stop.")] = False,
) -> None:
    """Train a splat scene from a capture. The same command again resumes it."""
    if capture and moved:
        raise InputError("the capture is given twice, as an argument and with --capture.")
    if resume and (out or config or overwrite):
        raise InputError("--resume continues a run as it began, so it takes no --out, --config or --overwrite.")
    if not viewer and (host is not None or port is not None):
        raise InputError("--host and --port are the viewer's. Add --viewer.")
    address = (host or DEFAULT_HOST, DEFAULT_PORT if port is None else port) if viewer else None
    flags = {
        "init": init,
        "capture": capture or moved,
        "preset": preset,
        "steps": steps,
        "time_limit": time_limit,
        "max_gaussians": max_gaussians,
        "downscale": downscale,
        "holdout": holdout,
        "seed": seed,
        "device": device,
        "threads": threads,
        "ranks": ranks,
        "batch_size": batch_size,
        "save_every": save_every,
        "keep_checkpoints": keep_checkpoints,
    }
    with handling_signals() as control:
        from splatapp.cli.job import Command, run_command
        from splatapp.config.files import Options, parse_assignments, read_options

        given = Options("the command line", {name: value for name, value in flags.items() if value is not None})
        layers = [*([read_options(config)] if config else []), parse_assignments(assignments or []), given]
        raise typer.Exit(run_command(Command(layers, out, resume, overwrite, dry_run, address), control))
