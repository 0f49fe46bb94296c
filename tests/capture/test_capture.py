import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from splatapp.capture.capture import open_capture
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from tests.capture.builders import (
    CAMERAS,
    IMAGES,
    POINTS,
    CameraSpec,
    changed,
    noise,
    random_images,
    write_capture,
    write_model,
)


def names(capture):
    return [view.name for view in capture.views]


@pytest.mark.parametrize("model", ["sparse/0", "sparse/3", "sparse", "colmap/sparse/0", "."])
def test_finds_the_model(tmp_path, binary, model):
    capture = open_capture(write_capture(tmp_path, images=IMAGES[::-1], binary=binary, model=model))
    assert names(capture) == ["a.png", "b.png", "c.png", "d.png"]
    assert capture.views[0].path == tmp_path / "images" / "a.png"
    assert capture.views[0].camera.intrinsics.tolist() == [[50, 0, 23], [0, 52, 17], [0, 0, 1]]
    assert capture.warnings == ()


def test_takes_the_largest_model_and_prefers_binary(tmp_path):
    write_capture(tmp_path, model="sparse/1")
    write_model(tmp_path / "sparse" / "0", images=IMAGES[:2])
    write_model(tmp_path / "sparse" / "1", images=IMAGES[:3], binary=False)
    (tmp_path / "images.txt").write_text("a list of photos")
    assert len(open_capture(tmp_path).views) == 4


def test_opening_imports_neither_torch_nor_pycolmap(tmp_path):
    code = (
        "import pathlib, sys; from splatapp.capture.capture import open_capture;"
        "open_capture(pathlib.Path(sys.argv[1])); print({'torch', 'pycolmap'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, write_capture(tmp_path)]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        (".", "no such folder"),
        ("images", "images: no such folder"),
        ("sparse", "no poses yet"),
        ("sparse/0/points3D.bin", "points3D.bin: the file is missing"),
    ],
)
def test_a_missing_part_is_named(tmp_path, removed, message):
    root = write_capture(tmp_path / "capture")
    (root / removed).rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=message):
        open_capture(root, prepare=False)


def test_missing_photos_are_skipped_down_to_half(tmp_path):
    write_capture(tmp_path, images=random_images([f"{index:02}.png" for index in range(14)]))
    for index in range(7):
        (tmp_path / "images" / f"{index:02}.png").unlink()
    capture = open_capture(tmp_path)
    (warning,) = capture.warnings
    assert names(capture) == [f"{index:02}.png" for index in range(7, 14)]
    assert "7 of the model's 14 photos are missing (00.png, 01.png, 02.png, 03.png, 04.png, ...)" in warning
    (tmp_path / "images" / "07.png").unlink()
    with pytest.raises(InputError, match=r"8 of the model's 14 photos are missing \(00.png"):
        open_capture(tmp_path)


def test_one_photo_is_too_few(tmp_path):
    with pytest.raises(InputError, match="at least 2 photos"):
        open_capture(write_capture(tmp_path / "one", images=IMAGES[:1]))
    (write_capture(tmp_path / "two", images=IMAGES[:2]) / "images" / "b.png").unlink()
    with pytest.raises(InputError, match=r"missing \(b.png\)"):
        open_capture(tmp_path / "two")


def test_a_model_of_few_of_the_photos_is_a_warning(tmp_path):
    write_capture(tmp_path, images=random_images([f"{index}.png" for index in range(5)]))
    write_model(tmp_path / "sparse" / "0", images=random_images(["0.png", "1.png"]))
    (warning,) = open_capture(tmp_path).warnings
    assert "only 2 of 5 photos are registered" in warning


def test_photos_match_by_whole_path_up_to_case_and_accent_encoding(tmp_path):
    on_disk = ["left/A.PNG", "right/a.png", unicodedata.normalize("NFD", "é.png")]
    write_capture(tmp_path, images=random_images(on_disk))
    write_model(tmp_path / "sparse/0", images=random_images(["a.png", "left/a.png", "right/a.png", "é.png"]))
    capture = open_capture(tmp_path)
    assert names(capture) == ["left/a.png", "right/a.png", "é.png"]
    for view, file in zip(capture.views, on_disk, strict=True):
        assert view.path.samefile(tmp_path / "images" / file)


@pytest.mark.parametrize("size", [(25, 16), (26, 17), (25, 17), (202, 134)])
def test_a_rescaled_photo_scales_its_own_intrinsics(tmp_path, size):
    write_capture(tmp_path, changed(CAMERAS, 0, width=101, height=67))
    Image.new("RGB", size).save(tmp_path / "images" / "a.png")
    scaled, other = (view.camera for view in open_capture(tmp_path).views[:2])
    x, y = size[0] / 101, size[1] / 67
    assert (scaled.width, scaled.height, other.width, other.fx) == (*size, 101, 50)
    assert (scaled.fx, scaled.fy, scaled.cx, scaled.cy) == pytest.approx((50 * x, 52 * y, 23 * x, 17 * y))


@pytest.mark.parametrize(("size", "cause"), [((48, 30), "cropped"), ((32, 48), "rotated")])
def test_another_aspect_is_refused(tmp_path, size, cause):
    Image.new("RGB", size).save(write_capture(tmp_path) / "images" / "b.png")
    with pytest.raises(InputError, match=f"b.png: the photo is {size[0]}x{size[1]} .* 48x32.*{cause}"):
        open_capture(tmp_path)


def test_a_wide_fisheye_that_the_first_rules_crop_warns_once(tmp_path):
    write_capture(tmp_path, [CameraSpec(1, "SIMPLE_FISHEYE", 48, 48, (15, 24, 24))])
    (warning,) = open_capture(tmp_path, Config(capture_rules=1)).warnings
    assert "4 wide-angle photos loses up to 6" in warning and "110 degrees" in warning


def test_a_diverged_calibration_is_refused(tmp_path):
    write_capture(tmp_path, [CameraSpec(1, "SIMPLE_RADIAL", 48, 32, (50, 24, 16, -5000))])
    with pytest.raises(InputError, match=r"cameras\.bin: the SIMPLE_RADIAL distortion of 'a.png'"):
        open_capture(tmp_path)


def test_the_fingerprint_survives_copying_reordering_and_a_change_of_format(tmp_path):
    expected = open_capture(write_capture(tmp_path / "a")).fingerprint
    shutil.copytree(tmp_path / "a" / "images", tmp_path / "b" / "images")
    write_model(tmp_path / "b" / "sparse", images=IMAGES[::-1], points=POINTS[::-1], binary=False)
    assert open_capture(tmp_path / "b").fingerprint == expected


def test_the_fingerprint_follows_every_kind_of_change(tmp_path):
    changes = [
        {},
        {"cameras": changed(CAMERAS, 0, params=(50, 52, 23, 17.001))},
        {"cameras": changed(CAMERAS, 0, model="FISHEYE")},
        {"images": changed(IMAGES, 0, translation=(0, 0, 1))},
        {"images": changed(IMAGES, 0, quaternion=(1, 0, 0, 0))},
        {"images": changed(IMAGES, 0, name="a2.png")},
        {"points": changed(POINTS, 0, xyz=(0, 0, 1))},
        {"points": changed(POINTS, 0, rgb=(0, 0, 1))},
    ]
    seen = [open_capture(write_capture(tmp_path / str(i), **c)).fingerprint for i, c in enumerate(changes)]
    for seed in (10, 11):  # uncompressed, so that the two files are the same size
        Image.fromarray(noise(48, 32, seed)).save(tmp_path / "0" / "images" / "a.png", format="BMP")
        seen.append(open_capture(tmp_path / "0").fingerprint)
    assert len(set(seen)) == len(seen)
