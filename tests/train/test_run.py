"""Whole runs: what they write, and what they refuse."""

import json
import math
import shutil

import numpy as np
import pytest
from PIL import Image

from benchmarks.scorer import score_ply
from splatapp.capture.capture import open_capture
from splatapp.core.errors import InputError
from splatapp.runs.finished import open_finished
from splatapp.runs.folder import RunFolder
from splatapp.train.events import Finished, Note, Stepped
from splatapp.train.plan import make_plan
from tests.support import SAMPLE, TINY, checkpoint_steps, metrics_of, ply_columns, tiny_config, train
from tests.train.captures import moved_sample


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished") / "run"
    return run, train(run)


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def test_the_run_folder(finished):
    run, events = finished
    metrics = metrics_of(run)
    assert {"config.yaml", "splats.ply", "metrics.json", "checkpoints"} <= {path.name for path in run.iterdir()}
    assert (metrics["train_views"], metrics["test_views"], metrics["steps"]) == (42, 6, 120)
    assert [view["name"] for view in metrics["views"]] == [f"{number:03d}.jpg" for number in range(0, 48, 8)]
    assert metrics["psnr"] > 19 and metrics["peak_memory_bytes"] > 1e8 and metrics["origin"] == [0, 0, 0]
    assert checkpoint_steps(run) == [90, 120]
    counts = [event.gaussians for event in events if isinstance(event, Stepped)]
    assert counts[0] < max(counts) == TINY["max_gaussians"]


def test_the_file_scores_what_the_metrics_say(finished):
    metrics = metrics_of(finished[0])
    score = score_ply(finished[0] / "splats.ply", open_capture(SAMPLE).views[::8], TINY["downscale"])
    assert score == pytest.approx((metrics["psnr"], metrics["ssim"], metrics["gaussians"]), abs=0.01)


def test_a_real_distorted_capture(shared, tmp_path):
    capture = shared / "captures" / "fox"
    train(tmp_path, capture=capture, steps=300, max_gaussians=4000, downscale=8)
    score = score_ply(tmp_path / "splats.ply", open_capture(capture).views[::8], 8)
    assert score.psnr > 21 and score.psnr == pytest.approx(metrics_of(tmp_path)["psnr"], abs=0.1)


@pytest.mark.parametrize(("scale", "shift"), [(2000.0, (0, 0, 0)), (1e-3, (0, 0, 0)), (3.0, (5e5, 5.2e6, 130))])
def test_any_units_and_any_place_train_alike(finished, tmp_path, scale, shift):
    train(tmp_path / "run", capture=moved_sample(tmp_path / "capture", scale, shift))
    metrics = metrics_of(tmp_path / "run")
    assert metrics["psnr"] == pytest.approx(metrics_of(finished[0])["psnr"], abs=0.3)
    assert any(metrics["origin"]) == any(shift)
    means = (ply_columns(tmp_path / "run" / "splats.ply", "x", "y", "z") + np.array(metrics["origin"]) - shift) / scale
    wanted = ply_columns(finished[0] / "splats.ply", "x", "y", "z")
    np.testing.assert_allclose(np.median(means, axis=0), np.median(wanted, axis=0), atol=0.1)
    if any(shift):
        score = score_ply(tmp_path / "run" / "splats.ply", open_capture(tmp_path / "capture").views[::8], 7)
        assert score.psnr == pytest.approx(metrics["psnr"], abs=0.01)


def test_the_same_bytes_on_any_thread_count_and_others_for_another_seed(finished, tmp_path):
    wanted = (finished[0] / "splats.ply").read_bytes()
    for name, options in {"one": {"threads": 1}, "five": {"threads": 5}, "seed": {"seed": 1}}.items():
        train(tmp_path / name, **options)
        assert ((tmp_path / name / "splats.ply").read_bytes() == wanted) == (name != "seed")


def test_held_out_photos_do_not_shape_the_model(finished, tmp_path):
    capture = shutil.copytree(SAMPLE, tmp_path / "capture")
    for number in range(0, 48, 8):
        Image.new("RGB", (448, 336), "red").save(capture / "images" / f"{number:03d}.jpg")
    train(tmp_path / "run", capture=capture)
    assert (tmp_path / "run" / "splats.ply").read_bytes() == (finished[0] / "splats.ply").read_bytes()


@pytest.mark.parametrize(
    "options", [{"max_gaussians": 1}, {"max_gaussians": 3}, {"steps": 1}, {"prune_opacity": 0.9999}]
)
def test_extremes_keep_the_budget_and_never_prune_to_nothing(tmp_path, options):
    events = train(tmp_path, **{"steps": 20, "holdout": 0, "sh_degree": 0} | options)
    budget = options.get("max_gaussians", TINY["max_gaussians"])
    assert all(1 <= event.gaussians <= budget for event in events if isinstance(event, Stepped))
    assert metrics_of(tmp_path)["psnr"] is None
    assert np.isfinite(ply_columns(tmp_path / "splats.ply", "x", "opacity", "scale_0")).all()


def test_a_capture_with_no_points_trains_with_a_warning(tmp_path):
    events = train(tmp_path / "run", capture=moved_sample(tmp_path / "capture", points=0))
    assert any(isinstance(event, Note) and event.warning and "points" in event.text for event in events)
    assert metrics_of(tmp_path / "run")["psnr"] > 17


def test_the_same_command_again_changes_nothing(copied):
    before = {path: path.stat().st_mtime_ns for path in copied.rglob("*") if path.name != ".lock"}
    events = train(copied, threads=1)
    assert isinstance(events[-1], Finished) and not any(isinstance(event, Stepped) for event in events)
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())


def test_other_options_or_another_capture_are_refused_unless_overwriting(copied, tmp_path):
    with pytest.raises(InputError, match=r"(?s)steps 120 there, 10 here.*--overwrite"):
        train(copied, steps=10)
    with pytest.raises(InputError, match="another capture"):
        train(copied, capture=moved_sample(tmp_path / "capture", 2.0))
    (copied / "notes.txt").write_text("mine")
    train(copied, steps=10, overwrite=True)
    assert checkpoint_steps(copied) == [9, 10] and (copied / "notes.txt").read_text() == "mine"


def test_a_damaged_photo_neither_leaves_a_folder_nor_costs_the_run_it_would_replace(copied, tmp_path):
    capture = shutil.copytree(SAMPLE, tmp_path / "capture")
    photo = capture / "images" / "008.jpg"
    photo.write_bytes(photo.read_bytes()[:9000])
    for out in (copied, tmp_path / "new"):
        with pytest.raises(InputError, match=r"008\.jpg"):
            train(out, capture=capture, overwrite=True)
    assert metrics_of(copied)["steps"] == 120 and not (tmp_path / "new").exists()


def test_a_foreign_folder_and_a_locked_run_are_refused(copied, tmp_path):
    with pytest.raises(InputError, match="not a run"):
        train(tmp_path)
    with RunFolder(copied).locked(), pytest.raises(InputError, match="another trainer"):
        train(copied, overwrite=True)


def test_defaults_follow_the_device_and_the_capture():
    capture, open_options = open_capture(SAMPLE), dict.fromkeys(TINY)
    cpu, gpu = (make_plan(tiny_config(**open_options), capture, engine, 1) for engine in ("cpu", "cuda"))
    assert cpu.steps < gpu.steps and cpu.max_gaussians < gpu.max_gaussians and cpu.config.downscale == 1
    assert make_plan(tiny_config(**open_options), capture, "cuda", 4).steps == gpu.steps // 4
    fast, quality = (make_plan(tiny_config(**open_options, preset=x), capture, "cpu", 1) for x in ("fast", "quality"))
    assert fast.steps < cpu.steps < quality.steps and fast.max_gaussians < cpu.max_gaussians < quality.max_gaussians

    view = capture.views[0]
    camera = view.camera.resized(4000, 3000)
    large = tuple(type(view)(**vars(view) | {"name": f"{n:03}.jpg", "camera": camera}) for n in range(1000))
    plan = make_plan(tiny_config(**open_options), type(capture)(**vars(capture) | {"views": large}), "cpu", 1)
    assert plan.cameras[0].width * plan.cameras[0].height <= 0.6e6 and plan.steps > cpu.steps
    assert 25 < len(plan.test_views) <= 50 and all(number % 8 == 0 for number in plan.test_views)


def test_a_run_whose_scores_are_not_numbers_is_finished_but_not_compared(copied):
    (copied / "metrics.json").write_text(json.dumps(metrics_of(copied) | {"psnr": math.nan}))
    assert math.isnan(train(copied)[-1].metrics.psnr)
    with pytest.raises(InputError, match=r"metrics\.json: a score is not finite"):
        open_finished(copied)
