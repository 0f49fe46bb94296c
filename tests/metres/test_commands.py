"""`splat align` and `splat map`, and what aligned exports hold."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from unittest.mock import patch

import laspy
import numpy as np
import pytest
import rasterio

from data.still_life.scene import SCENE_SIZE, surface_distance
from splatapp.core.model import concatenated
from splatapp.export.aligning.level import degrees_between
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.runs.edits import Edits, EditsFile
from splatapp.runs.units import known_units
from tests.browser import browser_page
from tests.export.models import RUN, ball, moved, run_splat, sheet
from tests.metres.truth import (
    ON_THE_TABLE,
    SCALE,
    UTM,
    VIEWS,
    control_rows,
    marks_of,
    projected,
    true_tops,
    write_rows,
)
from tests.support import ROOT, contents, train
from tests.viewer.page import open_tab, pixel_of, press, type_in
from tests.viewer.visitor import Visitor, viewing

UP = np.array([0.0, 0.0, 1.0])
FLAT = {"up": (0, 0, 1), "ahead": (0, 1, 0), "zero": (0, 0, 0)}


def succeed(capfd, *arguments):
    status, said, warned = run_splat(capfd, *arguments)
    assert status == 0, warned
    return said + warned


def as_argument(point, photos):
    return "+".join(f"{name}:{x:.1f},{y:.1f}" for name, (x, y) in marks_of(point, photos))


def test_gps_gives_scale_and_level_and_exports_keep_the_place_to_themselves(run, tmp_path, capfd):
    said = succeed(capfd, "align", run, "--gps")
    edits = EditsFile.of(run).read()
    assert edits.metres_per_unit == pytest.approx(SCALE, rel=0.01) and "33.4000" in said and "Left out" in said
    assert degrees_between(np.array(edits.alignment.up), UP) < 0.5
    succeed(capfd, "export", run, tmp_path / "a.ply")
    assert read_splat_file(tmp_path / "a.ply", pytest.fail).origin == (0, 0, 0)
    with viewing(run) as viewer, Visitor(viewer.url) as visitor:
        assert set(visitor.state["edits"]["place"]) == {"up", "ahead", "zero"}
    succeed(capfd, "align", run, "--distance", *(as_argument(x, 3) for x in ON_THE_TABLE[:2]), 3)
    assert EditsFile.of(run).read().place == edits.place
    succeed(capfd, "align", run, "--clear")
    assert EditsFile.of(run).read() == Edits()


@pytest.mark.parametrize(("photos", "within"), [(1, 0.005), (3, 0.001)])
def test_one_distance_gives_the_scale_and_stands_the_scene_on_its_table(run, capfd, photos, within):
    ends = ON_THE_TABLE[[0, 2]]
    succeed(
        capfd, "align", run, "--distance", *(as_argument(x, photos) for x in ends), np.linalg.norm(ends[0] - ends[1])
    )
    edits = EditsFile.of(run).read()
    assert edits.metres_per_unit == pytest.approx(1, rel=within)
    assert abs(edits.alignment.zero[2]) < 0.02 and degrees_between(np.array(edits.alignment.up), UP) < 0.5


@pytest.mark.parametrize(("on_a_floor", "cropped"), [(False, False), (True, False), (True, True)])
def test_an_object_of_known_height_stands_on_the_origin(tmp_path, capfd, on_a_floor, cropped):
    up = np.array([0.0, -1.0, 0.0])
    model = moved(sheet(up, 6, with_ball=True) if on_a_floor else ball(), (5, 2, 1))
    write_splat_file(path := tmp_path / "can.ply", model, pytest.fail)
    if cropped:  # The floor goes, and a sliver of the ball with it.
        crop = {"up": (0, -1, 0), "ahead": (0, 0, 1), "centre": (5, 0.98, 1), "size": (2, 2, 2)}
        EditsFile.of(path).write(Edits(crop=crop))
    succeed(capfd, "align", path, "--height", 0.12)
    succeed(capfd, "export", path, tmp_path / "a.ply")
    means = read_splat_file(tmp_path / "a.ply", pytest.fail).gaussians.means[-1500:].numpy()
    np.testing.assert_allclose([means.min(0), means.max(0)], [(-0.06, -0.12, -0.06), (0.06, 0, 0.06)], atol=0.002)
    succeed(capfd, "export", path, tmp_path / "b.ply", "--up", "x")
    assert np.ptp(read_splat_file(tmp_path / "b.ply", pytest.fail).gaussians.means[-1500:, 0].numpy()) < 0.125


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_control_points_give_a_true_map_in_spite_of_a_wrong_point_and_a_stray_mark(run, tmp_path, capfd, crs):
    rows = control_rows(crs=crs)
    rows[0][3] -= 40
    rows = [[*row[:2], row[2] + 3 * (row[-1] == "p5"), *row[3:]] for row in rows]
    said = succeed(capfd, "align", run, "--control-points", write_rows(tmp_path / "gcp_list.txt", crs, rows))
    assert "line 2: this mark is far" in said and "(p5) do not fit" in said
    assert EditsFile.of(run).read().metres_per_unit == pytest.approx(SCALE, rel=0.002)

    succeed(capfd, "map", run, out := tmp_path / "map", "--resolution", 0.04)
    assert sorted(path.name for path in out.iterdir()) == ["dsm.tif", "ortho.tif", "points.laz", "preview.jpg"]
    with rasterio.open(out / "dsm.tif") as dsm, rasterio.open(out / "ortho.tif") as ortho:
        for file in (dsm, ortho):
            assert file.crs == UTM and file.res == (0.04, 0.04) and file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert np.array_equal(dsm.read_masks(1), ortho.read_masks(1)) and 0.2 < (dsm.read_masks(1) > 0).mean() < 1
        tops = true_tops(np.random.default_rng(0).uniform(-0.8, 0.8, (300, 2)))
        errors = [next(dsm.sample([(x, y)]))[0] - z for x, y, z in projected(tops)]
        assert np.median(np.abs(errors)) < 0.005 * SCALE * SCENE_SIZE < SCALE * tops[:, 2].std() / 3
        red, green, blue, _ = next(ortho.sample([projected([(-0.52, 0.58, 0.2)])[0, :2]])).astype(int)
        assert red > green + 30 > blue + 60  # an orange
    cloud = laspy.read(out / "points.laz")
    corners = projected(np.vstack([np.zeros(3), np.eye(3)]))
    in_sample = np.linalg.solve((corners[1:] - corners[0]).T, (cloud.xyz[::20] - corners[0]).T).T
    assert cloud.header.parse_crs() == UTM
    assert np.median(surface_distance(in_sample[np.hypot(*in_sample.T[:2]) < 1.2])) < 0.005 * SCENE_SIZE


def test_bad_input_exits_2_with_the_cause_and_leaves_the_earlier_alignment(run, tmp_path, capfd):
    EditsFile.of(run).write(Edits(metres_per_unit=2))
    rows, before = control_rows(), contents(run)
    line = control_rows(np.linspace((1.1, -0.2, 0), (0.95, 0.5, 0), 4))
    files = {
        "in a line": (UTM, line),
        "swapped": ("EPSG:4326", [[y, x, *rest] for x, y, *rest in control_rows(crs="EPSG:4326")]),
        "Are they swapped": (UTM, [[y, x, *rest] for x, y, *rest in rows]),
        "not a known coordinate system": ("Mars 2000", rows),
        "3 are needed": (UTM, [row for row in rows if row[-1] < "p2"]),
        "outside 0": (UTM, [[*row[:3], 4 * row[3], *row[4:]] for row in rows]),
        "no posed photo has the name": (UTM, [[*row[:5], "DJI.jpg"] for row in rows]),
    }
    cases = {
        cause: ["--control-points", write_rows(tmp_path / f"{i}.txt", *x)] for i, (cause, x) in enumerate(files.items())
    }
    cases |= {
        "too close": ["--distance", "000.jpg:200,250", "000.jpg:201,250", 1],
        "a photo and a pixel": ["--distance", "200,250", "000.jpg:201,250", 1],
        "not a length": ["--height", "nan"],
        "one of --gps and --height": ["--gps", "--height", 1],
        "nothing says what its unit is": [],
        "none of the 48": ["--geotags", ROOT / "data" / "sample" / "images"],
        "No such file": ["--geotags", tmp_path / "absent.csv"],
        "not lengths in WGS 84.": ["--crs", "EPSG:4326"],
        "not lengths in WGS 84 / UTM": ["--crs", "EPSG:32617"],
    }
    for cause, flags in cases.items():
        status, _, warned = run_splat(capfd, "align", run, *flags)
        assert (status, cause in warned) == (2, True), warned
    assert contents(run) == before


def test_a_plan_is_the_same_in_any_tiles_and_follows_the_crop(tmp_path, capfd):
    normal = np.array([0.3, 0.1, 1.0]) / np.linalg.norm([0.3, 0.1, 1.0])
    write_splat_file(path := tmp_path / "a.ply", sheet(normal), pytest.fail)
    crop = {"up": (0, 0, 1), "ahead": (0, 1, 0), "shape": "cylinder", "centre": (1, 0, 0), "size": (4, 4, 9)}
    EditsFile.of(path).write(Edits(alignment=FLAT, metres_per_unit=2, crop=crop))
    maps = []
    for side in (1024, 96):
        with patch("splatapp.export.maps.raster.TILE", side):
            assert "local plan" in succeed(capfd, "map", path, tmp_path / "map", "--resolution", 0.03)
        with rasterio.open(tmp_path / "map" / "dsm.tif") as dsm, rasterio.open(tmp_path / "map" / "ortho.tif") as ortho:
            maps.append((dsm.read(1, masked=True), ortho.read().astype(int)))
            rows, columns = np.nonzero(dsm.read_masks(1))
            x, y = np.array(dsm.xy(rows, columns))
    assert np.abs(maps[0][1] - maps[1][1]).max() <= 1
    np.testing.assert_allclose(maps[1][0].compressed(), -0.3 * x - 0.1 * y, atol=0.002)
    assert np.hypot(x - 2, y).max() < 4.7 and len(x) * 0.03**2 > np.pi * 16


@pytest.mark.parametrize(
    ("edits", "flags", "cause"),
    [
        ({}, [], "needs a scale"),
        ({"metres_per_unit": 1}, ["--crs", UTM], "no place on Earth"),
        ({"metres_per_unit": 1}, ["--resolution", 1e-5], "the limit"),
        (
            {"metres_per_unit": 1, "place": FLAT | {"longitude": 9, "latitude": 48}},
            ["--crs", "EPSG:4326"],
            "projection",
        ),
        ({"metres_per_unit": 1, "place": FLAT | {"longitude": 9, "latitude": 48}}, ["--crs", UTM], "not made for"),
    ],
)
def test_a_map_that_cannot_be_made_is_refused(tmp_path, capfd, edits, flags, cause):
    write_splat_file(path := tmp_path / "a.ply", replace(sheet(UP), up=tuple(UP)), pytest.fail)
    EditsFile.of(path).write(Edits(**edits))
    status, _, warned = run_splat(capfd, "map", path, tmp_path / "map", *flags)
    assert status == 2 and cause in warned and not list(tmp_path.glob("map/*"))


def test_a_georeferenced_model_is_known_to_be_in_metres_and_maps_onto_its_own_coordinates(tmp_path, capfd):
    origin = tuple(projected([(0, 0, 0)])[0].round())
    model = replace(concatenated([sheet(UP), moved(ball(), (2, -1, 1))]), origin=origin, up=tuple(UP))
    write_splat_file(path := tmp_path / "a.ply", model, pytest.fail)
    assert "is in metres" in succeed(capfd, "map", path, tmp_path / "map", "--resolution", 0.05)
    succeed(capfd, "align", path, "--crs", UTM)
    succeed(capfd, "map", path, tmp_path / "map", "--resolution", 0.05)
    with rasterio.open(tmp_path / "map" / "dsm.tif") as dsm:
        rows, columns = np.nonzero(dsm.read(1) > origin[2] + 1.9)
        np.testing.assert_allclose(np.mean(dsm.xy(rows, columns), axis=1) - origin[:2], (2, -1), atol=0.02)
    assert known_units(RUN, replace(model, origin=(0, 0, 0))) is None


@pytest.mark.parametrize(("more", "known"), [({}, True), ({"applied_transform": np.eye(4)[:3].tolist()}, False)])
def test_a_phones_poses_are_known_to_be_in_metres(tmp_path, capfd, more, known):
    shutil.copytree(ROOT / "data" / "sample" / "images", tmp_path / "phone" / "images")
    lens, frames = {"fl_x": 485, "fl_y": 485, "cx": 227.5, "cy": 165.25, "w": 448, "h": 336}, []
    for view in VIEWS:
        matrix = np.vstack([np.column_stack([view.rotation.T * (1, -1, -1), view.eye]), (0, 0, 0, 1)])
        frames.append({"file_path": f"images/{view.name}", "transform_matrix": matrix.tolist(), **lens})
    (tmp_path / "phone" / "transforms.json").write_text(
        json.dumps({"orientation_override": "none", "frames": frames} | more)
    )
    train(tmp_path / "run", capture=tmp_path / "phone", steps=4)
    assert run_splat(capfd, "align", tmp_path / "run")[0] == (0 if known else 2)
    assert EditsFile.of(tmp_path / "run").read().metres_per_unit == (1 if known else None)


def test_the_viewer_measures_on_the_surface_and_a_true_length_gives_metres(tmp_path):
    write_splat_file(path := tmp_path / "a.ply", replace(sheet(UP, with_ball=True), up=tuple(UP)), pytest.fail)

    def measured(kind, points):
        press(page, kind)
        for point in points:
            page.mouse.click(*pixel_of(page, point))
        page.locator("#measured dd").first.wait_for()
        return page.locator("#measured dd").first.inner_text().split()

    with browser_page(1176, 600) as page, viewing(path, warnings=[]) as viewer:
        page.goto(viewer.url)
        open_tab(page, "Measure")
        value, unit = measured("Distance", [(-1.5, -1, 0), (1.5, -1, 0)])
        assert (float(value), unit) == (pytest.approx(3, rel=0.01), "units")
        type_in(page, "True length in metres", "6")
        value, unit = measured("Area", [(-1.5, -1.5, 0), (1.5, -1.5, 0), (1.5, 0.5, 0)])
        assert (float(value), unit) == (pytest.approx(12, rel=0.02), "m²")
        value, unit = measured("Height", [(1.5, -1, 0), (0, -0.48, 1.44)])
        assert (float(value), unit) == (pytest.approx(2.88, rel=0.02), "m") and page.errors == []
        page.goto("about:blank")


@pytest.mark.parametrize("job", ["object", "building", "survey"])
def test_the_walkthroughs_run(surveyed, tmp_path, monkeypatch, capfd, job):
    shutil.copytree(surveyed.with_name("photos"), tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(rf"^ +splat (.*runs/{job}.*)$", (ROOT / "docs" / "jobs.md").read_text(), re.MULTILINE)
    smaller = {"train": "--steps 100 --downscale 6 --max-gaussians 3000 --threads 1", "render": "--seconds 0.2"}
    for command in commands:
        succeed(capfd, *shlex.split(f"{command} {smaller.get(command.split()[0], '')}"))
    assert len(commands) > 2 and EditsFile.of(tmp_path / "runs" / job).read().metres_per_unit


@pytest.mark.parametrize(("crs", "unit"), [("EPSG:32617+6360", 0.3048), ("EPSG:3734+5703", 1), ("EPSG:3857", 1)])
def test_heights_are_in_the_systems_own_unit_and_areas_are_on_the_ground(tmp_path, capfd, crs, unit):
    write_splat_file(path := tmp_path / "a.ply", sheet(UP), pytest.fail)
    EditsFile.of(path).write(Edits(metres_per_unit=10, place=FLAT | {"longitude": -83, "latitude": 41, "height": 200}))
    said = succeed(capfd, "map", path, tmp_path / "map", "--crs", crs, "--resolution", 1)
    assert 80**2 < float(re.search(r"Covers +([\d,]+)", said)[1].replace(",", "")) < 86**2
    with rasterio.open(tmp_path / "map" / "dsm.tif") as dsm:
        assert np.ma.median(dsm.read(1, masked=True)) == pytest.approx(200 / unit, abs=0.01)
