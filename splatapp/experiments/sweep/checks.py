"""Checks every run of a sweep before the first one starts, and finds which are already trained."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal

from splatapp.capture.capture import Capture, open_capture
from splatapp.capture.describe import open_as_it_is
from splatapp.config.files import read_options
from splatapp.config.groups.inputs import CaptureOptions
from splatapp.config.layers import NESTED
from splatapp.config.options import Config
from splatapp.config.resume import earlier_choices, recipe_differences
from splatapp.config.sizing import SIZING, Sizing
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, Warn
from splatapp.experiments.sweep.grid import Cell, started_with
from splatapp.experiments.sweep.tables import check_tables, is_sweep
from splatapp.render.choose import check_gpu_count
from splatapp.runs.finished import open_finished
from splatapp.runs.folder import RunFolder
from splatapp.runs.inputs import Input, changed_inputs, doubtful_inputs, init_input
from splatapp.runs.ownership import is_stored_config
from splatapp.runs.placement import refuse_inside_capture
from splatapp.system.shell import quoted
from splatapp.train.plan import make_plan
from splatapp.train.plugins import load_plugins

State = Literal["new", "unfinished", "finished"]


def check_cells(
    cells: Sequence[Cell], out: Path, say: Callable[[str], None], warn: Warn, progress: Progress, *, prepare: bool
) -> list[State]:
    """The state of each cell's run folder in `out`. Raises InputError if any cell could not be trained.

    With `prepare`, a capture without poses has them recovered here, once for all of its cells.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: this is a file. Give --out a folder.")
    if RunFolder(out).config.exists():
        raise InputError(f"{out}: this is a run, and a sweep needs a folder of its own. Choose another --out.")
    check_tables(out)
    for path in () if is_sweep(out) else dict.fromkeys(cell.config.capture for cell in cells):
        refuse_inside_capture(out, path)
    say_once, read_init = cache(say), cache(init_input)
    loaded: dict[str, dict[str, Input]] = {}
    inputs: dict[int, dict[str, Input]] = {}
    by_capture: dict[str, list[Cell]] = {}
    for cell in cells:
        config = cell.config
        if config.init and not config.init.exists():
            raise InputError(f"{config.init}: no such file, and {cell.name} has it as init.")
        check_gpu_count(config.device, config.ranks or 1)
        if (plugins := config.model_dump_json(include={*NESTED, *NESTED.values()})) not in loaded:
            loaded[plugins] = load_plugins(config, say_once).inputs
        inputs[cell.index] = loaded[plugins] | read_init(config.init)
        by_capture.setdefault(config.model_dump_json(include=set(CaptureOptions.model_fields)), []).append(cell)
    states: dict[int, State] = {}
    for group in by_capture.values():
        config = group[0].config
        assert config.capture is not None
        capture = open_capture(config.capture, config, progress) if prepare else open_as_it_is(config.capture, config)
        states |= {cell.index: _state(cell, RunFolder(out / cell.name), capture) for cell in group}
    _check_inputs({out / cell.name: inputs[cell.index] for cell in cells}, warn)
    return [states[cell.index] for cell in cells]


def _check_inputs(runs: Mapping[Path, Mapping[str, Input]], warn: Warn) -> None:
    """Refuses runs whose plugin or `init` has changed since they trained, and names them all at once."""
    begun = {path: inputs for path, inputs in runs.items() if inputs and RunFolder(path).has_progress()}
    outdated = {path: labels for path, inputs in begun.items() if (labels := changed_inputs(RunFolder(path), inputs))}
    if outdated:
        changed = dict.fromkeys(label for labels in outdated.values() for label in labels)
        raise InputError(
            f"{' and '.join(changed)} changed after {len(outdated)} of these runs began.\n"
            f"Choose another --out, or remove them to train them again: {' '.join(map(quoted, outdated))}"
        )
    for path, inputs in begun.items():
        for text in doubtful_inputs(RunFolder(path), inputs):
            warn(text)


def _state(cell: Cell, folder: RunFolder, capture: Capture) -> State:
    def resolve(kind: str, config: Config, sizing: Sizing = SIZING) -> Config:
        return make_plan(config, capture, kind, config.ranks or 1, sizing).config

    # Unset options depend on the device, and the run may begin, or have begun, on any.
    givens = [(kind, cell.config) for kind in SIZING.efforts]
    for kind, given in givens:
        resolve(kind, given)  # which refuses a cell that could not be trained
    if (options := started_with(folder.path)).exists() and not is_stored_config(options):
        raise InputError(f"{options}: the sweep would replace this, which it did not write. Choose another --out.")
    if not folder.path.exists() or (folder.path.is_dir() and folder.is_empty()):
        return "new"
    way_out = "Remove that folder, or choose another --out."
    if not (folder.config.is_file() and folder.is_run()):
        raise InputError(f"{folder.path}: not empty, and not a run.\nMove it, or choose another --out.")
    stored = folder.read_config()
    if cell.config.max_gaussians is None and _gpu_chose_budget(stored, started_with(folder.path)):
        givens.append(("cuda", cell.config.model_copy(update={"max_gaussians": stored.max_gaussians})))
    wanted = [
        resolve(kind, given.model_copy(update=earlier_choices(stored, given, partial(resolve, kind))))
        for kind, given in givens
    ]
    if differences := min((recipe_differences(stored, config) for config in wanted), key=len):
        raise InputError(f"{folder.path}: this run has other options ({'; '.join(differences)}).\n{way_out}")
    finished = open_finished(folder.path)
    if finished and capture.poses and finished.metrics.capture_fingerprint != capture.fingerprint:
        raise InputError(f"{folder.path}: this run is of another capture, or the capture has changed.\n{way_out}")
    return "finished" if finished else "unfinished"


def _gpu_chose_budget(stored: Config, options: Path) -> bool:
    """Whether the run's `max_gaussians` may have been cut to fit a GPU's memory, and not set by the user.

    The run's own config holds a number either way, so this reads `options`, the file that the run was started with.
    """
    return stored.device != "cpu" and not (options.is_file() and read_options(options).values.get("max_gaussians"))
