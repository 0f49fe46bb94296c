import math
import struct
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splatapp.capture.capture import open_capture
from splatapp.capture.colmap.model_files import read_model
from splatapp.core.errors import InputError
from tests.capture.builders import (
    CAMERAS,
    EVERY_MODEL,
    IMAGES,
    POINTS,
    CameraSpec,
    changed,
    random_images,
    write_capture,
    write_model,
)

STEMS = ("cameras", "images", "points3D")


def assert_matches_colmap(model, reconstruction):
    images = sorted(reconstruction.images.values(), key=lambda image: image.name)
    assert [shot.name for shot in model.images] == [image.name for image in images]
    for shot, image in zip(model.images, images, strict=True):
        lens, camera = shot.lens, image.camera
        np.testing.assert_allclose(shot.viewmat[:3], image.cam_from_world().matrix(), rtol=0, atol=1e-6)
        assert (lens.model.name, lens.width, lens.height) == (camera.model.name, camera.width, camera.height)
        focals = (lens.fx, lens.fy)[: lens.model.focal_count]
        assert [*focals, lens.cx, lens.cy, *lens.coefficients] == list(camera.params)
    points = [reconstruction.points3D[point_id] for point_id in sorted(reconstruction.point3D_ids())]
    np.testing.assert_array_equal(model.points, [point.xyz for point in points])
    np.testing.assert_array_equal(model.colors, [point.color for point in points])


def test_reads_every_camera_model_as_colmap_does(pycolmap, tmp_path, binary):
    images = random_images([f"{spec.model}.png" for spec in EVERY_MODEL], [spec.id for spec in EVERY_MODEL])
    write_model(tmp_path, EVERY_MODEL, images, binary=binary)
    assert_matches_colmap(read_model(tmp_path), pycolmap.Reconstruction(tmp_path))


def test_reads_a_rig_that_colmap_wrote(pycolmap, tmp_path, binary):
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_cameras_per_rig=2, num_frames_per_rig=2)
    reconstruction = pycolmap.synthesize_dataset(options)
    (reconstruction.write_binary if binary else reconstruction.write_text)(tmp_path)
    model = read_model(tmp_path)
    assert_matches_colmap(model, reconstruction)
    assert not model.warnings


@pytest.mark.parametrize("name", ["bonsai-400", "caliterra", "fox", "lund", "plush-dog"])
def test_reads_real_models_as_colmap_does(pycolmap, shared, name):
    folder = shared / "captures" / name / "sparse" / "0"
    assert_matches_colmap(read_model(folder), pycolmap.Reconstruction(folder))


def test_names_keep_spaces_accents_and_folders(tmp_path, binary):
    names = ["1 2 3", "2024 01 05.png", "a  #2.png", "café.png", unicodedata.normalize("NFD", "é.png")]
    write_model(tmp_path, images=random_images([*names, "left\\0.png"]), binary=binary)
    assert [shot.name for shot in read_model(tmp_path).images] == [*names, "left/0.png"]


def test_quaternions_are_normalised(tmp_path):
    write_model(tmp_path, images=changed(IMAGES, 0, quaternion=(0, 0, 0, 3)))
    np.testing.assert_allclose(read_model(tmp_path).images[0].viewmat[:3, :3], np.diag([-1, -1, 1]))


def test_zero_points(tmp_path, binary):
    model = read_model(write_model(tmp_path, points=[], binary=binary))
    assert (model.points.shape, model.points.dtype) == ((0, 3), np.float64)
    assert (model.colors.shape, model.colors.dtype) == ((0, 3), np.uint8)


def test_an_empty_text_file_of_points_is_how_known_poses_are_given(tmp_path):
    (write_model(tmp_path, binary=False) / "points3D.txt").write_bytes(b"")
    model = read_model(tmp_path)
    (warning,) = model.warnings
    assert len(model.points) == 0 and "points3D.txt: the file is empty" in warning


KEYPOINTS = " ".join(f"1.5 2.5 {point.id}" for point in POINTS).encode() + b"\n"
RESAVED = {
    "bom": lambda data: b"\xef\xbb\xbf" + data.partition(b"\n")[2],
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "tabs": lambda data: data.replace(b" ", b"\t"),
    "padding": lambda data: data.replace(b"\n", b"  \n\n  "),
    "comments": lambda data: data.replace(b"\n", b"\n# r\xe9sum\xe9 in Latin-1\n"),
    "no final newline": lambda data: data.rstrip(),
    "blank keypoints": lambda data: data.replace(KEYPOINTS, b"\n").rstrip(),
    "absent keypoints": lambda data: data.replace(KEYPOINTS, b""),
    "some keypoints": lambda data: data.replace(KEYPOINTS, b"", 2),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_text_reads_the_same_however_it_was_saved(tmp_path, resave):
    expected = open_capture(write_capture(tmp_path, binary=False)).fingerprint
    for path in (tmp_path / "sparse" / "0").iterdir():
        path.write_bytes(resave(path.read_bytes()))
    assert open_capture(tmp_path).fingerprint == expected


WRONG = [
    ("cameras", changed(CAMERAS, 0, params=(50, math.nan, 1, 1)), "NaN"),
    ("cameras", changed(CAMERAS, 0, params=(50, 0, 1, 1)), "focal length must be positive"),
    ("cameras", changed(CAMERAS, 0, params=(-50, 50, 1, 1)), "focal length must be positive"),
    ("cameras", changed(CAMERAS, 0, params=(50, 50, 1)), "takes 4 parameters|cut short"),
    ("cameras", changed(CAMERAS, 0, width=0), "size, 0x32"),
    ("cameras", changed(CAMERAS, 0, model="BROWN"), "unknown camera model"),
    ("cameras", CAMERAS * 2, "camera id 1 is used twice"),
    ("cameras", [], "no cameras"),
    ("images", [], "no images"),
    ("images", changed(IMAGES, 1, translation=(0, math.inf, 0)), "pose of 'b.png'"),
    ("images", changed(IMAGES, 1, quaternion=(math.nan, 0, 0, 1)), "NaN"),
    ("images", changed(IMAGES, 1, quaternion=(0, 0, 0, 0)), "zero quaternion"),
    ("images", changed(IMAGES, 1, camera_id=7), "uses camera 7"),
    ("images", changed(IMAGES, 1, id=IMAGES[0].id), "image id 12 is used twice"),
    ("images", changed(IMAGES, 1, name="./a.png"), "'a.png' is used twice"),
    ("images", changed(IMAGES, 1, name=""), "no name|NAME"),
    *[
        ("images", changed(IMAGES, 1, name=name), "outside the images folder")
        for name in ("../b.png", "x/../../b.png", "..\\b.png", "/b.png", "C:\\b.png", "\\\\nas\\x\\b.png")
    ],
    ("points", changed(POINTS, 2, xyz=(0, math.nan, 0)), "point 6 has a NaN"),
    ("points", changed(POINTS, 2, id=POINTS[0].id), "point id 10 is used twice"),
]


@pytest.mark.parametrize(("file", "records", "cause"), WRONG)
def test_wrong_values_name_the_file_and_the_cause(tmp_path, binary, file, records, cause):
    write_model(tmp_path, **{file: records}, binary=binary)
    with pytest.raises(InputError, match=rf"{file}(3D)?\.(bin|txt).*({cause})"):
        read_model(tmp_path)


@pytest.mark.parametrize("stem", STEMS)
def test_every_truncation_and_extension_of_a_binary_file_is_refused(tmp_path, stem):
    path = write_model(tmp_path, images=IMAGES[:2], points=POINTS[:2]) / f"{stem}.bin"
    data = path.read_bytes()
    cases = [(b"", "empty"), (data + b"\0", "unexpected bytes"), (b"\xff" * 8 + data[8:], "do not fit")]
    for damaged, cause in cases + [(data[:size], "cut short") for size in range(1, len(data))]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=rf"{stem}\.bin.*{cause}"):
            read_model(tmp_path)


@pytest.mark.parametrize(("stem", "offset"), [("images", 8 + 64 + len("a.png\0")), ("points3D", 8 + 43)])
def test_a_huge_inner_count_is_refused(tmp_path, stem, offset):
    path = write_model(tmp_path) / f"{stem}.bin"
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, offset, 2**64 - 1)
    path.write_bytes(data)
    with pytest.raises(InputError, match=rf"{stem}\.bin.*damaged"):
        read_model(tmp_path)


@pytest.mark.parametrize(
    ("stem", "edit", "message"),
    [
        ("cameras", lambda data: b"", "cameras.txt: .*no cameras"),
        ("cameras", lambda data: data.replace(b"50.0", b"50,0"), "cameras.txt, line 2: expected CAMERA_ID"),
        ("cameras", lambda data: data.decode().encode("utf-16"), "cameras.txt, line 1: not UTF-8"),
        ("images", lambda data: data.replace(b"b.png", b"\xe9.png"), "images.txt, line 4: .*not UTF-8"),
        ("images", lambda data: data[: data.index(b"b.png") + 3], "images.txt: the file is cut short"),
        ("images", lambda data: data + b"garbage\n", "images.txt, line 10: expected IMAGE_ID"),
        ("points3D", lambda data: data + b"1 0 0 0 0 256 0 0\n", "points3D.txt, line 7: .*0 to 255"),
        ("points3D", lambda data: data + b"1 0 0 0 0 25", "points3D.txt, line 7: expected POINT3D_ID"),
    ],
)
def test_text_errors_say_where(tmp_path, stem, edit, message):
    path = write_model(tmp_path, binary=False) / f"{stem}.txt"
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_model(tmp_path)


def test_whole_lines_missing_from_text_are_a_warning(tmp_path):
    path = write_model(tmp_path, binary=False) / "images.txt"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-2]))
    (warning,) = read_model(tmp_path).warnings
    assert "images.txt: its header counts 4 records, but it holds 3" in warning


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stem", STEMS)
def test_a_mutated_model_is_valid_or_an_input_error(tmp_path, binary, stem):
    cameras = [CameraSpec(1, "OPENCV", 48, 32, (50, 52, 23, 17, -0.1, 0.02, 0.001, 0.002))]
    write_capture(tmp_path, cameras, IMAGES[:3], POINTS[:2], binary=binary)
    (path,) = (tmp_path / "sparse" / "0").glob(f"{stem}.*")
    original = path.read_bytes()
    tokens = st.sampled_from([b"nan", b"e300", b"-", b" ", b"\n", b"9" * 30, b"\xff" * 8, b"\0" * 8])
    patch = st.binary(max_size=8) | tokens | st.floats().map(lambda value: struct.pack("<d", value))
    edit = st.tuples(st.integers(0, len(original)), patch, st.none() | st.integers(0, 20))

    @settings(max_examples=120, derandomize=True, database=None, deadline=None)
    @given(st.lists(edit, min_size=1, max_size=3))
    def check(edits):
        data = bytearray(original)
        for start, patch, removed in edits:
            data[start : start + (len(patch) if removed is None else removed)] = patch
        path.write_bytes(data)
        try:
            capture = open_capture(tmp_path)
        except InputError as error:
            assert str(tmp_path) in str(error) and len(str(error).split("\n")) == 2
            return
        assert np.isfinite(capture.points).all()
        for view in capture.views:
            assert np.isfinite(view.camera.viewmat).all() and np.isfinite(view.camera.intrinsics).all()

    check()
