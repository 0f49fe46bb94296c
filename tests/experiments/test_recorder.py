import base64
import io
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from splatapp.experiments.recorder import Recorder
from splatapp.experiments.report.charts import axis
from splatapp.experiments.report.page import write_report
from splatapp.formats.curves import CurvePoint, read_curves, write_curves
from splatapp.train.events import Began, Finished, Recorded
from splatapp.train.results import findings
from tests.browser import browser_page
from tests.support import SAMPLE, metrics_of, posix_only, train
from tests.train.captures import moved_sample

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}\"'&"


def recorded_run(run, **options):
    with Recorder(run, pytest.fail) as recorder:
        train(run, recorder, **options)
    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return recorded_run(tmp_path_factory.mktemp("recorded") / "run", l2_weight=5, score_every=0.2)


@pytest.fixture(scope="module")
def page():
    with browser_page(1200, 800) as opened:
        yield opened


def replay(run, *events):
    """Returns the warnings."""
    warnings = []
    with Recorder(run, warnings.append) as recorder:
        for event in events:
            recorder(event)
    return warnings


def scalars(run, tag):
    return {event.step: event.value for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars(tag)}


def test_tensorboard_reads_the_curves(run):
    points = read_curves(run / "curves.jsonl")
    assert scalars(run, "train/loss") == pytest.approx({x.step: x.loss for x in points if x.loss is not None})
    assert scalars(run, "held_out/psnr")[120] == pytest.approx(metrics_of(run)["psnr"])


def test_a_resumed_run_forgets_the_steps_that_it_went_back_on(tmp_path):
    points = [CurvePoint(step=step, seconds=step, gaussians=5, loss=1.0) for step in (10, 20, 30, 40)]
    replay(tmp_path, Began(0), *map(Recorded, points))
    write_curves(tmp_path / "curves.jsonl", points[:2])
    replay(tmp_path, Began(20), Recorded(CurvePoint(step=25, seconds=25, gaussians=5, loss=0.5)))
    assert scalars(tmp_path, "train/loss") == {10: 1, 20: 1, 25: 0.5}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_each_point_is_readable_at_once_and_a_full_disk_is_one_warning(tmp_path):
    warnings, threads = [], set(threading.enumerate())
    with Recorder(tmp_path, warnings.append) as recorder:
        recorder(Began(0))
        recorder(Recorded(CurvePoint(step=1, seconds=1, gaussians=5)))
        assert scalars(tmp_path, "train/gaussians") == {1: 5}
        assert set(threading.enumerate()) <= threads
        (events,) = (tmp_path / "tensorboard").iterdir()
        events.unlink()
        events.symlink_to("/dev/full")
        for step in (2, 3):
            recorder(Recorded(CurvePoint(step=step, seconds=step, gaussians=5)))
    assert ["not written: No space left on device" in warning for warning in warnings] == [True]


def test_a_failure_is_one_warning(tmp_path):
    (tmp_path / "tensorboard").touch()
    point = Recorded(CurvePoint(step=1, seconds=1, gaussians=1))
    curves, report = replay(tmp_path, Began(0), point, point, Finished(tmp_path, {}))
    assert ("tensorboard: not written" in curves, "report.html: not written" in report) == (True, True)


def test_a_finished_run_keeps_its_report_or_gets_what_can_still_be_shown(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "report.html").write_text("kept")
    assert (replay(copy, Finished(copy, {})), (copy / "report.html").read_text()) == ([], "kept")
    (copy / "config.yaml").write_text((run / "config.yaml").read_text().replace(str(SAMPLE), "gone"))
    shutil.rmtree(copy / "checkpoints")
    for name in ("report.html", "curves.jsonl"):
        (copy / name).unlink()
    assert replay(copy, Finished(copy, {})) == []
    text = (copy / "report.html").read_text(encoding="utf-8")
    assert all(
        x in text for x in ("no curves", "pictures are left out", "is not here", f"{metrics_of(run)['psnr']:.2f}")
    )


def test_training_gives_the_report_what_it_would_otherwise_load(tmp_path, monkeypatch):
    def parts(run):
        text = (run / "report.html").read_text(encoding="utf-8")
        pictures = [Image.open(io.BytesIO(base64.b64decode(x))) for x in re.findall(r'base64,([^"]+)"', text)]
        return (
            re.sub(r'base64,[^"]+"', "", text),
            np.concatenate([np.ravel(x) for x in pictures]).astype(float),
            len(pictures),
        )

    with monkeypatch.context() as patch:
        for loader in ("page._stored_model", "gallery.open_run_capture", "gallery.draw_pairs"):
            patch.setattr(f"splatapp.experiments.report.{loader}", pytest.fail)
        run = recorded_run(tmp_path / "run", steps=20, capture=moved_sample(tmp_path / "capture", 3.0, (5e5, 5e6, 9)))
    held = parts(run)
    write_report(run, pytest.fail)
    assert held[0] == parts(run)[0] and held[2] == 10 and np.abs(held[1] - parts(run)[1]).mean() < 0.5
    assert f"<b>{metrics_of(run)['loop_seconds']:.1f} s</b><span>start-up " in held[0]


def test_the_report_draws_again_only_what_there_was_no_room_to_keep(tmp_path, monkeypatch):
    drawn, draw = [], findings.project_and_deliver
    monkeypatch.setattr(findings, "project_and_deliver", lambda *x: drawn.append(x) or draw(*x))

    def pictures(name):
        found = train(tmp_path / name, steps=5, downscale=16, stereo_seeds=0)[-1].findings.pictures
        return {name: (render.tolist(), photo.color.tolist()) for name, (render, photo) in found.items()}

    kept = pictures("kept")
    assert len(kept) == 3 and drawn == []
    monkeypatch.setattr(findings, "_KEPT_BYTES_ON_CPU", 0)
    assert pictures("drawn") == kept and len(drawn) == 3


def test_the_report_stands_alone_in_a_browser(run, page, tmp_path):
    alone, metrics, requested = tmp_path / "report.html", metrics_of(run), []
    shutil.copy(run / "report.html", alone)
    page.on("request", lambda request: requested.append(request.url))
    page.goto(alone.as_uri())
    assert (page.errors, [url for url in requested if not url.startswith("data:")]) == ([], [alone.as_uri()])
    assert f"{metrics['psnr']:.2f} dB" in page.inner_text("header")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 9

    ranked = [view["name"] for view in sorted(metrics["views"], key=lambda view: view["psnr"])]
    assert page.locator(".gallery-item .name").all_inner_texts()[::2] == [ranked[-1], ranked[0]]
    for name in (ranked[0], ranked[-1]):
        real = np.asarray(Image.open(SAMPLE / "images" / name).resize((64, 48)), float)
        for caption, most in {"Photo": 7, "Render": 20}.items():
            url = page.get_attribute(f'img[alt="{caption}: {name}"]', "src")
            assert np.abs(np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))) - real).mean() < most

    def rise(curve):
        return page.evaluate(f"(p => p[0].y - p[p.length - 1].y)(document.querySelector('.{curve} polyline').points)")

    assert min(rise("psnr"), rise("ssim"), -rise("loss"), rise("gaussians")) > 20
    assert (page.locator(".camera").count(), page.locator(".camera.held-out").count()) == (48, 6)
    page.get_by_label("Colour by how many photos see it").check()
    assert page.locator(".dots.band4").bounding_box()["width"] > 100
    assert "5" in page.locator("#config dd mark").all_inner_texts()
    assert metrics["versions"]["torch"] in page.inner_text("#machine")
    assert metrics["hardware"]["cpu"] in page.text_content("#machine")
    page.click(".pictures img")
    assert page.locator("img").first.bounding_box()["width"] > 1000
    for width in (380, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@posix_only
def test_names_stay_text(page, tmp_path):
    capture = shutil.copytree(SAMPLE, tmp_path / MARKUP)
    name, model = f"000{MARKUP}.jpg", capture / "sparse" / "0" / "images.bin"
    (capture / "images" / "000.jpg").rename(capture / "images" / name)
    model.write_bytes(model.read_bytes().replace(b"000.jpg\0", name.encode() + b"\0"))
    run = recorded_run(tmp_path / f"run{MARKUP}", capture=capture, steps=5, holdout=48, stereo_seeds=0)
    page.goto((run / "report.html").as_uri())
    assert (page.inner_text("h1"), page.inner_text(".lede b")) == (run.name, MARKUP)
    assert page.inner_text(".gallery-item .name") == page.text_content(".camera.held-out title") == name
    assert (page.errors, page.locator("img").count(), page.locator("[onerror], script").count()) == ([], 3, 0)


def test_a_run_without_held_out_photos_has_a_report(tmp_path):
    run = recorded_run(tmp_path / "run", steps=1, holdout=0, stereo_seeds=0)
    assert "No photo was held out" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (0, 62_978, "0 20k 40k 60k 80k"),
        (0.71, 0.89, "0.70 0.75 0.80 0.85 0.90"),
        (0, 3e6, "0 500k 1M 1.5M 2M 2.5M 3M"),
        (-0.3, 0, "-0.30 -0.25 -0.20 -0.15 -0.10 -0.05 0.00"),
    ],
)
def test_ticks_are_round(low, high, labels):
    assert [tick.label for tick in axis(low, high, 0, 100)[1]] == labels.split()


@pytest.mark.parametrize(
    ("last", "ticks"), [(2, {"0": 0, "1": 50, "2": 100}), (7, {"0": 0, "2": 28.6, "4": 57.1, "6": 85.7})]
)
def test_the_step_axis_has_whole_ticks_and_ends_at_the_last_step(last, ticks):
    assert {tick.label: tick.pixel for tick in axis(0, last, 0, 100, steps=True)[1]} == ticks
