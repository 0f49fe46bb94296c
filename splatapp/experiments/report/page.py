"""Gathers what a run folder holds, and fills in the report's template."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from splatapp.config.options import Config
from splatapp.config.resume import OPERATIONAL
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.experiments.names import as_text
from splatapp.experiments.pages import templates
from splatapp.experiments.report import charts, coverage
from splatapp.experiments.report.gallery import gallery_items
from splatapp.experiments.scoring.pictures import FULL_ERROR
from splatapp.export import ramps
from splatapp.formats.curves import read_curves
from splatapp.runs.coverage import WEAK_OVERLAP
from splatapp.runs.finished import FinishedRun, open_finished
from splatapp.runs.load import checkpoint_model, open_model
from splatapp.runs.manifest import Phase
from splatapp.runs.metrics import Metrics
from splatapp.system.atomic import write_atomically


class Setting(NamedTuple):
    name: str
    value: str
    meaning: str
    changed: bool  # whether the option has a fixed default, and the value differs from it


def write_report(path: Path, warn: Warn) -> None:
    """Writes report.html in a finished run. If the photos or the checkpoint are gone, the page says what it lacks."""
    run = open_finished(path)
    if run is None:
        raise InputError(f"{path}: this run is not finished.")
    model, view_overlap = _model_and_view_overlap(run, warn)
    try:
        gallery, missing = gallery_items(run, model, warn) if run.metrics.views else [], ""
    except InputError as error:
        gallery, missing = [], str(error).splitlines()[0]
    environment = templates(__package__)
    environment.filters |= {"count": "{:,}".format, "percent": _percent, "size": _size, "duration": _duration}
    page = environment.get_template("report.html").render(
        name=path.resolve().name,
        config=run.config,
        metrics=run.metrics,
        chart_layout=charts,
        charts=charts.curve_charts(read_curves(run.folder.curves), run.metrics),
        gallery=gallery,
        error_ramp=ramps.ERROR,
        full_error=FULL_ERROR,
        missing=missing,
        map_layout=coverage,
        coverage=coverage.describe_coverage(model, view_overlap),
        weak_overlap=WEAK_OVERLAP,
        settings=_settings(run.config),
        hardware=_hardware(run.metrics),
        versions={"splatapp": run.metrics.splatapp_version} | {k: v for k, v in run.metrics.versions.items() if v},
    )
    write_atomically(run.folder.report, page.encode(errors="replace"))


def _model_and_view_overlap(run: FinishedRun, warn: Warn) -> tuple[Model, Mapping[str, float]]:
    try:
        checkpoint = run.folder.newest_checkpoint(warn)
    except InputError:
        checkpoint = None
    if checkpoint and checkpoint.manifest.phase == Phase.SURVEYED:
        return checkpoint_model(checkpoint), checkpoint.manifest.counters.view_overlap
    return open_model(run.folder.splats, warn), {}


def _settings(config: Config) -> dict[str, list[Setting]]:
    groups: dict[str, list[Setting]] = {"Options that shape the result": [], "Operational options": []}
    recipe, operation = groups.values()
    for name, value in config.model_dump(mode="json").items():
        field = Config.model_fields[name]
        text = "none" if value in (None, {}) else as_text(value)
        changed = field.default is not None and value != field.default
        (operation if name in OPERATIONAL else recipe).append(Setting(name, text, field.description or "", changed))
    return groups


def _hardware(metrics: Metrics) -> dict[str, Any]:
    known = metrics.hardware
    facts = {
        "Trained on": f"{metrics.device.upper()}, {metrics.ranks} {'rank' if metrics.ranks == 1 else 'ranks'}",
        "Processor": known.get("cpu"),
        "Cores": known.get("cores"),
        "Threads": known.get("threads"),
        "Memory": known.get("memory_bytes") and _size(known["memory_bytes"]),
        "GPUs": ", ".join(map(as_text, known.get("gpus") or [])),
    }
    return {name: value for name, value in facts.items() if value}


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _size(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
