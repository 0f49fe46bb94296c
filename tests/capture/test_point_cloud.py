import laspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splatapp.capture import point_cloud
from splatapp.capture.point_cloud import read_cloud
from splatapp.core.errors import InputError
from tests.capture.dialects import write_ply_cloud

POINTS = (np.random.default_rng(0).uniform(0, 9, (40, 3)) + np.array([4.2e5, 5.3e6, 300])).round(3)
COLORS = np.random.default_rng(1).integers(0, 256, (40, 3))


def write_las(path):
    header = laspy.LasHeader(point_format=2)
    header.offsets, header.scales = POINTS[0].round(), np.full(3, 0.001)
    las = laspy.LasData(header)
    las.x, las.y, las.z = POINTS.T
    las.red, las.green, las.blue = 257 * COLORS.T
    las.write(path)


def write_rows(path, header, *columns):
    np.savetxt(path, np.column_stack([POINTS, *columns]), "%.12g", header=header, comments="")


PCD = "FIELDS x y z rgb\nSIZE 8 8 8 4\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 40\nHEIGHT 1\nPOINTS 40\nDATA ascii"
WRITERS = {
    "binary.ply": lambda path: write_ply_cloud(path, POINTS, COLORS),
    "big-endian.ply": lambda path: write_ply_cloud(path, POINTS, COLORS * 257, "u2", byte_order=">"),
    "text.ply": lambda path: write_ply_cloud(path, POINTS, COLORS / 255, "f4", text=True),
    "scan.las": write_las,
    "scan.laz": write_las,
    "scan.xyzrgb": lambda path: write_rows(path, "", COLORS / 255),
    "scan.pts": lambda path: write_rows(path, "40", np.zeros(40), COLORS),
    "scan.pcd": lambda path: write_rows(path, PCD, COLORS @ [1 << 16, 1 << 8, 1]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_keeps_millimetres_in_the_millions(tmp_path, name):
    WRITERS[name](tmp_path / name)
    cloud = read_cloud(tmp_path / name, pytest.fail)
    np.testing.assert_allclose(cloud.points, POINTS, atol=1e-6, rtol=0)
    np.testing.assert_array_equal(cloud.colors, COLORS)


@pytest.mark.parametrize("name", ["text.ply", "scan.xyzrgb", "scan.pts", "scan.pcd"])
def test_text_reads_the_same_with_a_bom_crlf_and_blank_lines(tmp_path, name):
    path = tmp_path / f"été {name}"
    WRITERS[name](path)
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    np.testing.assert_allclose(read_cloud(path, pytest.fail).points, POINTS, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("commas.xyz", "//X,Y,Z\n1.5,2,3\n4, 5, -6\n"),
        ("semicolons.xyz", "X;Y;Z\n1,5;2;3\n4;5;-6\n"),
        ("counted.xyz", "2\n1.5 2 3\n4 5 -6\n"),
        ("two scans.pts", "1\r1.5 2 3 0 9 9 9\r1\r4 5 -6 0 9 9 9\r"),
    ],
)
def test_rows_are_read_as_scanners_and_spreadsheets_write_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_cloud(tmp_path / name, pytest.fail).points.tolist() == [[1.5, 2, 3], [4, 5, -6]]


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "scan.xyzrgb"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_file_cut_short_is_named(tmp_path, name, share):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_cloud(path, pytest.fail)


@pytest.mark.parametrize("name", ["binary.ply", "scan.pts", "scan.pcd"])
def test_an_absurd_count_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes().replace(b"40\n", b"2000000000\n", 2))
    with pytest.raises(InputError, match="promises 2,000,000,000"):
        read_cloud(path, pytest.fail)


def test_a_huge_cloud_is_read_in_part_and_points_without_a_position_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(point_cloud, "MOST_POINTS", 10)
    points, warnings = np.where(np.arange(40)[:, None] == 0, np.nan, POINTS), []
    cloud = read_cloud(write_ply_cloud(tmp_path / "scan.ply", points), warnings.append)
    assert np.array_equal(cloud.points, POINTS[4::4]) and cloud.colors is None and "1 points" in warnings[0]


@pytest.mark.parametrize("name", ["binary.ply", "text.ply", "scan.pts"])
def test_a_mutated_file_reads_or_is_an_input_error(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    original = path.read_bytes()

    @settings(max_examples=100)
    @given(st.integers(0, 300), st.integers(0, 8), st.binary(max_size=4))
    def check(start, length, patch):
        path.write_bytes(original[:start] + patch + original[start + length :])
        try:
            assert np.isfinite(read_cloud(path, lambda _: None).points).all()
        except InputError as error:
            assert name in str(error)

    check()
