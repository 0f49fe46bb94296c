"""`splat train`: declares its flags, and hands them to `splatapp.cli.training.job` as layers of options."""

from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common.flags import flag
from splatapp.cli.common.outputs import AllowEditsFlag
from splatapp.cli.common.signals import handling_signals
from splatapp.core.errors import InputError
from splatapp.viewer.server.access import DEFAULT_HOST, DEFAULT_PORT


def train(
    capture: Annotated[
        Path | None, typer.Argument(metavar="CAPTURE", help="A folder of photos, with or without poses, or a video.")
    ] = None,
    out: Annotated[Path | None, flag("RUN", "The run folder to write. Default: runs/NAME for a capture NAME.")] = None,
    config: Annotated[Path | None, flag("FILE", "A YAML file of options. Flags and --set override it.")] = None,
    preset: Annotated[
        str | None,
        flag("fast|balanced|quality", "Scales the default steps, Gaussians and photo size. Default: balanced."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        flag("KEY=VALUE", "Set any option in docs/options.md, such as sh_degree=2. Repeatable.", "--set"),
    ] = None,
    steps: Annotated[
        int | None, flag("N", "Train for N optimiser steps. Default: about 30 epochs on a CPU or 60 on a GPU.")
    ] = None,
    time_limit: Annotated[
        str | None, flag("5m", "Finish after this time, such as 90s, 5m or 1h30m, instead of after --steps.")
    ] = None,
    max_gaussians: Annotated[
        int | None, flag("N", "Never exceed N Gaussians. Default: chosen from the photos' pixels and the device.")
    ] = None,
    downscale: Annotated[
        float | None, flag("F", "Divide photos' sides by F. Default: down to 0.6 megapixels on a CPU or 2.1 on a GPU.")
    ] = None,
    holdout: Annotated[
        int | None,
        flag(
            "K",
            "Keep every K-th photo out of training, for scores; 0 trains on all. "
            "Default: the capture's own split, or else 8 (more with over 400 photos).",
        ),
    ] = None,
    seed: Annotated[int | None, flag("S", "The random seed. Default: 0.", "--seed")] = None,
    device: Annotated[
        str | None, flag("auto|cpu|cuda", "Where to train. Default: auto, an NVIDIA GPU if one works and else the CPU.")
    ] = None,
    threads: Annotated[
        int | None, flag("T", "CPU threads for each rank. Default: all cores, divided among the ranks.")
    ] = None,
    ranks: Annotated[
        int | None, flag("R", "Shard the Gaussians over R processes (ranks), one for each GPU. Default: 1.")
    ] = None,
    batch_size: Annotated[int | None, flag("B", "Photos in each step. Default: one for each rank.")] = None,
    save_every: Annotated[int | None, flag("N", "Steps between checkpoints. Default: a quarter of the run.")] = None,
    keep_checkpoints: Annotated[int | None, flag("N", "Keep the newest N checkpoints. Default: 2.")] = None,
    init: Annotated[
        Path | None,
        flag("FILE", "Start from this point cloud, splat file, run or checkpoint, in the capture's coordinates."),
    ] = None,
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Train the subject alone, without its floor and surroundings.")
    ] = False,
    subject: Annotated[
        str | None,
        flag("PHOTO:X,Y", "Isolate the thing at this pixel, in PHOTO:X0,Y0,X1,Y1, or in a box X0,Y0,Z0,X1,Y1,Z1."),
    ] = None,
    viewer: Annotated[bool, typer.Option("--viewer", help="Watch the model in a browser while it trains.")] = False,
    host: Annotated[str | None, flag("H", "The viewer's address. Default: 127.0.0.1, this machine only.")] = None,
    port: Annotated[int | None, flag("P", "The viewer's port. Default: 8080, or the next free one.")] = None,
    allow_edits: AllowEditsFlag = False,
    resume: Annotated[Path | None, flag("RUN", "Continue this run with the options that it began with.")] = None,
    moved: Annotated[
        Path | None, flag("MOVED", "With --resume, the new path of a capture that has moved.", "--capture")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run that is in --out. Files that are not the run's stay.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan with its memory and disk needs, without training.")
    ] = False,
) -> None:
    """Train a splat scene from a capture. Repeat the command to resume."""
    if capture and moved:
        raise InputError("the capture is given twice, as an argument and with --capture.")
    if resume and (out or config or overwrite):
        raise InputError("--resume continues a run as it began, so it takes no --out, --config or --overwrite.")
    if not viewer and (host is not None or port is not None):
        raise InputError("--host and --port are the viewer's. Add --viewer.")
    if allow_edits and not viewer:
        raise InputError("--allow-edits is the viewer's. Add --viewer.")
    address = (host or DEFAULT_HOST, DEFAULT_PORT if port is None else port) if viewer else None
    flags = {
        "init": init,
        "isolate": isolate or bool(subject) or None,
        "subject": subject,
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
        from splatapp.cli.training.job import Command, run_command
        from splatapp.config.files import Options, parse_assignments, read_options

        given = Options("the command line", {name: value for name, value in flags.items() if value is not None})
        layers = [*([read_options(config)] if config else []), parse_assignments(assignments or []), given]
        raise typer.Exit(run_command(Command(layers, out, resume, overwrite, dry_run, address, allow_edits), control))
