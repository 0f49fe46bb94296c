"""The viewer's page in Chromium, as a user works it."""

import base64

import numpy as np

from splatapp.viewer.server.calls import Eye
from tests.export.models import renderer_of
from tests.viewer.visitor import decoded

SAME = 2.5  # levels of 255, on average: what JPEG and rounding leave


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.locator("#stage[aria-busy=false]").wait_for()


def stage(page):
    """The picture, without the lines and buttons over it."""
    settle(page)
    url = page.locator("#on-device:visible, #on-server:visible").evaluate("canvas => canvas.toDataURL()")
    return decoded(base64.b64decode(url.partition(",")[2]))


def camera_of(page, origin=(0, 0, 0)):
    settle(page)
    return Eye(**page.evaluate("import('./main.js').then(main => main.orbit.eye().fields())")).camera(origin)


def rendered(model, page):
    """What the engine draws of `model` from the page's camera."""
    return 255 * renderer_of(model).draw(camera_of(page, model.origin)).color.clamp(0, 1).permute(1, 2, 0).numpy()


def pixel_of(page, point):
    camera = camera_of(page)
    x, y, depth = camera.viewmat[:3] @ np.append(point, 1)
    return np.array([camera.fx * x / depth + camera.cx, camera.fy * y / depth + camera.cy])


def open_tab(page, name):
    if (tab := page.get_by_role("tab", name=name)).get_attribute("aria-selected") != "true":
        tab.click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def type_in(page, label, text):
    field = page.get_by_role("textbox", name=label, exact=True)
    field.fill(text)
    field.press("Enter")
    field.blur()
    return field


def drag(page, *pixels):
    page.mouse.move(*pixels[0])
    page.mouse.down()
    for pixel in pixels[1:]:
        page.mouse.move(*pixel, steps=3)
    page.mouse.up()


def middle_of(locator):
    box = locator.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def downloaded(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value
