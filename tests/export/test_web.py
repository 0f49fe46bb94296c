"""The web page, in Chromium with no network."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp.core.model import concatenated
from splatapp.formats.splat_files import write_splat_file
from splatapp.runs.edits import Edits, EditsFile
from tests.browser import browser_page
from tests.export.models import UTM, looking_at, moved, random_model, renderer_of, run_splat, sheet
from tests.support import wait_until
from tests.viewer.visitor import decoded, difference

TITLE = '</title></script><b>"é'


def drawn(model, camera):
    return 255 * renderer_of(model).draw(camera).color.clamp(0, 1).permute(1, 2, 0).numpy()


@pytest.mark.parametrize("framed", [False, True])
def test_the_page_shows_our_picture_upright_from_the_start_of_the_saved_path(tmp_path, capfd, framed):
    things, floor = moved(random_model(200), (0, 0, 1)), sheet((0, 0, 1), 4, 30)
    floor = replace(
        floor, gaussians=replace(floor.gaussians, sh=torch.nn.functional.pad(floor.gaussians.sh, (0, 0, 0, 15)))
    )
    model = replace(concatenated([things, floor]), origin=UTM, up=(0.0, 0.0, 1.0))
    write_splat_file(path := tmp_path / "a.ply", model, pytest.fail)
    cameras = [looking_at(x, (0, 0, 0.5), width=320, height=240) for x in [(4, 1, 3), (0, 4, 2)]]
    fov = np.degrees(2 * np.arctan(120 / 320))
    keyframes = [{"position": x.position + UTM, "forward": x.viewmat[2, :3], "fov": fov} for x in cameras]
    EditsFile.of(path).write(Edits(keyframes=keyframes))
    out = tmp_path / "scene.html"
    assert run_splat(capfd, "export", path, out, "--title", TITLE)[0] == 0
    host = '<body style="margin:0"><iframe src="scene.html?noui&noanim" width=320 height=240 style="border:0">'
    (tmp_path / "host.html").write_text(host)
    expected = drawn(model, cameras[0])
    flat = drawn(replace(model, gaussians=replace(model.gaussians, sh=model.gaussians.sh[:, :1])), cameras[0])

    with browser_page(320, 240) as page:
        page.context.set_offline(True)
        page.goto((tmp_path / "host.html").as_uri() if framed else f"{out.as_uri()}?noui&noanim")
        frame = page.frames[-1]
        frame.wait_for_function("window.viewer?.state.loaded")
        wait_until(lambda: difference(decoded(page.screenshot()), expected) < difference(flat, expected))
        assert frame.title() == TITLE and frame.evaluate("viewer.state.animationDuration") == 10
        assert "PlayCanvas Ltd" in frame.evaluate("licences.innerHTML") and page.errors == []
