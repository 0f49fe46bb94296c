"""Levels of detail, as streamed SOG and as 3D Tiles."""

import json
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from pyproj import Transformer

from benchmarks.exports import convert
from splatapp.core.model import Viewpoint, concatenated
from splatapp.core.progress import unreported
from splatapp.export.levels.merging import merged_to
from splatapp.export.levels.retraining import Teacher
from splatapp.export.splats import export_splats
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.runs.edits import Edits, EditsFile
from tests.browser import browser_page
from tests.export.models import ball, ignore, looking_at, moved, pictures, psnr, random_model, ring, run_splat, sheet
from tests.export.test_web import drawn
from tests.support import contents, wait_until
from tests.viewer.visitor import decoded, difference

Z_UP = (0.0, 0.0, 1.0)
SCENE = replace(concatenated([sheet(Z_UP, 6, 40), moved(ball(), (1, 0.5, 0.8), 0.8)]), up=Z_UP)
CAMERA = looking_at((1, -6, 4), width=320, height=240)
CESIUM = """<link rel="icon" href="data:,"><body style="margin:0"><div id="view" style="width:320px;height:240px"></div>
<style>canvas { width: 100%; height: 100% }</style><script src="cesium/Cesium.js"></script>"""
SHOW_TILES = """async ([position, direction, up, fov]) => {
    const options = {globe: false, skyBox: false, skyAtmosphere: false, baseLayer: false, msaaSamples: 1};
    const {scene} = new Cesium.CesiumWidget("view", {...options, creditContainer: document.createElement("div")});
    scene.primitives.add(await Cesium.Cesium3DTileset.fromUrl("tileset.json", {maximumScreenSpaceError: 1}));
    const [destination, ...axes] = [position, direction, up].map(x => Cesium.Cartesian3.fromArray(x));
    scene.camera.setView({destination, orientation: {direction: axes[0], up: axes[1]}});
    scene.camera.frustum.fov = fov;
}"""


@pytest.fixture(autouse=True)
def small_cells():
    with patch("splatapp.export.levels.pyramid.CELL", 500), patch("splatapp.export.web.streamed._PER_FILE", 1500):
        yield


@contextmanager
def served(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def leaves(node):
    return [leaf for child in node["children"] for leaf in leaves(child)] if "children" in node else [node]


def test_merging_keeps_the_look_and_retraining_improves_it():
    model = replace(SCENE, views=ring(radius=6, heights=(3,), width=128, height=96))
    between = [Viewpoint(name="", camera=looking_at(x), held_out=True) for x in [(4, 4, 3), (-5, 3, 3.5)]]
    merged = merged_to(model, 775)
    retrained = Teacher(model, unreported).retrained(merged, 2)
    before, after = (psnr(pictures(x, between), pictures(model, between)) for x in (merged, retrained))
    assert len(merged.gaussians) == len(retrained.gaussians) == 775 and 20 < before < after - 2


def test_equal_and_few_gaussians_merge_too():
    same = concatenated([random_model(1)] * 50)
    for model in (same, random_model(2), random_model(3)):
        assert merged_to(model, 1).gaussians.log_scales.isfinite().sum() == 3


def test_streamed_cells_cover_their_files_exactly_lie_in_their_bounds_and_leave_the_sky_apart(tmp_path):
    model = replace(SCENE, sky=torch.arange(3100) >= 3000)
    assert export_splats(model, tmp_path / "lod-meta.json", warn=ignore) == 3100
    meta = json.loads((tmp_path / "lod-meta.json").read_text())
    files = [read_splat_file(tmp_path / name, pytest.fail).gaussians for name in meta["filenames"]]
    covered = [np.zeros(len(file), int) for file in files]
    for leaf in leaves(meta["tree"]):
        for run in leaf["lods"].values():
            rows = slice(run["offset"], run["offset"] + run["count"])
            covered[run["file"]][rows] += 1
            means = files[run["file"]].means[rows].numpy()
            assert (means > np.subtract(leaf["bound"]["min"], 1e-3)).all() and (
                means < np.add(leaf["bound"]["max"], 1e-3)
            ).all()
    assert (np.concatenate(covered) == 1).all() and len(files) > meta["lodLevels"] == 3
    assert meta["counts"] == pytest.approx([3000, 1500, 750], abs=10)
    assert len(read_splat_file(tmp_path / meta["environment"], pytest.fail).gaussians) == 100


@pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs splat-transform")
def test_splat_transform_reads_the_finest_level(tmp_path):
    export_splats(SCENE, tmp_path / "lod-meta.json")
    convert(tmp_path / "lod-meta.json", tmp_path / "back.ply", "--select-lod", "0")
    assert len(read_splat_file(tmp_path / "back.ply", ignore).gaussians) == 3100


@pytest.mark.parametrize("name", ["lod-meta.json", "tileset.json"])
@pytest.mark.filterwarnings("ignore:the scene has no place")
def test_an_export_replaces_the_last_whole_or_not_at_all_and_fits_a_size(tmp_path, name):
    export_splats(SCENE, tmp_path / name)
    before = contents(tmp_path)
    with (
        patch("splatapp.export.levels.pyramid.merged_to", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        export_splats(ball(), tmp_path / name)
    assert contents(tmp_path) == before
    limit = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) - 10_000
    assert export_splats(SCENE, tmp_path / name, max_size=limit) < 3100
    assert len(list(tmp_path.glob("splats-*"))) == 1 and not list(tmp_path.glob(".*"))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= limit


def test_someone_elses_index_html_is_not_replaced(tmp_path, capfd):
    write_splat_file(tmp_path / "a.ply", SCENE, pytest.fail)
    (tmp_path / "index.html").write_text("mine")
    status, _, warned = run_splat(capfd, "export", tmp_path / "a.ply", tmp_path / "lod-meta.json")
    assert status == 2 and "did not write" in warned and (tmp_path / "index.html").read_text() == "mine"


def test_the_streamed_page_shows_our_picture(tmp_path, capfd):
    write_splat_file(path := tmp_path / "a.ply", SCENE, pytest.fail)
    keyframe = {"position": CAMERA.position, "forward": CAMERA.viewmat[2, :3], "fov": np.degrees(2 * np.arctan(0.375))}
    EditsFile.of(path).write(Edits(keyframes=[keyframe, keyframe | {"fov": 50}]))
    assert run_splat(capfd, "export", path, tmp_path / "site" / "lod-meta.json")[0] == 0
    with served(tmp_path / "site") as url, browser_page(320, 240) as page:
        page.goto(f"{url}/?noui&noanim")
        wait_until(lambda: difference(decoded(page.screenshot()), drawn(SCENE, CAMERA)) < 3)
        assert page.errors == []


@pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs the npm package cesium beside splat-transform")
def test_cesium_draws_the_tiles_in_their_place_on_earth(tmp_path, capfd):
    """The scene is ten metres a unit, with north along +y, and has been levelled to face elsewhere."""
    write_splat_file(path := tmp_path / "a.ply", SCENE, pytest.fail)
    place = {"up": Z_UP, "ahead": (0, 1, 0), "zero": (0, 0, 0), "longitude": -83.3, "latitude": 41.0, "height": 200}
    alignment = {"up": Z_UP, "ahead": (0.6, 0.8, 0), "zero": (2, 1, 0)}
    EditsFile.of(path).write(Edits(place=place, alignment=alignment, metres_per_unit=10))
    assert run_splat(capfd, "export", path, tmp_path / "tileset.json", "--height-offset", -35)[0] == 0
    (tmp_path / "cesium").symlink_to(Path(shutil.which("splat-transform")).parents[1] / "cesium" / "Build" / "Cesium")
    (tmp_path / "index.html").write_text(CESIUM)
    to_earth = Transformer.from_pipeline("+inv +proj=topocentric +ellps=WGS84 +lon_0=-83.3 +lat_0=41 +h_0=165")
    ends = 10 * CAMERA.position + np.array([np.zeros(3), CAMERA.viewmat[2, :3], -CAMERA.viewmat[1, :3]])
    position, ahead, above = np.column_stack(to_earth.transform(*ends.T))
    with served(tmp_path) as url, browser_page(320, 240) as page:
        page.goto(url)
        page.evaluate(
            SHOW_TILES, [x.tolist() for x in (position, ahead - position, above - position, 2 * np.arctan(0.5))]
        )
        wait_until(lambda: difference(decoded(page.screenshot()), drawn(SCENE, CAMERA)) < 2)
        assert page.errors == []


def test_tiles_count_neither_the_sky_nor_far_strays(tmp_path):
    model, warnings = concatenated([SCENE, moved(ball(7), (1e6, 0, 0))]), []
    model = replace(model, sky=torch.arange(3107) < 100)
    assert export_splats(model, tmp_path / "tileset.json", warn=warnings.append) == 3000
    assert warnings[0].startswith("the scene has no place on Earth")
    assert warnings[1:] == ["left out 7 Gaussians that lie far outside the scene."]


def test_the_input_and_a_page_with_its_scene_are_kept_and_a_killed_exports_scratch_goes(tmp_path, capfd):
    (tmp_path / ".lod-meta.json.levels.partial" / "0").mkdir(parents=True)
    export_splats(SCENE, index := tmp_path / "lod-meta.json")
    assert not list(tmp_path.glob(".*"))
    status, _, warned = run_splat(capfd, "export", part := next(tmp_path.glob("splats-*/0_0")), index)
    assert status == 2 and "would be deleted" in warned and part.exists()
    export_splats(SCENE, tmp_path / "index.html")
    assert run_splat(capfd, "export", shutil.copytree(part, tmp_path / "copy"), index)[0] == 2
