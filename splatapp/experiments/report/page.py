"""Gathers what a run folder holds, and fills in the report's template."""

from pathlib import Path
from typing import Any, NamedTuple

from splatapp.config.options import Config
from splatapp.config.resume import OPERATIONAL
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.experiments.names import as_text
from splatapp.experiments.report import charts, coverage
from splatapp.experiments.report.gallery import draw_pictures, gallery_items, masked_pictures, subject_pictures
from splatapp.experiments.report.top_view import top_view
from splatapp.experiments.scoring.pictures import FULL_ERROR
from splatapp.export import ramps
from splatapp.formats.curves import read_curves
from splatapp.runs.coverage import WEAK_OVERLAP, CoverageSurvey
from splatapp.runs.finished import FinishedRun, open_finished
from splatapp.runs.load import checkpoint_model, open_model
from splatapp.runs.manifest import Phase
from splatapp.runs.metrics import Metrics
from splatapp.runs.verdict import judge
from splatapp.system.atomic import write_atomically
from splatapp.system.templates import templates
from splatapp.train.events import Findings


class Setting(NamedTuple):
    name: str
    value: str
    meaning: str
    changed: bool  # whether the option has a fixed default, and the value differs from it


def write_report(path: Path, warn: Warn, findings: Findings | None = None) -> None:
    """Writes report.html in a finished run.

    Without training's `findings` it loads the model and the photos, and the page says what it lacks if they are gone.
    """
    run = open_finished(path)
    if run is None:
        raise InputError(f"{path}: this run is not finished.")
    survey: CoverageSurvey | None
    if findings:
        survey, gallery, missing = findings.coverage, gallery_items(run, findings.pictures), ""
    else:
        model, survey = _stored_model(run, warn)
        try:
            gallery, missing = gallery_items(run, draw_pictures(run, model, warn) if run.metrics.views else {}), ""
        except InputError as error:
            gallery, missing = [], str(error).splitlines()[0]
    plan = survey and coverage.describe_coverage(survey)
    weak = [name for name, _ in plan.weak_photos] if plan else []
    environment = templates(__package__)
    environment.filters |= {"count": "{:,}".format, "percent": _percent, "size": _size, "duration": _duration}
    page = environment.get_template("report.html").render(
        name=path.resolve().name,
        config=run.config,
        metrics=run.metrics,
        chart_layout=charts,
        charts=charts.curve_charts(read_curves(run.folder.curves), run.metrics),
        gallery=gallery,
        masked=masked_pictures(findings.masked if findings else {}),
        subject=_subject(run),
        error_ramp=ramps.ERROR,
        full_error=FULL_ERROR,
        missing=missing,
        map_layout=coverage,
        coverage=plan,
        top_view=plan and top_view(run, plan.frame, warn),
        verdict=judge(run.metrics, run.config, plan.missing if plan else None, weak),
        worst=min(run.metrics.views, key=lambda view: view.psnr, default=None),
        weak_overlap=WEAK_OVERLAP,
        settings=_settings(run.config),
        hardware=_hardware(run.metrics),
        versions={"splatapp": run.metrics.splatapp_version} | {k: v for k, v in run.metrics.versions.items() if v},
    )
    write_atomically(run.folder.report, page.encode(errors="replace"))


def _subject(run: FinishedRun) -> dict[str, str]:
    try:
        return subject_pictures(run) if run.config.isolate and run.config.capture else {}
    except InputError:  # the page says that the photos or masks are gone
        return {}


def _stored_model(run: FinishedRun, warn: Warn) -> tuple[Model, CoverageSurvey | None]:
    try:
        checkpoint = run.folder.newest_checkpoint(warn)
    except InputError:
        checkpoint = None
    if not (checkpoint and checkpoint.manifest.phase == Phase.SURVEYED):
        return open_model(run.folder.splats, warn), None
    model = checkpoint_model(checkpoint)
    assert model.degrees is not None and model.visibilities is not None
    return model, CoverageSurvey(
        means=model.gaussians.means,
        view_degrees=model.degrees,
        visibilities=model.visibilities,
        views=model.views,
        view_overlap=checkpoint.manifest.counters.view_overlap,
    )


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
