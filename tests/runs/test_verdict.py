"""Whether a run is good, and which side a capture misses."""

import shutil

import numpy as np
import pytest

from data.still_life.cameras import orbit
from data.still_life.colmap import write_model
from splatapp.config.options import Config
from splatapp.core.sides import missing_side
from splatapp.runs.folder import RunFolder
from splatapp.runs.verdict import judge
from tests.export.models import looking_at, ring, run_splat
from tests.support import ROOT, SAMPLE

FINISHED = RunFolder(ROOT / "tests" / "fixtures" / "run-v1-finished")


def test_a_gap_runs_to_the_right_from_the_last_photo_to_the_first():
    views = ring(36)[:16]
    assert missing_side(views).as_json() == {"degrees": 210, "after": "15.jpg", "before": "0.jpg"}
    last = views[-1].camera
    assert last.viewmat[0, :3] @ (ring(36)[16].camera.position - last.position) > 0


def test_a_full_circle_and_a_survey_miss_no_side():
    places = np.indices((5, 5)).reshape(2, -1).T
    cameras = [looking_at((x, y, 3), (x, y + 0.01, 0)) for x, y in places]
    survey = [type(view)(name=view.name, camera=x, held_out=False) for view, x in zip(ring(25), cameras, strict=True)]
    assert missing_side(ring(12)) is None and missing_side(survey) is None


@pytest.mark.parametrize(
    ("psnr", "ssim", "half", "grade", "advice"),
    [
        (30, 0.9, False, "Good", "splat view"),
        (30, 0.9, True, "Fair", "missing side"),
        (22, 0.9, False, "Fair", "--steps"),
        (15, 0.5, False, "Poor", "--steps"),
        (None, None, False, "Unscored", "--holdout"),
    ],
)
def test_each_grade_says_what_to_do_next(psnr, ssim, half, grade, advice):
    metrics = FINISHED.metrics_if_intact().model_copy(update={"psnr": psnr, "ssim": ssim, "views": [], "steps": 10})
    verdict = judge(metrics, Config(), missing_side(ring(36)[:16]) if half else None, [])
    assert verdict.grade == grade and advice in verdict.advice[0]


def test_the_report_and_inspect_name_the_side_that_a_part_of_a_circle_misses(tmp_path, capfd):
    capture, views = tmp_path / "capture", orbit()[:21]  # 150 degrees
    shutil.copytree(SAMPLE / "images", capture / "images")
    write_model(capture / "sparse" / "0", views, [])
    run_splat(capfd, "train", capture, "--out", run := tmp_path / "run", "--steps", 4, "--downscale", 16)
    for path in (capture, run):
        assert "For the missing side, stand where" in " ".join(run_splat(capfd, "inspect", path)[1].split())
    page = (run / "report.html").read_text()
    assert all(part in page for part in ("For the missing side", 'class="missing"', "Worst: ", "<image href="))
