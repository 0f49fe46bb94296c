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
from splatapp.viewer.display.browser_splats import browser_splats
from splatapp.viewer.display.model import DisplayedModel
from splatapp.viewer.display.settings import ALPHA, COVERAGE, DEPTH, CropBox, DisplaySettings
from splatapp.viewer.display.space import viewer_space
from splatapp.viewer.panels.markup import render
from splatapp.viewer.panels.photos_page import comparison_html
from typer.testing import CliRunner

from splatapp.cli import app
from splatapp.core.errors import InputError
from splatapp.core.gaussians import rotation_matrices
from splatapp.core.model import selected
from splatapp.export import ramps
from splatapp.formats.checkpoint import list_checkpoints, open_checkpoint, write_checkpoint
from splatapp.formats.snapshots import list_snapshots
from splatapp.formats.splat_files import SUFFIXES, read_splat_file
from splatapp.render.cpu.engine import CpuEngine
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model
from splatapp.viewer.sources.photos import RunPhotos
from splatapp.viewer.sources.source import Snapshot
from splatapp.viewer.sources.stored import StoredSource
from tests.support import SAMPLE, metrics_of, posix_only, wait_until
from tests.viewer.visitor import Visitor, decoded, difference, viewing

ROW = r'title="([^"]+)">[^<]*</span><small>([\d.]+) dB'


@pytest.fixture(scope="module")
def model(run):
    return open_model(run, pytest.fail)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def displayed_of(model, **settings):
    return DisplayedModel(Snapshot(model, CpuEngine()), DisplaySettings(**settings), viewer_space(model))


def rewrite_checkpoints(run, **options):
    for folder in list_checkpoints(run / "checkpoints"):
        checkpoint = open_checkpoint(folder)
        state = {**checkpoint.state, "config": {**checkpoint.state["config"], **options}}
        write_checkpoint(folder.parent, state["counters"]["step"], state, list(checkpoint.read_parts()))


def test_it_opens_upright_at_a_training_camera(model):
    space = viewer_space(model)
    camera = space.camera(space.opening_pose(4 / 3).camera_pose, 64, 48)
    (view,) = (view for view in model.views if np.allclose(view.camera.position, camera.position))
    assert not view.held_out
    assert np.allclose(camera.viewmat, view.camera.viewmat, atol=1e-2)  # the sample's cameras are level
    assert space.rotation[2] @ (0, 0, 1) > 0.999


def test_a_camera_that_looks_straight_down_keeps_its_heading(model):
    viewmat = np.array([[1.0, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 3], [0, 0, 0, 1]])
    space = viewer_space(replace(model, up=(0.0, 0.0, 1.0)))
    pose = space.pose_at(replace(model.views[0].camera, viewmat=viewmat), 1.0)
    assert np.allclose(space.camera(pose.camera_pose, 8, 8).viewmat[:3, :3], viewmat[:3, :3], atol=0.1)


def test_each_mode_shows_its_quantity(model):
    camera = model.views[1].camera
    frame = displayed_of(model).snapshot.renderer.draw(camera, depth=True)
    assert difference(displayed_of(model, mode=ALPHA).render(camera)[..., 0], 255 * frame.alpha.numpy()) < 0.5
    solid = frame.alpha.numpy() > 0.95
    greens = displayed_of(model, mode=DEPTH).render(camera)[..., 1]
    assert np.corrcoef(greens[solid], frame.depth.numpy()[solid])[0, 1] < -0.8
    for view_degree, end in ((1, 0.0), (40, 1.0)):
        seen = replace(model, degrees=torch.full_like(model.degrees, view_degree))
        mean, hue = (
            displayed_of(seen, mode=COVERAGE).render(camera).mean((0, 1)),
            ramps.COVERAGE(np.array(end)),
        )
        assert np.allclose(mean / mean.max(), hue / hue.max(), atol=0.02)


def test_the_picture_is_of_what_the_filters_keep(model):
    crop = CropBox((0.5, 0.0, 0.0), (0.5**0.5, 0.0, 0.0, 0.5**0.5), (6.0, 2.0, 4.0))  # a quarter turn about z
    displayed = displayed_of(model, min_opacity=0.3, min_view_degree=3, crop=crop)
    inside = (np.abs(displayed.space.points(model.gaussians.means.numpy()) - crop.centre) <= (1, 3, 2)).all(1)
    wanted = torch.from_numpy(inside) & (model.degrees >= 3) & (model.gaussians.logit_opacities.sigmoid() >= 0.3)
    assert 0 < displayed.count == wanted.sum() < len(wanted)
    camera = model.views[1].camera
    assert np.array_equal(displayed.render(camera), displayed_of(selected(model, wanted)).render(camera))


@pytest.mark.parametrize("zoom", [1e-4, 1.0, 1e4])
def test_half_precision_holds_the_splats_of_any_scale(model, zoom):
    g = model.gaussians
    means, log_scales = g.means * zoom, g.log_scales + np.log(zoom)
    means[0], log_scales[0] = 1e6 * zoom, np.log(1e5 * zoom)  # a far piece of sky
    displayed = displayed_of(replace(model, gaussians=replace(g, means=means, log_scales=log_scales), views=()))
    groups = browser_splats(displayed)
    centres = np.concatenate([group.centres * group.unit for group in groups])
    sent = np.concatenate([group.covariances.astype(np.float16).astype(float) * group.unit**2 for group in groups])
    assert len(centres) == len(g)
    assert np.linalg.norm(centres, axis=1).max() < 1000  # viser's far plane
    # Seen from the subject, each keeps its direction, shape and angular size.
    offsets = means.double().numpy() - displayed.space.centre
    axes = (rotation_matrices(g.quats) * log_scales.exp()[:, None]).double().numpy()
    ours, theirs = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (centres, offsets))
    match = (ours @ theirs.T).argmax(1)
    wanted = (axes @ axes.transpose(0, 2, 1) / (offsets**2).sum(1)[:, None, None])[match]
    errors = np.abs(sent / (centres**2).sum(1)[:, None, None] - wanted).max((1, 2)) / np.abs(wanted).max((1, 2))
    assert errors.max() < 0.01


def test_photos_are_ranked_worst_first_with_the_scores_of_training(run):
    with viewing(run) as viewer, Visitor(viewer.url) as visitor:
        visitor.command("tab:Photos")
        visitor.wait_for("Worst first")
        wait_until(lambda: len(re.findall(ROW, visitor.html)) == 48)
        listed = {name: float(psnr) for name, psnr in re.findall(ROW, visitor.html)}
        visitor.command("neighbour:1")
        assert visitor.wait_for(r'<b class="sp-name">([^<]+)</b><span>PSNR')[1] == next(iter(listed))
    assert list(listed.values()) == sorted(listed.values())
    for view in metrics_of(run)["views"]:
        assert listed[view["name"]] == pytest.approx(view["psnr"], abs=0.011)


def test_without_its_capture_a_run_has_renders_and_says_why_and_runs_no_plugin(copy, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    rewrite_checkpoints(copy, capture=str(tmp_path / "gone"), loss=f"{plugin}:Loss")
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        visitor.command("tab:Photos")
        visitor.command("photo:0")
        visitor.wait_for("No photos.*--capture")
        visitor.wait_for('alt="Render"')
        wait_until(lambda: len(re.findall(ROW, visitor.html)) == metrics_of(copy)["test_views"])
        assert 'alt="Photo"' not in visitor.html
    with viewing(copy, capture=SAMPLE) as viewer, Visitor(viewer.url) as visitor:
        visitor.command("photo:0")
        visitor.wait_for('alt="Photo"')
    assert not (tmp_path / "ran").exists()


def test_another_capture_is_refused(run, tmp_path):
    other = shutil.copytree(SAMPLE, tmp_path / "other")
    (other / "images" / "005.jpg").unlink()
    with pytest.raises(InputError, match="not the capture that this run was trained on"):
        StoredSource(run, other, CpuEngine(), pytest.fail)


def test_every_format_downloads_what_the_filters_keep(run, model, tmp_path):
    count = int((model.degrees >= 8).sum())
    with viewing(run) as viewer, Visitor(viewer.url) as visitor:
        visitor.set("Photos from", 8)
        visitor.wait_for(f"Keeping {count:,} of")
        for suffix in SUFFIXES:
            visitor.set("Format", suffix)
            name, content = visitor.download("download")
            assert name == f"still-life-step-120-cleaned{suffix}"
            (tmp_path / name).write_bytes(content)
            assert len(read_splat_file(tmp_path / name, pytest.fail).gaussians) == count


def test_a_moving_camera_gets_a_draft_and_a_still_one_the_full_picture(run):
    with viewing(run) as viewer, Visitor(viewer.url) as visitor:
        visitor.picture()
        with patch("splatapp.viewer.display.canvas._STILL_SECONDS", 1e9):
            visitor.look_from((0.0, -5.0, 1.0), (1000, 500))
            assert visitor.picture(lambda _, width: width > 96).shape[1] < 1000
        visitor.picture(lambda *size: size == (500, 1000))
        assert not visitor.received("GaussianSplatsMessage")  # which a browser without a graphics card would crawl on


def test_with_a_graphics_card_the_browser_draws_the_movement(run):
    with viewing(run) as viewer, Visitor(viewer.url, graphics="hardware") as visitor:

        def splats_shown():
            changes = [x for x in visitor.received("SetSceneNodeVisibilityMessage") if x["name"] == "/splats0"]
            return changes[-1]["visible"] if changes else None

        wait_until(lambda: splats_shown() is False)
        with patch("splatapp.viewer.display.canvas._STILL_SECONDS", 1e9):
            visitor.look_from((0.0, -5.0, 1.0))
            visitor.picture(lambda *size: splats_shown() and size == (1, 1))
        visitor.picture(lambda *size: not splats_shown() and size == (64, 96))


def test_a_run_in_progress_is_followed_from_before_its_first_save(run, tmp_path):
    (growing := tmp_path / "growing").mkdir()
    shutil.copy(run / "config.yaml", growing)
    (growing / "snapshots").mkdir()
    step, snapshot = next(iter(list_snapshots(run / "snapshots").items()))
    warnings = []
    with viewing(growing, warnings=warnings) as viewer, Visitor(viewer.url) as visitor:
        visitor.wait_for("Waiting for the first model")
        shutil.copy(snapshot, tmp_path / "next")
        (tmp_path / "next").rename(growing / "snapshots" / snapshot.name)
        visitor.wait_for(f"step {step} · light snapshot")
        shutil.copytree(run / "checkpoints", tmp_path / "next").rename(growing / "checkpoints")
        visitor.wait_for("Gaussians · step 120<")
        visitor.wait_for("42 trained on")
        visitor.command("step:0")
        visitor.wait_for(f"step {step} · light snapshot")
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
        visitor.wait_for("Timeline")
        visitor.command("step:0")
        visitor.wait_for(f"step {step} · light snapshot")
        RunFolder(copy).clear()
        os.utime(copy / "config.yaml", (1e9, 1e9))
        visitor.wait_for("Waiting for the first model")
        shutil.copy(snapshot, copy / "next").rename(copy / "snapshots" / snapshot.name)
        visitor.wait_for("There are no cameras here")


def test_damage_is_reported_and_the_rest_of_the_run_is_shown(copy):
    for path in (*list_snapshots(copy / "snapshots").values(), *copy.glob("checkpoints/*120/part-*")):
        path.write_bytes(path.read_bytes()[:100])
    warnings = []
    with viewing(copy, warnings=warnings) as viewer, Visitor(viewer.url) as visitor:
        visitor.wait_for("Gaussians · step 120<")
        visitor.wait_for("Timeline")
        visitor.command("step:0")
        wait_until(lambda: visitor.received("NotificationShowMessage"))
        assert decoded(visitor.download("screenshot")[1]).std() > 10
        assert len(visitor.received("NotificationShowMessage")) == 1
    assert "bytes where" in warnings[0]
    assert "cut short" in warnings[1]


def test_a_checkpoint_a_snapshot_and_the_runs_ply_all_have_cameras(run):
    step, snapshot = next(iter(list_snapshots(run / "snapshots").items()))
    for path, expected in ((run / "checkpoints" / "step-0000090", 90), (snapshot, step), (run / "splats.ply", None)):
        newest = StoredSource(path, None, CpuEngine(), pytest.fail).newest
        assert (newest.step, len(newest.model.views)) == (expected, 48)


def test_commands_that_the_page_never_sends_do_nothing(run):
    with viewing(run) as viewer, Visitor(viewer.url) as visitor:
        for words in ("photo:999", "photo:-1", "photo:../config.yaml", "step:x", "step:99", "mode:<b>", "up:", "?"):
            visitor.command(words)
        assert visitor.download("screenshot")[0] == "still-life-step-120.png"
        assert "sp-strip" not in visitor.html


@posix_only
def test_names_show_as_text(model):
    name = os.fsdecode(b'<img src=x>"\xff.jpg')
    view = replace(model.views[0], name=name)
    for html in (
        render("timeline.html", "header", title=name, facts=[name]),
        render("photos_page.html", "photo_list", views={0: view}, scores={}, chosen=0),
        render("widgets.html", "command_channel", uuid="1", title=name),
        comparison_html(view, Snapshot(model, CpuEngine()), RunPhotos()),
    ):
        assert b"&lt;img src=x&gt;&#34;?.jpg" in html.encode()
        assert "<img src=x" not in html


def test_the_command_prints_its_url_and_ends_on_an_interrupt(run):
    with patch("splatapp.cli.view._wait_for_interrupt", side_effect=KeyboardInterrupt):
        result = CliRunner().invoke(app, ["view", str(run), "--port", "0"])
    assert result.exit_code == 0
    assert re.search(r"Viewer at http://127\.0\.0\.1:[1-9]\d+ ", result.output)


def test_what_cannot_be_opened_is_an_error_that_names_it(run, copy, tmp_path):
    (cut := tmp_path / "cut.ply").write_bytes((run / "splats.ply").read_bytes()[:2000])
    for path in (copy / "splats.ply", *copy.glob("snapshots/*"), *copy.glob("checkpoints/*/manifest.json")):
        path.write_text(json.dumps([]))
    for path in (cut, tmp_path / "absent", SAMPLE, copy):
        error = CliRunner().invoke(app, ["view", str(path), "--port", "0"]).exception
        assert isinstance(error, InputError)
        assert str(path) in str(error)
