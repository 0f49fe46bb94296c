"""How the viewer keeps, shares and saves edits."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

from splatapp.core.model import selected
from splatapp.export.picking import floor_at, surface_point
from splatapp.formats.splat_files import SUFFIXES, write_splat_file
from splatapp.runs.edits import Edits, EditsFile
from splatapp.viewer.server import access
from tests.export.models import UTM, ball, looking_at, renderer_of, run_splat, sheet
from tests.support import contents
from tests.viewer.visitor import RefusedError, Visitor, difference, eye_of, viewing

LEVEL = {"up": [0.0, 0.6, 0.8], "ahead": [1.0, 0.0, 0.0], "zero": [0.1, 0.2, 0.3]}
CROP = {"up": [0.0, 0.0, 1.0], "ahead": [0.6, 0.8, 0.0], "centre": [0.0, 0.0, 0.5], "size": [2.0, 3.0, 1.5]}


@contextmanager
def on_the_network():
    """The viewer still listens on 127.0.0.1, but takes that for a public address."""
    with patch.object(access, "is_private", return_value=False), patch("socket.getfqdn", return_value="lab.example"):
        yield


def test_edits_are_saved_as_they_are_made_and_touch_nothing_else(copy):
    before = contents(copy)
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        assert contents(copy) == before
        visitor.edit(crop=CROP, alignment=LEVEL)
        assert EditsFile.of(copy).read() == Edits(crop=CROP, alignment=LEVEL)
        for side in (1.0, 1.5):
            visitor.edit("drag", crop=CROP | {"size": [side] * 3})
    assert len(contents(copy)) == len(before) + 1 and before.items() <= contents(copy).items()
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        assert visitor.state["edits"]["crop"]["size"] == [1.5] * 3


def test_a_drag_is_one_step_to_undo_and_all_tabs_share_it(copy):
    with viewing(copy) as viewer, Visitor(viewer.url) as first, Visitor(viewer.url, "second") as second:
        first.edit(min_views=2)
        for least in (0.1, 0.2, 0.3):
            first.edit("drag", min_opacity=least)
        second.wait_for(lambda state: state["edits"]["min_opacity"] == 0.3)
        second.call("undo")
        assert EditsFile.of(copy).read() == Edits(min_views=2)
        first.call("redo")
        assert EditsFile.of(copy).read() == Edits(min_views=2, min_opacity=0.3)


def test_changing_up_leaves_what_the_crop_holds(copy, model):
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        visitor.edit(crop=CROP)
        kept = visitor.call("kept")["payload"]
        assert 0 < visitor.state["kept"] < len(model.gaussians)
        visitor.edit(alignment=LEVEL)
        assert visitor.call("kept")["payload"] == kept


def test_the_picture_is_of_what_the_edits_keep(copy, model):
    wanted = (model.degrees >= 3) & (model.gaussians.logit_opacities.sigmoid() >= 0.3)
    camera = looking_at((3, 1, 2))
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        visitor.edit(min_opacity=0.3, min_views=3)
        assert 0 < visitor.state["kept"] == wanted.sum() < len(wanted)
        expected = renderer_of(selected(model, wanted)).draw(camera).color.clamp(0, 1).permute(1, 2, 0).numpy()
        assert difference(visitor.picture(camera), 255 * expected) < 0.3


def test_a_download_in_every_format_is_what_export_writes(copy, tmp_path, capfd):
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        visitor.edit(crop=CROP, alignment=LEVEL, min_views=8)
        for suffix in SUFFIXES:
            assert run_splat(capfd, "export", copy, tmp_path / f"a{suffix}")[0] == 0
            assert visitor.call("download", suffix=suffix)["payload"] == (tmp_path / f"a{suffix}").read_bytes()
        visitor.edit(min_views=1000)
        with pytest.raises(RefusedError, match="Nothing is left"):
            visitor.call("download", suffix=".ply")


def test_a_splat_files_edits_are_saved_only_when_asked(tmp_path):
    write_splat_file(path := tmp_path / "ball.ply", ball(), pytest.fail)
    with viewing(path) as viewer:
        with Visitor(viewer.url) as visitor:
            visitor.edit(crop=CROP)
        assert list(tmp_path.iterdir()) == [path]
        with Visitor(viewer.url) as visitor:
            assert visitor.state["saving"]["unsaved"]
            visitor.call("save")
            assert not visitor.state["saving"]["unsaved"]
    assert json.loads((tmp_path / "ball.ply.edits.json").read_text())["crop"]["size"] == CROP["size"]


def test_on_the_network_each_visitor_has_edits_of_their_own_and_none_is_saved(copy):
    EditsFile.of(copy).write(Edits(min_views=2))
    before = contents(copy)
    with on_the_network(), viewing(copy, warnings=[]) as viewer:
        with Visitor(viewer.url) as visitor:
            visitor.edit(crop=CROP)
            with pytest.raises(RefusedError, match="--allow-edits"):
                visitor.call("save")
        with Visitor(viewer.url) as reloaded, Visitor(viewer.url, "another") as other:
            assert reloaded.state["edits"]["crop"] and not other.state["edits"]["crop"]
            assert other.state["edits"]["min_views"] == 2
    assert contents(copy) == before
    with on_the_network(), viewing(copy, warnings=[], allow_network=True) as viewer, Visitor(viewer.url) as visitor:
        visitor.edit(crop=CROP)
    assert EditsFile.of(copy).read() == Edits(min_views=2, crop=CROP)


def test_no_edits_neither_shows_nor_replaces_the_saved_ones(copy):
    EditsFile.of(copy).write(Edits(min_views=2))
    with viewing(copy, use_saved=False) as viewer, Visitor(viewer.url) as visitor:
        assert visitor.state["edits"]["min_views"] == 0
        visitor.edit(crop=CROP)
    assert EditsFile.of(copy).read() == Edits(min_views=2)


def test_a_damaged_file_is_named_and_never_overwritten(copy):
    (copy / "edits.json").write_text('{"min_views": 2,')
    warnings = []
    with viewing(copy, warnings=warnings) as viewer, Visitor(viewer.url) as visitor:
        visitor.edit(crop=CROP)
        assert "not whole JSON" in visitor.state["saving"]["problem"] and visitor.state["saving"]["unsaved"]
        assert (copy / "edits.json").read_text() == '{"min_views": 2,'
        (copy / "edits.json").unlink()
        visitor.wait_for(lambda state: not state["saving"]["unsaved"])
    assert EditsFile.of(copy).read() == Edits(crop=CROP) and len(warnings) == 1


def test_what_another_program_writes_is_taken_up_and_can_be_undone(copy):
    with viewing(copy) as viewer, Visitor(viewer.url) as visitor:
        visitor.edit(min_views=2)
        EditsFile.of(copy).write(Edits(alignment=LEVEL))
        visitor.edit(crop=CROP)
        assert EditsFile.of(copy).read() == Edits(alignment=LEVEL, crop=CROP)
        visitor.call("undo")
        visitor.call("undo")
        assert EditsFile.of(copy).read() == Edits(min_views=2)


def test_a_folder_that_cannot_be_written_says_so_and_keeps_the_edits(copy):
    with viewing(copy, warnings=[]) as viewer, Visitor(viewer.url) as visitor:
        with patch.object(EditsFile, "write", side_effect=PermissionError("read-only")):
            visitor.edit(crop=CROP)
        assert "could not be saved: read-only" in visitor.state["saving"]["problem"]
        visitor.call("save")
        assert not visitor.state["saving"]["problem"] and EditsFile.of(copy).read() == Edits(crop=CROP)


@pytest.mark.parametrize(
    "changes",
    [{"min_opacity": 3}, {"crop": CROP | {"size": [1, 0, 1]}}, {"alignment": LEVEL | {"up": [0, 0, 0]}}, {"path": "x"}],
)
def test_edits_out_of_range_are_refused(copy, changes):
    with (
        viewing(copy) as viewer,
        Visitor(viewer.url) as visitor,
        pytest.raises(RefusedError, match=next(iter(changes))),
    ):
        visitor.edit(**changes)
    assert not (copy / "edits.json").exists()


def test_a_pick_is_in_the_captures_coordinates(tmp_path):
    write_splat_file(path := tmp_path / "ball.ply", ball(origin=UTM), pytest.fail)
    eye = eye_of(looking_at((4, 0, 0), width=640, height=480), UTM)
    with viewing(path) as viewer, Visitor(viewer.url) as visitor:
        point = visitor.call("pick", eye=eye, at=(0.5, 0.5))["found"]["point"]
        assert visitor.call("pick", eye=eye, at=(0.0, 0.0))["found"] is None
    np.testing.assert_allclose(np.subtract(point, UTM), (1, 0, 0), atol=0.01)


def test_the_floor_is_the_plane_that_was_clicked_whatever_stands_on_it():
    normal = np.array([0.2, -0.1, 1.0]) / np.linalg.norm([0.2, -0.1, 1.0])
    view = renderer_of(sheet(normal, with_ball=True)), None, looking_at((5, 1, 3), width=400, height=300)
    point, found = floor_at(*view, (0.5, 0.85))
    assert np.degrees(np.arccos(found @ normal)) < 0.2 and abs(point @ normal) < 0.01
    assert surface_point(*view, (0.5, 0.35)) @ normal > 0.5


def test_a_call_that_is_sent_again_after_a_drop_is_done_once(copy):
    with viewing(copy) as viewer:
        with Visitor(viewer.url) as visitor:
            for least in (0.1, 0.2, 0.3):
                visitor.edit(min_opacity=least)
            visitor.call("undo", once="a")
        with Visitor(viewer.url) as visitor:
            visitor.call("undo", once="a")
    assert EditsFile.of(copy).read() == Edits(min_opacity=0.2)
