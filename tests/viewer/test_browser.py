"""Looking at a scene, in Chromium."""

import os
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from splatapp.core.camera import unproject
from splatapp.core.control import ControlFlags
from splatapp.formats.snapshots import list_snapshots, read_snapshot
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.train.events import Paused, Stepped
from splatapp.viewer.live import LiveViewer
from tests.browser import browser_page
from tests.export.models import UTM, random_model
from tests.support import SAMPLE, train, wait_until
from tests.viewer.page import SAME, camera_of, downloaded, drag, open_tab, press, rendered, settle, stage
from tests.viewer.visitor import decoded, difference, viewing


@pytest.fixture(scope="module")
def browser():
    with browser_page(832, 520) as page:
        yield page


@pytest.fixture
def visit(browser):
    @contextmanager
    def visiting(path):
        with viewing(path) as viewer:
            browser.errors.clear()
            browser.goto(viewer.url)
            settle(browser)
            yield browser
            assert browser.errors == []
            browser.goto("about:blank")

    return visiting


def test_it_opens_upright_at_a_training_camera_and_names_are_text(visit, copy, model):
    named = copy.rename(copy.with_name("&amp; {x}" if os.name == "nt" else "<b>&amp; {x}"))
    with visit(named) as page:
        assert difference(stage(page), rendered(model, page)) < SAME < stage(page).std() / 10
        camera = camera_of(page)
        assert page.locator("h1").inner_text() == named.name and page.title() == f"{named.name} · splatapp"
    (view,) = (view for view in model.views if np.allclose(view.camera.position, camera.position))
    assert not view.held_out and np.allclose(camera.viewmat, view.camera.viewmat, atol=1e-2)


def test_the_camera_moves_focuses_and_outlasts_a_reload(visit, run):
    with visit(run) as page:
        opening = camera_of(page)
        drag(page, (100, 300), (180, 300))
        assert np.linalg.norm(camera_of(page).position - opening.position) > 0.5
        (ray,) = unproject(turned := camera_of(page), np.array([(300, 330)]), np.ones(1)) - turned.position
        page.mouse.dblclick(300, 330)
        wait_until(lambda: camera_of(page).viewmat[2, :3] @ ray > 0.9999 * np.linalg.norm(ray))
        open_tab(page, "Erase")
        moved = camera_of(page)
        page.reload()
        assert np.allclose(camera_of(page).viewmat, moved.viewmat)
        expect(page.get_by_role("tab", name="Erase")).to_have_attribute("aria-selected", "true")
        page.keyboard.press("h")
        assert np.allclose(camera_of(page).viewmat, opening.viewmat)
        for side, forward in (("Look from the top", (0, 0, -1)), ("Look from the front", opening.viewmat[2, :3])):
            press(page, side)
            assert camera_of(page).viewmat[2, :3] @ forward > 0.7
            page.keyboard.press("h")


def test_the_timeline_goes_back_with_the_camera_held(visit, run, model):
    step, path = next(iter(list_snapshots(run / "snapshots").items()))
    with visit(run) as page:
        last = page.locator("#figures").inner_text()
        page.get_by_label("Timeline").press("Home")
        page.get_by_text(f"step {step} · a rough copy").wait_for()
        assert difference(stage(page), rendered(read_snapshot(path), page)) < SAME
        assert difference(stage(page), rendered(model, page)) > SAME and page.locator("#figures").inner_text() != last


@pytest.mark.parametrize(("size", "antialiased"), [(1.0, False), (1e-3, True), (1e4, False)])
def test_the_browser_draws_what_the_engine_does_with_view_dependent_colour(visit, tmp_path, size, antialiased):
    model = random_model(2000, size=size, origin=UTM, antialiased=antialiased)
    write_splat_file(tmp_path / "scene.ply", model, pytest.fail)
    flat = replace(model, gaussians=replace(model.gaussians, sh=model.gaussians.sh[:, :1]))
    with visit(tmp_path / "scene.ply") as page:
        press(page, "This device")
        drag(page, (100, 300), (190, 340))
        picture = stage(page)
        assert page.locator("#on-device").is_visible()
        assert difference(picture, rendered(model, page)) < 0.4 < difference(picture, rendered(flat, page)) / 10


def test_the_browser_and_the_server_agree_in_each_mode_and_from_the_top(visit, run):
    with visit(run) as page:
        for choice in ("White", "Opacity", "Coverage", "Top"):
            press(page, choice)
            pictures = [(press(page, drawer), stage(page))[1] for drawer in ("This device", "Server")]
            assert difference(*pictures) < SAME < pictures[0].std()


def test_a_screenshot_is_never_smaller_than_the_view(visit, run):
    with visit(run) as page:
        open_tab(page, "Export")
        drag(page, (100, 300), (180, 300))
        download = downloaded(page, "Screenshot")
        picture, view = Image.fromarray(decoded(download.path().read_bytes())), stage(page)
    assert download.suggested_filename == "still-life-step-120.png" and picture.height == 1920
    assert difference(np.array(picture.resize(view.shape[1::-1])), view) < 2 * SAME


def test_photos_are_compared_the_list_follows_the_keys_and_cameras_hide_little(visit, run):
    with visit(run) as page:
        open_tab(page, "Photos")
        page.get_by_text("Worst first").wait_for()
        for view in ("All cameras", "Look from the front"):
            press(page, view)
            settle(page)
            covered = (
                "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter((x, i) => i % 4 == 3 && x)"
            )
            assert 500 < page.locator("#overlay").evaluate(f"c => ({covered})(c).length") < 0.1 * 456 * 520
        page.keyboard.press("[")
        expect(page.locator(".photos button").last).to_have_attribute("aria-current", "true")
        expect(page.locator(".photos button").last).to_be_in_viewport()
        page.keyboard.press("]")
        expect(page.locator(".photos button").first).to_be_in_viewport()
        page.get_by_role("button", name="021.jpg").click()
        page.get_by_alt_text("Photo of 021.jpg").wait_for()
        press(page, "Error")
        page.get_by_alt_text("Error of 021.jpg").wait_for()
        page.keyboard.press("Escape")
        expect(page.locator("#comparison")).to_be_hidden()
        middle = np.array(Image.fromarray(stage(page)[89:431]).resize((32, 24)))  # the photo spans the stage's width
    photos = {path.name: np.array(Image.open(path).resize((32, 24))) for path in SAMPLE.glob("images/*")}
    assert min(photos, key=lambda name: difference(photos[name], middle)) == "021.jpg"


def test_another_tools_file_opens_upright_and_whole(visit, shared):
    path = shared / "splat-files" / "plush-dog.ply"
    with visit(path) as page:
        picture = stage(page)
        assert difference(picture, rendered(read_splat_file(path, pytest.fail), page)) < 1
    rows, columns = (picture.max(2) > 60).nonzero()
    assert 0 < rows.min() < rows.max() < len(picture) - 1
    assert np.ptp(rows) > max(np.ptp(columns), len(picture) / 3)  # it sits up
    red, green, blue = picture[rows, columns].mean(0)
    assert red > green > blue  # and is tan


def test_a_pause_outlasts_a_reload_and_the_tab_outlasts_training(browser, tmp_path):
    page, out, flags = browser, tmp_path / "run", ControlFlags()
    with LiveViewer(out, flags, "127.0.0.1", 0, pytest.fail) as viewer:

        def act(event):
            viewer(event)
            if isinstance(event, Stepped) and event.step == 3:
                page.goto(viewer.url)
                press(page, "Pause")
                wait_until(lambda: flags.pause)
            elif isinstance(event, Paused) and event.paused:
                page.reload()
                page.get_by_text("Paused at step").wait_for()
                assert flags.pause
                press(page, "Resume")

        events = train(out, act, flags, steps=10, stereo_seeds=0)
    assert [event.paused for event in events if isinstance(event, Paused)] == [True, False]
    page.get_by_text("Training has finished.").wait_for()
    assert "step 10" in page.locator("#facts").inner_text() and stage(page).std() > 5
    with viewing(out, port=int(viewer.url.rpartition(":")[2])):
        expect(page.locator("#notice")).to_be_hidden(timeout=60_000)
        before = stage(page)
        drag(page, (100, 300), (180, 300))
        assert difference(stage(page), before) > SAME
        page.goto("about:blank")
