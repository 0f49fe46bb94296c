"""Point clouds that are tables of text, as scanners, scripts and spreadsheets write them."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splatapp.capture import point_cloud
from splatapp.capture.point_cloud import read_cloud
from splatapp.capture.text_cloud import table
from splatapp.core.errors import InputError
from splatapp.train.init.given import read_init

POINTS = np.random.default_rng(0).uniform(-9, 9, (60, 3)).round(4)
COLORS = np.random.default_rng(1).integers(0, 256, (60, 3))


def rows(pattern):
    """A line for each point, from a pattern of x, y, z, r, g, b, the colours' fractions R, G, B, and the index i."""
    lines = []
    for i, (point, color) in enumerate(zip(POINTS.tolist(), COLORS.tolist(), strict=True)):
        values = [*point, *color, *(level / 255 for level in color)]
        lines.append(pattern.format(i=i, **dict(zip("xyzrgbRGB", values, strict=True))) + "\n")
    return "".join(lines)


def written(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


COLORED = {
    "float colours.pts": "60\n" + rows("{x} {y} {z} -1200 {r}.0 {g}.0 {b}.0"),
    "one odd row.pts": "60\n" + rows("{x} {y} {z} -1200 {r} {g} {b}").replace("-1200", "-1200.5", 1),
    "normals.pts": "60\n" + rows("{x} {y} {z} -1200 {r} {g} {b} 0 0 1"),
    "excel.pts": "60,,,,,,\n" + rows("{x},{y},{z},-1200,{r},{g},{b}"),
    "no intensity.pts": "60\n" + rows("{x} {y} {z} {r} {g} {b}"),
    "cloudcompare.xyz": "//X Y Z R G B\n" + rows("{x} {y} {z} {r} {g} {b}"),
    "counted.asc": "//X,Y,Z,Rf,Gf,Bf\n60\n" + rows("{x},{y},{z},{R},{G},{B}"),
    "no heading.txt": rows("{x} {y} {z} {r} {g} {b}"),
    "normals first.txt": rows("{x} {y} {z} 0 0.6 0.8 {r} {g} {b}"),
    "any order.csv": "blue,Z,note,green,X,red,Y\n" + rows('{b},{z},"wall, east",{g},{x},{r},{y}'),
    "survey.csv": "Site 4\n\nPoint;Northing (m);Easting (m);Elevation (m);R;G;B\n"
    + rows("P{i};{y};{x};{z};{r};{g};{b}").replace(".", ","),
    "windows-1252.csv": ("x,y,z,r,g,b,étiquette\r\n" + rows("{x},{y},{z},{r},{g},{b},café\r")).encode("cp1252"),
}
PLAIN = {
    "index column.xyz": ",x,y,z\n" + rows("{i},{x},{y},{z}"),
    "row names.txt": '"x" "y" "z"\n' + rows('"{i}" {x} {y} {z}'),
    "quoted.xyz": '"x","y","z"\n' + rows('"{x}","{y}","{z}"'),
    "quoted commas.csv": rows('"{x}","{y}","{z}"').replace(".", ","),
    "tab and comma.xyz": rows("{x}\t{y}\t{z}").replace(".", ","),
    "space and comma.xyz": rows("{x} {y} {z}").replace(".", ","),
    "units.tsv": "\ufeffx\ty\tz\nm\tm\tm\n" + rows("{x}\t{y}\t{z}") + "\t\t\n# the end\n",
    "normals.xyzn": rows("{x} {y} {z} 0 0 1"),
    "intensity.xyz": rows("{x:12.4f}{y:12.4f}{z:12.4f} {R}"),
}


@pytest.mark.parametrize("block", [table._BLOCK, 1000])
@pytest.mark.parametrize("name", COLORED | PLAIN)
def test_a_table_gives_its_points_and_colours(tmp_path, monkeypatch, name, block):
    monkeypatch.setattr(table, "_BLOCK", block)
    cloud = read_init(written(tmp_path, name, (COLORED | PLAIN)[name]), pytest.fail)
    np.testing.assert_array_equal(cloud.points, POINTS)
    np.testing.assert_array_equal(cloud.colors, COLORS if name in COLORED else None)


def test_colmaps_points_are_read_whatever_the_length_of_their_tracks(tmp_path):
    text = "# 3D point list\n" + rows("{i} {x} {y} {z} {r} {g} {b} 0.5 1 2").replace("\n", " 3 4\n", 7)
    cloud = read_cloud(written(tmp_path, "points3D.txt", text), pytest.fail)
    assert np.array_equal(cloud.points, POINTS) and np.array_equal(cloud.colors, COLORS)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (rows("{i} {x} {y} {z}"), "column 1 seems to number the rows"),
        ("a,b,c\n" + rows("{x},{y},{z}"), "columns 1, 2, 3 are taken"),
        (rows("{x} {y} {z} {i} {r} {g} {b}"), "unclear which columns are colours"),
        (rows("{x} {y} {z}") + "nan 1 2\n", "1 points have no finite position"),
    ],
    ids=["ids", "unknown names", "colours", "nan"],
)
def test_a_guess_or_a_loss_is_told(tmp_path, text, warning):
    warnings = []
    cloud = read_cloud(written(tmp_path, "scan.txt", text), warnings.append)
    assert np.array_equal(cloud.points, POINTS) and cloud.colors is None
    assert len(warnings) == 1 and warning in warnings[0]


def test_one_wild_colour_does_not_darken_the_others(tmp_path):
    path = written(tmp_path, "scan.csv", "x,y,z,r,g,b\n" + rows("{x},{y},{z},{r},{g},{b}") + "0,0,0,2550,0,0\n")
    cloud = read_cloud(path, (warnings := []).append)
    assert cloud.colors.tolist() == [*COLORS.tolist(), [255, 0, 0]] and "1 points have a colour beyond" in warnings[0]


@pytest.mark.parametrize("place", [0, 30, 60])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("#DIV/0!,2.5,3.5,7", "x is '#DIV/0!'"),
        ("#N/A,#N/A,#N/A,7", "x is '#N/A'"),
        ("n/a,2.5,3.5,7", "x is 'n/a'"),
        ("1.5,,3.5,7", "y is missing"),
        ("1.5,2.5,3.5 m,7", "z is '3.5 m'"),
        ("1.5,2.5", "in 4 columns"),
        ("1,5,2,5,3,5,7", "in 4 columns"),
        ('"1,000",2.5,3.5,7', "may set off decimals or thousands"),
        ("1.5,2.5,3.5,\0\0\0", "damaged"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, monkeypatch, place, row, cause):
    monkeypatch.setattr(table, "_BLOCK", 1000)
    lines = rows("{x},{y},{z},{i}").splitlines()
    lines.insert(place, row)
    with pytest.raises(InputError, match=rf"scan\.csv, line {place + 3}: .*{cause}"):
        read_cloud(written(tmp_path, "scan.csv", "\n".join(["", "x,y,z,id", *lines])), pytest.fail)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,x,y,z\n" + rows("{i},{x},{y},{z}") + "Total,9,9,9\n", "line 62: this sums up the rows"),
        (",x,y\n" + rows("{i},{x},{y}"), "line 1: .* does not show which columns are x, y and z"),
        ("x,y,z,x\n" + rows("{x},{y},{z},{x}"), "line 1: .* names x twice"),
        ("lat,lon,alt\n" + rows("{x},{y},{z}"), "line 1: .* gives degrees"),
        ("x,y,z\n" + rows("{x},{y},{z}").replace(".", ","), "line 1: .* commas may be decimal marks"),
        ("x\ty\tz\n1,234\t5,678\t9,012\n", "line 2: .* decimals or thousands"),
        (rows("{x}\t{y}\t{z}").encode("utf-16"), "line 1: not UTF-8 text"),
        ("x,y,z\n", "no rows of numbers"),
        ("1 " * 40_000, "a line of over 65,536 characters"),
    ],
    ids=["totals", "no z", "twice", "degrees", "commas", "thousands", "utf-16", "no rows", "one line"],
)
def test_a_table_that_cannot_be_read_with_certainty_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_cloud(written(tmp_path, "scan.csv", text), pytest.fail)


def test_a_file_over_the_limit_is_refused_unread(tmp_path, monkeypatch):
    path = written(tmp_path, "scan.xyz", rows("{x} {y} {z}"))
    os.truncate(path, 4_100_000_000)
    monkeypatch.setattr(Path, "open", lambda *_, **__: pytest.fail("the file was opened"))
    with pytest.raises(InputError, match=r"at 4\.1 GB, it is over the limit of 4 GB"):
        read_cloud(path, pytest.fail)
    path.unlink()


def test_a_long_table_is_subsampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", 300)
    monkeypatch.setattr(point_cloud, "MOST_POINTS", 10)
    cloud = read_cloud(written(tmp_path, "scan.xyz", rows("{x} {y} {z}")), pytest.fail)
    np.testing.assert_array_equal(cloud.points, POINTS[::8])


@pytest.mark.parametrize("name", ["any order.csv", "survey.csv", "cloudcompare.xyz", "excel.pts"])
def test_a_mistyped_table_reads_or_is_an_input_error(tmp_path, name):
    original = COLORED[name][:250]

    @settings(max_examples=60)
    @given(st.integers(0, 150), st.integers(0, 30), st.text('xyz01.,;-e"#/ \t\n', max_size=5))
    def check(start, length, patch):
        path = written(tmp_path, name, original[:start] + patch + original[start + length :])
        try:
            assert np.isfinite(read_cloud(path, lambda _: None).points).all()
        except InputError as error:
            assert name in str(error)

    check()
