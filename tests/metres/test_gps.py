"""Aligning by GPS, on cameras alone."""

from dataclasses import replace

import numpy as np
import pytest

from splatapp.capture.marks import PhotoNames
from splatapp.core.errors import InputError
from splatapp.core.model import Viewpoint
from splatapp.export.aligning.geodesy import utm_of
from splatapp.export.aligning.geotags import read_geotags
from splatapp.export.aligning.gps import by_gps
from splatapp.export.aligning.level import degrees_between
from tests.export.models import looking_at, sheet
from tests.metres.truth import SCALE, TURN, UTM, geodetic, projected, write_rows

UP = np.array([0.0, 0.0, 1.0])


def survey(places, forward=(0, 0.08, -1)):
    """A flight whose cameras all lean the same way, so that they are a poor guide to level."""
    views = [
        Viewpoint(name=f"{i}.jpg", camera=looking_at(x, x + forward), held_out=False) for i, x in enumerate(places)
    ]
    return replace(sheet(UP, 16, 30), views=tuple(views), up=tuple(-np.array(forward) / np.linalg.norm(forward)))


def lanes(seed=0, bumps=0.02):
    places = [(x * (-1) ** row, y, 5) for row, y in enumerate(np.linspace(-6, 6, 7)) for x in np.linspace(-6, 6, 10)]
    return np.array(places) + np.random.default_rng(seed).normal(size=(70, 3)) * bumps


def aligned(places, errors, model=None, change=lambda rows: rows):
    rows = change(geodetic(places, errors))
    return by_gps(model or survey(places), {f"{i}.jpg": row for i, row in enumerate(rows)}, "photos")


@pytest.mark.parametrize("seed", range(4))
def test_noise_and_outliers_leave_scale_level_and_north(seed):
    rng, places = np.random.default_rng(seed), lanes(seed, bumps=0.3)
    errors = rng.normal(size=(70, 3))
    errors[rng.choice(70, 14, replace=False)] += rng.normal(size=(14, 3)) * 60
    result = aligned(places, errors)
    assert result.metres_per_unit == pytest.approx(SCALE, rel=0.01) and not result.warnings
    assert degrees_between(np.array(result.place.up), UP) < 0.5
    assert degrees_between(np.array(result.place.ahead), TURN[1]) < 0.7
    np.testing.assert_allclose(
        (result.place.longitude, result.place.latitude), geodetic([result.place.zero])[0, :2], atol=1e-5
    )


@pytest.mark.parametrize("wander", [0, 1])
def test_a_drifting_height_does_not_tilt_the_scene(wander):
    rng, errors = np.random.default_rng(0), np.zeros((70, 3))
    errors[:, 2] = np.linspace(0, 100, 70) + wander * rng.normal(size=70).cumsum() * 5
    result = aligned(lanes(), errors + rng.normal(size=(70, 3)))
    assert degrees_between(np.array(result.place.up), UP) < 0.3
    assert any("height" in text for text in result.warnings)


def test_a_straight_walk_takes_its_level_from_the_cameras():
    places = np.column_stack([np.zeros(40), np.linspace(-6, 6, 40), np.full(40, 0.2)])
    model = replace(survey(places, (0, 1, 0)), up=tuple(UP))
    result = aligned(places, np.random.default_rng(0).normal(size=(40, 3)), model)
    assert result.metres_per_unit == pytest.approx(SCALE, rel=0.02) and result.place.up == pytest.approx(UP)
    assert "nearly in a line" in result.warnings[0]


@pytest.mark.parametrize("stand_in", [np.nan, 0])
def test_without_heights_it_says_so(stand_in):
    result = aligned(lanes(), 0, change=lambda rows: rows * (1, 1, stand_in))
    assert result.place.height is None and "no heights" in result.warnings[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:, [1, 0, 2]], "latitude and longitude seem swapped"),
        (lambda rows: rows * (-1, 1, 1), "mirror|swapped"),
        (lambda rows: rows[:4], "4 of the 70"),
        (lambda rows: np.tile(rows[0], (70, 1)), "cannot size"),
        (lambda rows: np.random.default_rng(0).permutation(rows), "cannot size"),
    ],
)
def test_gps_that_means_nothing_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        aligned(lanes(), 0.0, change=change)


def test_each_form_of_geotag_file_gives_the_same_places(tmp_path):
    names, points = PhotoNames(["a b.jpg", "sub/c.jpg"]), [(0, 0, 1), (1, 2, 3)]
    places, given = geodetic(points), ["A B.JPG", "C:\\flight\\c.jpg"]
    forms = [
        ("EPSG:4326", places, " "),
        ("WGS84 UTM 19S", projected(points), "\t"),
        (UTM, np.column_stack([projected(points), np.zeros((2, 3))]), "  "),
        ("\ufeffSourceFile,GPSLatitude,GPSLongitude,GPSAltitude", places[:, [1, 0, 2]], ","),
        ("# exported\n#Label,X/Longitude,Y/Latitude,Z/Altitude", places, ","),
        (
            "sep=;\nname;height;Latitude [deg];Longitude [deg];Altitude (ft)",
            places[:, [0, 1, 0, 2]] / (1, 1, 1, 0.3048),
            ";",
        ),
        ("Label;Altitude (m);Lon;Lat", places[:, [2, 0, 1]], ";"),
    ]
    for header, rows, delimiter in forms:
        path = write_rows(
            tmp_path / "geo.txt", header, [[x, *row] for x, row in zip(given, rows.tolist(), strict=True)], delimiter
        )
        found = read_geotags(path, names)
        np.testing.assert_allclose([found[name] for name in names.names], places, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("EPSG:99999999\na.jpg 1 2 3", "line 1: .* not a known coordinate system"),
        ("a.jpg 1 2 3\nb.jpg 1 2 3", "needs a header"),
        (f"{UTM}\na.jpg -70.6 -33.4 3", "look like degrees"),
        ("name,lat,lon\na.jpg,33 deg 2,4 deg 5", "-n"),
        ("EPSG:4326\na.jpg 35.2 139.1 3", "line 2: .*swapped"),
        (f"{UTM}\na.jpg 6300000 350000 3", "swapped"),
        ("EPSG:4326\na.jpg 35,2 13,1 3", "with a point"),
        ("name,lat,lon\na.jpg,35,2,13,1", "5 columns"),
        ("name,lat,x\na.jpg,35,2", "no column is called longitude"),
        ("EPSG:4326\nb.jpg 1 2 3", "no posed photo"),
        ("EPSG:4326\na.jpg 1 2 3\na.jpg 2 2 3", "listed twice"),
    ],
)
def test_a_bad_geotag_file_names_its_fault(tmp_path, text, cause):
    (path := tmp_path / "geo.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_geotags(path, PhotoNames(["a.jpg"]))


def test_the_utm_zone_is_that_of_the_place():
    places = [(-83.3, 41.0), (-70.6, -33.4), (179.9, 1), (180, 1), (0, 88)]
    assert [utm_of(*place).to_epsg() for place in places] == [32617, 32719, 32660, 32601, 5041]


def test_exiftools_signs_are_followed_and_rows_without_a_fix_are_skipped(tmp_path):
    header = "SourceFile,GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef,GPSAltitude,GPSAltitudeRef"
    (path := tmp_path / "a.csv").write_text(f"{header}\na.jpg,33.4,S,70.6,West,5,1\nb.jpg,,,,,,\nc.jpg,0,N,0,E,0,0")
    found = read_geotags(path, PhotoNames(["a.jpg", "b.jpg", "c.jpg"]))
    assert {name: place.tolist() for name, place in found.items()} == {"a.jpg": [-70.6, -33.4, -5]}


def test_a_fix_on_another_continent_does_not_let_other_outliers_in():
    errors = np.random.default_rng(0).normal(size=(70, 3)) * 0.3
    errors[:7, 1] -= 25
    result = aligned(lanes(), errors, change=lambda rows: np.vstack([rows[:-1], (10, 10, 0)]))
    assert result.metres_per_unit == pytest.approx(SCALE, rel=0.003)
