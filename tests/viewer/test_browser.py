"""The viewer from end to end, in Chromium. Loading the page is slow without a GPU, so the tests share it."""

import base64
import os
import shutil
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image
from splatapp.viewer.display.model import as_pixels
from splatapp.viewer.display.space import viewer_space

from splatapp.core.framing import FILE_UP
from splatapp.formats.snapshots import list_snapshots, read_snapshot
from splatapp.formats.splat_files import read_splat_file
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.renderer import Renderer
from splatapp.runs.load import open_model
from tests.browser import browser_page
from tests.support import SAMPLE
from tests.viewer.visitor import decoded, difference, viewing

NAME = "<b>&amp; {x}"
SAME = 3  # levels of 255, on average: what JPEG and rounding leave


@pytest.fixture(scope="module")
def model(run):
    return open_model(run, pytest.fail)


@pytest.fixture(scope="module")
def opened(run, tmp_path_factory):
    name = NAME.replace("<b>", "") if os.name == "nt" else NAME
    copy = shutil.copytree(run, tmp_path_factory.mktemp("browsed") / name)
    with browser_page(600, 400) as page, viewing(copy) as viewer:
        page.goto(viewer.url)
        page.run = copy
        yield page


@pytest.fixture
def page(opened):
    yield opened
    assert opened.errors == []


def canvas_when(page, holds):
    """Waits until the canvas shows a picture of which `holds` is true."""
    deadline = time.monotonic() + 120
    while True:
        url = page.evaluate("window.__viserMutable?.canvas?.toDataURL()")
        if url and holds(picture := decoded(base64.b64decode(url.partition(",")[2]))):
            return picture
        if time.monotonic() > deadline:
            page.screenshot(path=page.run / "failed.png")
            pytest.fail(f"the canvas never showed that: see {page.run / 'failed.png'}")
        page.wait_for_timeout(200)


def like_opening(model, shown=None, within=SAME):
    """A check that a picture is of `shown`, from where the viewer opens `model`."""
    space, renderer = viewer_space(model), Renderer(shown or model, CpuEngine())

    def holds(picture):
        height, width = picture.shape[:2]
        camera = space.camera(space.opening_pose(width / height).camera_pose, width, height)
        return difference(picture, as_pixels(renderer.draw(camera).color)) < within

    return holds


def press(page, command):
    page.locator(f'[data-command="{command}"]').dispatch_event("click")


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path()


def test_the_picture_is_the_scene_and_its_name_is_text(page, model):
    assert canvas_when(page, like_opening(model)).std() > 20
    assert page.locator("h1").inner_text() == page.run.name
    assert page.title() == f"{page.run.name} · splatapp"


def test_dragging_changes_the_picture(page, model):
    before = canvas_when(page, like_opening(model))
    page.mouse.move(100, 200)
    page.mouse.down()
    page.mouse.move(180, 200, steps=2)
    page.mouse.up()
    canvas_when(page, lambda picture: difference(picture, before) > 5 * SAME and picture.std() > 20)
    press(page, "go:Start")
    canvas_when(page, like_opening(model))


def test_the_timeline_goes_back_with_the_camera_held(page, model):
    step, path = next(iter(list_snapshots(page.run / "snapshots").items()))
    page.get_by_label("Timeline").press("Home")
    page.get_by_text(f"step {step} · light snapshot").first.wait_for()
    assert not like_opening(model)(canvas_when(page, like_opening(model, read_snapshot(path))))
    page.get_by_label("Timeline").press("End")
    canvas_when(page, like_opening(model))


def test_the_browser_draws_the_same_scene_by_itself(page, model):
    flat = replace(model, gaussians=replace(model.gaussians, sh=model.gaussians.sh[:, :1]))
    press(page, "drawing:Browser")
    page.wait_for_function("__viserMutable.backgroundMaterial.uniforms.colorMap.value?.image.width === 1")
    canvas_when(page, like_opening(model, flat, 4 * SAME))  # viser drops splats whose centres are out of view
    press(page, "drawing:Auto")
    canvas_when(page, like_opening(model))


def test_with_a_graphics_card_splats_hand_over_to_the_exact_picture(page, model):
    def say_graphics(kind):
        page.locator("h1").evaluate(f"title => {{ title.dataset.command = 'graphics:{kind}'; title.click() }}")

    say_graphics("hardware")
    page.wait_for_function("__viserSceneTree.getState()['/splats0']?.effectiveVisibility === false")
    with patch("splatapp.viewer.display.canvas._STILL_SECONDS", 1e9):  # the camera never counts as still
        press(page, "go:Overview")
        page.wait_for_function("__viserSceneTree.getState()['/splats0'].effectiveVisibility")
        press(page, "go:Start")
        canvas_when(page, like_opening(model, within=5 * SAME))
    canvas_when(page, like_opening(model, within=1.5))
    say_graphics("software")


def test_a_cropped_model_and_a_screenshot_download(page, model):
    page.get_by_role("tab", name="Clean up").click()
    assert like_opening(model, within=0.5)(decoded(downloaded(page, "Screenshot").read_bytes()))
    page.get_by_label("Crop box").click()
    inside = (np.abs(viewer_space(model).points(model.gaussians.means.numpy())) <= 2).all(1)
    page.get_by_text(f"Keeping {inside.sum():,} of {len(inside):,}").wait_for()
    kept = read_splat_file(downloaded(page, "Download splats"), pytest.fail)
    assert np.array_equal(kept.gaussians.means, model.gaussians.means[inside])
    page.get_by_label("Crop box").click()


def test_choosing_a_photo_jumps_there_and_compares(page):
    page.get_by_role("tab", name="Photos").click()
    page.get_by_text("Worst first").wait_for()
    page.get_by_role("button", name="021.jpg").click()
    page.locator(".sp-strip").get_by_text("PSNR").wait_for()
    assert page.locator("figure img").evaluate_all("all => all.map(x => x.alt)") == ["Photo", "Render", "Error"]
    photos = {path.name: np.array(Image.open(path).resize((32, 24))) for path in SAMPLE.glob("images/*")}

    def nearest_photo(picture):
        height, width = picture.shape[:2]  # the photo spans the width of this tall canvas
        middle = np.array(Image.fromarray(picture[(height - width * 3 // 4) // 2 :][: width * 3 // 4]).resize((32, 24)))
        return min(photos, key=lambda name: difference(photos[name], middle))

    canvas_when(page, lambda picture: nearest_photo(picture) == "021.jpg")
    page.keyboard.press("Escape")
    page.locator(".sp-strip").wait_for(state="detached")


def test_another_tools_file_opens_upright_and_whole(page, shared):
    path = shared / "splat-files" / "plush-dog.ply"
    dog = read_splat_file(path, pytest.fail)
    with viewing(path) as viewer:
        page.goto(viewer.url)
        picture = canvas_when(page, like_opening(dog, within=1))
        page.goto("about:blank")
    assert np.allclose(viewer_space(dog).rotation[2], FILE_UP)
    rows, columns = (picture.max(2) > 60).nonzero()
    assert 0 < rows.min() < rows.max() < len(picture) - 1
    assert np.ptp(rows) > max(np.ptp(columns), len(picture) / 3)  # it sits up
    red, green, blue = picture[rows, columns].mean(0)
    assert red > green > blue  # and is tan
