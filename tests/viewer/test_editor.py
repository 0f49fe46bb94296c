"""Levelling, cropping and erasing, in Chromium, and what the commands then make."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from splatapp.core.model import Viewpoint, concatenated
from splatapp.export.edits import stood_upright
from splatapp.export.saved.opening import open_edited
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.runs.edits import EditsFile
from splatapp.system.open3d_loader import import_open3d
from tests.browser import browser_page
from tests.export.models import ball, moved, renderer_of, run_splat, sheet
from tests.support import wait_until
from tests.viewer.page import camera_of, drag, middle_of, open_tab, pixel_of, press, settle, stage, type_in
from tests.viewer.visitor import decoded, difference, viewing

NORMAL = np.array([0.15, -1.0, 0.1]) / np.linalg.norm([0.15, -1.0, 0.1])  # ten degrees from a file's up
FLOATER = 1.6 * NORMAL + (1.3, 0.2, -1.0)


@pytest.fixture(scope="module")
def page():
    with browser_page(1016, 480) as page:
        yield page


def test_export_mesh_and_render_hold_what_was_on_screen(page, tmp_path, capfd):
    """The scene is a ball on a tilted floor, and a floater."""
    floater = moved(ball(100), FLOATER, 0.12)
    (path := tmp_path / "run").mkdir()
    write_splat_file(path := path / "scene.ply", concatenated([sheet(NORMAL, with_ball=True), floater]), pytest.fail)
    with viewing(path) as viewer:
        page.goto(viewer.url)
        press(page, "This device")
        open_tab(page, "Level")
        press(page, "Set floor")
        page.mouse.click(*pixel_of(page, np.cross(NORMAL, (1, 0, 0)) * -1.6))
        page.get_by_role("button", name="Levelled").wait_for()
        open_tab(page, "Crop")
        press(page, "Cylinder")
        for label, text in (("Width", "4,5"), ("Height", "6")):
            type_in(page, label, text)
        settle(page)
        top = middle_of(page.locator("[data-face=top]"))
        drag(page, top, np.add(top, (0, 15)))
        page.mouse.move(50, 300)
        for _ in range(2):
            page.mouse.wheel(0, -400)
        open_tab(page, "Erase")
        press(page, "Lasso")
        drag(page, *(pixel_of(page, FLOATER) + corner for corner in [(-25, -25), (25, -25), (25, 25), (-25, 25)]))
        page.get_by_text("Erased 100 Gaussians.").wait_for()
        open_tab(page, "Path")
        press(page, "Orbit from here")
        press(page, "Save")
        page.get_by_text("Saved", exact=True).wait_for()
        before = stage(page)
        page.reload()
        screen, camera, facts = stage(page), camera_of(page), page.locator("#facts").inner_text()
        assert np.array_equal(screen, before) and screen.std() > 20 and page.errors == []
        page.goto("about:blank")
    edited = open_edited(path, pytest.fail)
    crop, alignment = edited.edits.crop, edited.edits.alignment
    assert np.degrees(np.arccos(NORMAL @ alignment.up)) < 0.3
    assert crop.size[:2] == (4.5, 4.5) and 4 < crop.size[2] < 5.95

    for command, out in (("export", "a.ply"), ("mesh", "mesh.ply"), ("render", "frames")):
        flags = ["--size", "640x480", "--seconds", 0.1] if command == "render" else []
        status, said, _ = run_splat(capfd, command, path, tmp_path / out, *flags)
        assert status == 0 and "levelled, cropped to a cylinder, 1 erased region" in said
    assert difference(decoded(min((tmp_path / "frames").iterdir()).read_bytes()), screen) < 0.4

    exported = read_splat_file(tmp_path / "a.ply", pytest.fail)
    assert facts.startswith(f"{len(exported.gaussians):,} of ")
    placed = stood_upright(with_view(edited.model, camera)).views[0].camera
    assert difference(255 * renderer_of(exported).draw(placed).color.clamp(0, 1).permute(1, 2, 0).numpy(), screen) < 0.4
    heights = -exported.gaussians.means[:, 1].numpy()
    assert abs(np.median(heights[heights < 0.1])) < 0.01  # it stands on its floor

    vertices = np.asarray(import_open3d().io.read_triangle_mesh(str(tmp_path / "mesh.ply")).vertices)
    splats = exported.gaussians.means.numpy() * (-1, -1, 1)  # a mesh has +y up
    for ours, theirs in ((vertices[::20], splats), (splats[heights > 0.6], vertices)):
        assert max(np.linalg.norm(theirs - point, axis=1).min() for point in ours) < 0.25  # the floor's are 0.16 apart


def with_view(model, camera):
    return replace(model, views=(Viewpoint(name="screen", camera=camera, held_out=False),))


def test_a_runs_edits_outlast_a_dropped_connection_and_show_on_every_page(page, copy, model):
    with viewing(copy) as viewer:
        page.goto(viewer.url)
        open_tab(page, "Crop")
        press(page, "Box")
        settle(page)
    page.get_by_text("The viewer has closed.").wait_for()
    type_in(page, "Width", "1.25")
    with viewing(copy, port=int(viewer.url.rpartition(":")[2])):
        page.get_by_text("Saved", exact=True).wait_for()
        assert EditsFile.of(copy).read().crop.size[0] == 1.25
        open_tab(page, "Erase")
        type_in(page, "Least opacity", "0,3")
        expect(type_in(page, "Least opacity", "3")).to_have_value("0.3")
        page.get_by_text("is not a number from 0 to 1").wait_for()
        open_tab(page, "View")
        expect(page.locator("#chips button")).to_have_text(["Cropped", "Opacity ≥ 0.3"])
        page.keyboard.press("Control+z")
        expect(page.locator("#chips button")).to_have_text(["Cropped"])
        open_tab(page, "Export")
        press(page, "Reset all edits")
        expect(page.locator("#facts")).to_have_text(f"{len(model.gaussians):,} Gaussians · step 120")
        page.goto("about:blank")
    assert EditsFile.of(copy).read().in_words() == []


def test_on_a_phone_every_control_fits_and_the_handles_stay_in_sight(page, copy):
    page.set_viewport_size({"width": 360, "height": 700})
    with viewing(copy) as viewer:
        page.goto(viewer.url)
        open_tab(page, "Crop")
        press(page, "Box")
        type_in(page, "Width", "500")
        settle(page)
        for handle in page.locator(".handle").all():
            expect(handle).to_be_in_viewport(ratio=1)
        open_tab(page, "Erase")
        press(page, "Brush")
        drag(page, (150, 200), (200, 200))
        wait_until(lambda: EditsFile.of(copy).read().erasures)
        for tab in page.get_by_role("tab").all_inner_texts():
            open_tab(page, tab)
            rights = page.locator("#body :visible").evaluate_all("all => all.map(x => x.getBoundingClientRect().right)")
            assert max(rights) <= 360 and page.locator("#stage").bounding_box()["height"] > 350
        page.goto("about:blank")
    page.set_viewport_size({"width": 1016, "height": 480})


def test_unsaved_edits_go_to_the_next_viewer_of_the_same_scene_and_to_no_other(page, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        write_splat_file(tmp_path / folder / "scene.ply", ball(), pytest.fail)
    with viewing(tmp_path / "a" / "scene.ply", warnings=(warnings := [])) as viewer:
        page.goto(viewer.url)
        open_tab(page, "Erase")
        press(page, "Lasso")
        page.mouse.move(200, 150)
        page.mouse.down()
        for pixel in ((400, 150), (400, 300)):
            page.mouse.move(*pixel)
        page.keyboard.press("Escape")
        page.mouse.up()
        type_in(page, "Least opacity", "0.5")
        settle(page)
    assert "not saved" in warnings[0]
    for folder, chips in (("a", ["Opacity ≥ 0.5"]), ("b", [])):
        page.get_by_text("The viewer has closed.").wait_for()
        with viewing(tmp_path / folder / "scene.ply", port=int(viewer.url.rpartition(":")[2]), warnings=[]):
            page.locator("#notice").wait_for(state="hidden")
            settle(page)
            expect(page.locator("#chips button")).to_have_text(chips)
    page.get_by_text("This is another scene").wait_for(state="attached")
    page.goto("about:blank")
