"""`splat sweep`: trains a grid of runs from one file, and writes the table that compares them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatapp.cli.common.signals import handling_signals
from splatapp.core.control import ControlFlags
from splatapp.core.errors import InputError, SplatError

if TYPE_CHECKING:
    from splatapp.experiments.sweep.grid import Cell


def sweep(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A YAML config whose `sweep` key lists the values to try.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to put the runs in. Default: runs/NAME for NAME.yaml."),
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set an option in every run. Repeatable.")
    ] = None,
    index: Annotated[
        int | None, typer.Option(metavar="I", help="Train only run I, counted from 0, as one task of a job array.")
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(metavar="T", help="CPU threads for each rank of each run. Default: the cores, shared among them."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and list the runs without training them.")] = False,
) -> None:
    """Train a run for each combination of options in a file, and compare them. Repeat the command to resume."""
    from splatapp.cli.common.terminal import Bars, say, warn
    from splatapp.config.files import Options, parse_assignments
    from splatapp.config.layers import stack_options
    from splatapp.experiments.sweep.grid import read_sweep

    flagged = [] if threads is None else [Options("--threads", {"threads": threads})]
    cells = read_sweep(file, stack_options(parse_assignments(assignments or []), *flagged))
    if index is not None and not 0 <= index < len(cells):
        raise InputError(f"{file}: --index {index} is not one of its {len(cells)} runs, 0 to {len(cells) - 1}.")
    chosen = cells if index is None else [cells[index]]
    with handling_signals() as flags:
        from splatapp.experiments.sweep.checks import check_cells
        from splatapp.runs.placement import outside_captures

        out = out or outside_captures(Path("runs", file.stem), dict.fromkeys(cell.config.capture for cell in cells))
        with Bars() as bars:
            states = check_cells(chosen, out, say, warn, bars, prepare=not dry_run)
        left = [cell for cell, state in zip(chosen, states, strict=True) if state != "finished"]
        say(f"{out}: {len(left)} of {len(chosen)} {'run' if len(chosen) == 1 else 'runs'} to train.")
        for cell, state in zip(chosen, states, strict=True):
            say(f"{cell.index:>5}  {state:<10}  {cell.name}")
        if dry_run:
            return
        failed = _train(left, len(cells), out, flags) if left else []
        if flags.stop_signal:
            say("Stopped. Repeat the command to go on from here.")
            raise typer.Exit(128 + flags.stop_signal)
        if index is None and len(failed) < len(cells):
            _tabulate([out / cell.name for cell in cells if cell.name not in failed], out)
    if failed:
        raise SplatError(
            f"{len(failed)} of {len(chosen)} runs failed: {', '.join(failed)}. Repeat the command to retry them."
        )


def _train(cells: Sequence["Cell"], total: int, out: Path, flags: ControlFlags) -> list[str]:
    """Trains `cells`, out of `total` in the sweep, and returns the names of those that failed."""
    from splatapp.cli.common.terminal import Bars, say, warn
    from splatapp.experiments.sweep.devices import Devices, usable_gpus
    from splatapp.experiments.sweep.runner import Started, run_cells

    gpus, failed, warn_once = usable_gpus([cell.config for cell in cells], warn), [], cache(warn)
    # Tasks of a job array that share a machine each begin at a different GPU.
    first = cells[0].index * (cells[0].config.ranks or 1) % (len(gpus) or 1)
    with Bars() as bars:
        for event in run_cells(cells, out, Devices(gpus[first:] + gpus[:first], total), flags, bars):
            name = event.cell.name
            if isinstance(event, Started):
                say(f"Training  {name} on {'GPU ' + ', '.join(event.gpus) if event.gpus else 'the CPU'}")
                continue
            for text in event.warnings:
                warn_once(text)
            if metrics := event.metrics:
                score = "" if metrics.psnr is None else f"{metrics.psnr:.2f} dB in "
                say(f"Finished  {name}: {score}{metrics.seconds:,.0f} s")
            elif not flags.stop_signal:
                failed.append(name)
                warn(f"{name} failed: {event.cause}\nIts output is in {event.log}")
    return failed


def _tabulate(runs: Sequence[Path], out: Path) -> None:
    """Prints the table that compares the runs, and writes it and its plot into `out`."""
    from splatapp.cli.common.terminal import say, warn
    from splatapp.experiments.compare.comparison import compare_runs
    from splatapp.experiments.compare.tables import as_columns
    from splatapp.experiments.sweep.grid import EVERY_RUN, PLOT, SUMMARY
    from splatapp.experiments.sweep.tables import write_tables

    summary = compare_runs(runs, warn)
    for text in summary.warnings:
        warn(text)
    say(f"\n{as_columns(summary)}\n")
    tables = {SUMMARY: summary, EVERY_RUN: compare_runs(runs, warn, each=True)}
    tables |= {PLOT: summary} if "psnr" in summary.measures else {}
    write_tables(out, tables, warn)
    say(f"Wrote {', '.join(str(out / name) for name in tables)}")
