"""`splat view`, through a client without a browser."""

import json
import os
import re
import shutil
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from splatapp.cli import app
from splatapp.core.errors import InputError
from splatapp.export import ramps
from splatapp.formats.checkpoint import list_checkpoints, open_checkpoint, write_checkpoint
from splatapp.formats.curves import read_curves
from splatapp.formats.snapshots import list_snapshots
from splatapp.formats.splat_files import write_splat_file
from splatapp.render.cpu.engine import CpuEngine
from splatapp.runs.edits import Edits, EditsFile
from splatapp.runs.folder import RunFolder
from splatapp.viewer.display.packing import SPLAT
from splatapp.viewer.display.pictures import picture
from splatapp.viewer.server.calls import Draw
from splatapp.viewer.sources.source import Snapshot
from splatapp.viewer.sources.stored import StoredSource
from tests.export.models import ball, renderer_of
from tests.support import SAMPLE, metrics_of, posix_only
from tests.viewer.visitor import RefusedError, Visitor, decoded, difference, eye_of, viewing


def rewrite_checkpoints(run, **options):
    for folder in list_checkpoints(run / "checkpoints"):
        checkpoint = open_checkpoint(folder)
        state = {**checkpoint.state, "config": {**checkpoint.state["config"], **options}}
        write_checkpoint(folder.parent, state["counters"]["step"], state, list(checkpoint.read_parts()))


def test_each_mode_shows_its_quantity(model):
    def shown(model, mode):
        call = Draw(call="draw", eye=eye_of(model.views[1].camera), mode=mode, lossless=True)
        return decoded(picture(Snapshot(model, CpuEngine()), None, call)), call.eye.camera(model.origin)

    alphas, camera = shown(model, "alpha")
    frame = renderer_of(model).draw(camera, depth=True)
    assert difference(alphas[..., 0], 255 * frame.alpha.numpy()) < 0.5
    solid = frame.alpha.numpy() > 0.95
    assert np.corrcoef(shown(model, "depth")[0][solid][:, 1], frame.depth.numpy()[solid])[0, 1] < -0.8
    for view_degree, end in ((1, 0.0), (40, 1.0)):
        seen = replace(model, degrees=torch.full_like(model.degrees, view_degree))
        mean, hue = shown(seen, "coverage")[0].mean((0, 1)), ramps.COVERAGE(np.array(end))
        assert np.allclose(mean / mean.max(), hue / hue.max(), atol=0.02)


def test_a_browser_gets_the_most_visible_of_a_large_model_in_parts(run, model):
    with (
        patch("splatapp.viewer.display.shown.MOST_IN_BROWSER", 500),
        patch("splatapp.viewer.tab.SPLATS_PER_MESSAGE", 300),
        viewing(run) as viewer,
        Visitor(viewer.url) as visitor,
    ):
        splats = np.frombuffer(b"".join(visitor.call("splats", start=x)["payload"] for x in (0, 300, 10**30)), SPLAT)
        assert len(visitor.call("kept")["payload"]) == 63
    assert np.array_equal(splats["mean"], model.gaussians.means[model.visibilities.topk(500).indices.sort().values])


def test_photos_are_ranked_with_the_scores_of_training(run):
    with viewing(run) as viewer, Visitor(viewer.url) as visitor:
        scores = visitor.rank()
    assert len(scores) == 48
    for view in metrics_of(run)["views"]:
        assert scores[view["name"]] == pytest.approx(view["psnr"], abs=0.01)


def test_an_earlier_step_or_checkpoint_shows_its_own_loss_and_psnr(run):
    def measured_by(step):
        curve = [point for point in read_curves(RunFolder(run).curves) if point.step <= step]
        losses, psnrs = ([x for point in curve if (x := getattr(point, name))] for name in ("loss", "psnr"))
        return losses[-1], (psnrs or [None])[-1]

    for path, step in ((run, None), (run / "checkpoints" / "step-0000090", 90)):
        with viewing(path) as viewer, Visitor(viewer.url) as visitor:
            if step is None:
                visitor.call("show", step=(step := visitor.state["steps"][1]))
            figures = visitor.state["figures"]
        assert (figures["loss"], figures["psnr"]) == measured_by(step)
        assert figures["loss"] != measured_by(120)[0] and figures["psnr"] != measured_by(120)[1]


def test_without_its_capture_a_run_has_renders_and_says_why_and_runs_no_plugin(copy, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    rewrite_checkpoints(copy, capture=str(tmp_path / "gone"), loss=f"{plugin}:Loss")
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        assert len(visitor.rank()) == metrics_of(copy)["test_views"]
        assert re.match("No photos.*--capture", visitor.state["scoring"])
        assert list(visitor.call("compare", photo=0)["pictures"]) == ["Render"]
    with viewing(copy, capture=SAMPLE) as viewer, Visitor(viewer.url) as visitor:
        assert list(visitor.call("compare", photo=0)["pictures"]) == ["Photo", "Render", "Error"]
    assert not (tmp_path / "ran").exists()


def test_another_capture_is_refused(run, tmp_path):
    other = shutil.copytree(SAMPLE, tmp_path / "other")
    (other / "images" / "005.jpg").unlink()
    with pytest.raises(InputError, match="not the capture that this run was trained on"):
        StoredSource(run, other, CpuEngine(), pytest.fail)


def test_a_run_in_progress_is_followed_from_before_its_first_save(run, tmp_path):
    (growing := tmp_path / "growing").mkdir()
    shutil.copy(run / "config.yaml", growing)
    (growing / "snapshots").mkdir()
    step, snapshot = next(iter(list_snapshots(run / "snapshots").items()))
    warnings = []
    with viewing(growing, warnings=warnings) as viewer, Visitor(viewer.url) as visitor:
        visitor.wait_for(lambda state: state["model"] is None)
        shutil.copy(snapshot, tmp_path / "next")
        (tmp_path / "next").rename(growing / "snapshots" / snapshot.name)
        visitor.wait_for_step(step)
        scene = visitor.state["scene"]
        shutil.copytree(run / "checkpoints", tmp_path / "next").rename(growing / "checkpoints")
        visitor.wait_for_step(120)
        assert len(visitor.call("layout")["photos"]) == 48 and visitor.state["scene"] != scene
        visitor.call("show", step=step)
        visitor.wait_for_step(step)
    assert ["saved nothing yet" in warning for warning in warnings] == [True]


def test_a_run_that_is_trimmed_while_viewed_keeps_its_full_model_and_cameras(copy):
    source = StoredSource(copy, None, CpuEngine(), pytest.fail)
    shutil.rmtree(copy / "checkpoints")
    source.refresh()
    newest = source.newest
    assert (newest.step, newest.caveat, newest.model.gaussians.sh_degree, len(newest.model.views)) == (120, "", 3, 48)


def test_nothing_is_kept_of_a_run_that_is_overwritten_while_viewed(run, copy, monkeypatch):
    monkeypatch.setattr("splatapp.viewer.sources.stored._POLL_SECONDS", 0)
    step, snapshot = next(iter(list_snapshots(run / "snapshots").items()))
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        visitor.call("show", step=step)
        visitor.wait_for_step(step)
        RunFolder(copy).clear()
        os.utime(copy / "config.yaml", (1e9, 1e9))
        visitor.wait_for(lambda state: state["model"] is None)
        shutil.copy(snapshot, copy / "next").rename(copy / "snapshots" / snapshot.name)
        visitor.wait_for_step(step)
        assert visitor.call("layout")["photos"] == []


def test_damage_is_reported_and_the_rest_of_the_run_is_shown(copy, model):
    for path in (*list_snapshots(copy / "snapshots").values(), *copy.glob("checkpoints/*120/part-*")):
        path.write_bytes(path.read_bytes()[:100])
    warnings = []
    with viewing(copy, warnings=warnings) as viewer, Visitor(viewer.url) as visitor:
        visitor.wait_for_step(120)
        with pytest.raises(RefusedError, match="cut short"):
            visitor.call("show", step=visitor.state["steps"][0])
        assert visitor.picture(model.views[0].camera).std() > 10
    assert "bytes where" in warnings[0]


def test_a_checkpoint_a_snapshot_and_the_runs_ply_all_have_cameras(run):
    step, snapshot = next(iter(list_snapshots(run / "snapshots").items()))
    for path, expected in ((run / "checkpoints" / "step-0000090", 90), (snapshot, step), (run / "splats.ply", None)):
        newest = StoredSource(path, None, CpuEngine(), pytest.fail).newest
        assert (newest.step, len(newest.model.views)) == (expected, 48)


def test_calls_that_the_page_never_makes_are_refused(run, model):
    eye = eye_of(model.views[0].camera)
    calls = [
        ("compare", {"photo": 999}),
        ("compare", {"photo": "../config.yaml"}),
        ("show", {"step": 99}),
        ("download", {"suffix": "/../a.ply"}),
        ("draw", {"eye": eye | {"width": 8000, "height": 8000}}),
        ("draw", {"eye": eye | {"fov": float("nan")}}),
        ("save", {"path": "elsewhere.json"}),
        ("path", {}),
        ("__init__", {}),
    ]
    with viewing(run) as viewer, Visitor(viewer.url) as visitor:
        for call, fields in calls:
            with pytest.raises(RefusedError):
                visitor.call(call, **fields)
        visitor.socket.send(b"\xff")
        with pytest.raises(RefusedError, match="JSON"):
            visitor.answer()
        assert visitor.picture(model.views[0].camera).std() > 10


@posix_only
def test_a_name_that_is_not_unicode_is_still_sent(tmp_path):
    write_splat_file(path := tmp_path / os.fsdecode(b"a \xff.ply"), ball(), pytest.fail)
    with viewing(path) as viewer, Visitor(viewer.url) as visitor:
        assert (visitor.state["title"], visitor.state["model"]["stem"]) == ("a ?.ply", "a_")


def test_the_command_prints_its_edits_and_url_and_ends_on_an_interrupt(copy):
    EditsFile.of(copy).write(Edits(min_views=2))
    with patch("splatapp.cli.view._wait_for_interrupt", side_effect=KeyboardInterrupt):
        result = CliRunner().invoke(app, ["view", str(copy), "--port", "0"])
    assert result.exit_code == 0 and "edits.json: seen by 2 or more photos" in result.output
    assert re.search(r"Viewer at http://127\.0\.0\.1:[1-9]\d+ ", result.output)


def test_what_cannot_be_opened_is_an_error_that_names_it(run, copy, tmp_path):
    (cut := tmp_path / "cut.ply").write_bytes((run / "splats.ply").read_bytes()[:2000])
    for path in (copy / "splats.ply", *copy.glob("snapshots/*"), *copy.glob("checkpoints/*/manifest.json")):
        path.write_text(json.dumps([]))
    for path in (cut, tmp_path / "absent", SAMPLE, copy):
        error = CliRunner().invoke(app, ["view", str(path), "--port", "0"]).exception
        assert isinstance(error, InputError)
        assert str(path) in str(error)
