"""One capture, saved in each of the ways that people have it, gives the same cameras and pixels."""

import math
import shutil
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from splatapp.capture.describe import open_as_it_is
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from tests.capture.builders import IMAGES, CameraSpec, changed, noise, write_capture, write_model
from tests.capture.dialects import INTRINSICS, files_in, frames_of, opened, photos_of, tagged, write_transforms

CENTRED = CameraSpec(params=(50, 50, 24, 16))
DISTORTED = CameraSpec(1, "OPENCV", params=(50, 52, 23, 17, -0.1, 0.02, 0.003, -0.004))
FISHEYE = CameraSpec(1, "OPENCV_FISHEYE", params=(50, 52, 23, 17, 0.05, -0.02, 0.01, -0.003))
K = {"k1": -0.1, "k2": 0.02, "p1": 0.003, "p2": -0.004}
FISHEYE_K = {"k1": 0.05, "k2": -0.02, "k3": 0.01, "k4": -0.003}


def assert_same(capture, expected):
    for factor in (1, 2):
        for photo, other in zip(photos_of(capture, factor), photos_of(expected, factor), strict=True):
            torch.testing.assert_close(vars(photo), vars(other), atol=0, rtol=0)
    for view, other in zip(capture.views, expected.views, strict=True):
        np.testing.assert_allclose(view.camera.viewmat, other.camera.viewmat, atol=1e-12)
        np.testing.assert_allclose(view.camera.intrinsics, other.camera.intrinsics, atol=1e-12)


def moved(source, target):
    def move(root):
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        (root / source).rename(root / target)

    return move


def resaved(suffix=".png", edit=lambda image: image, **options):
    def resave(root):
        for seed, image in enumerate(IMAGES):
            (root / "images" / image.name).unlink()
            edit(Image.fromarray(noise(48, 32, seed))).save(
                (root / "images" / image.name).with_suffix(suffix), **options
            )

    return resave


def stored_for(orientation):
    """What a camera would store so that Pillow's own transposition gives the photo back."""

    def store(image):
        image.info["exif"] = tagged({6: 8, 8: 6}.get(orientation, orientation)).tobytes()
        return ImageOps.exif_transpose(image)

    return store


def in_sixteen_bits(root):
    for seed, image in enumerate(IMAGES):
        rows = b"".join(b"\0" + (row * np.uint16(257)).astype(">u2").tobytes() for row in noise(48, 32, seed))
        chunks = [b"IHDR" + struct.pack(">IIBBBBB", 48, 32, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
        framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
        (root / "images" / image.name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def flattened(root):
    for path in [*(root / "images").iterdir(), *(root / "sparse" / "0").iterdir()]:
        path.rename(root / path.name)
    shutil.rmtree(root / "sparse")
    (root / "images").rmdir()


def at_twice_the_size(root):
    write_model(root / "sparse" / "0", [CameraSpec(width=96, height=64, params=(100, 104, 46, 34))])
    (root / "images").rename(root / "images_2")
    (root / "images_8").mkdir()


COLMAP_WAYS = {
    "text": lambda root: (shutil.rmtree(root / "sparse"), write_model(root / "sparse", binary=False)),
    "colmap/sparse/0": moved("sparse", "colmap/sparse"),
    "colmap/images": moved("images", "colmap/images"),
    "input": moved("images", "input"),
    "Images": moved("images", "Images"),
    "points3d": moved("sparse/0/points3D.bin", "sparse/0/points3d.bin"),
    "flat": flattened,
    "images_2 alone": at_twice_the_size,
    "tiff": resaved(".tif"),
    "webp": resaved(".webp", lossless=True),
    "opaque alpha": resaved(edit=lambda image: image.convert("RGBA")),
    "16 bits": in_sixteen_bits,
    **{f"exif {n}": resaved(edit=stored_for(n), exif=tagged(n)) for n in (5, 6, 7, 8)},
    "exif in tiff": resaved(".tif", stored_for(6), exif=tagged(6)),
}


@pytest.mark.parametrize("way", COLMAP_WAYS)
def test_colmap_layouts(tmp_path, way):
    COLMAP_WAYS[way](write_capture(tmp_path / "other"))
    before = files_in(tmp_path / "other")
    assert_same(opened(tmp_path / "other"), opened(write_capture(tmp_path / "plain")))
    assert files_in(tmp_path / "other") == before


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_jpeg_that_shrinks_while_decoding_is_not_shifted(tmp_path, orientation):
    ramp = Image.fromarray((np.indices((67, 101)).sum(0) * 1.5).astype(np.uint8))
    path = write_capture(tmp_path, [CameraSpec(width=101, height=67)], IMAGES[:2]) / "images" / "a.png"
    stored_for(orientation)(ramp.copy()).save(path, "JPEG", quality=100, exif=tagged(orientation))
    photo = photos_of(opened(tmp_path, exif_rotation="apply"), 9)[0].color[0].numpy()
    error = photo - np.array(ramp.resize((11, 7), Image.Resampling.LANCZOS), float)
    assert abs(error[1:-1, 1:-1].mean()) < 0.6  # a shift of one stored pixel would make this 1.5


def scaled(frames):
    return [
        {**frame, "transform_matrix": (frame["transform_matrix"] @ np.diag([2, 2, 2, 1]))[:3].tolist()}
        for frame in frames
    ]


JSON_WAYS = {
    "blender": (CENTRED, {"camera_angle_x": 2 * math.atan(24 / 50)}, frames_of(path=lambda n: f"./images/{n[:-4]}")),
    "degrees": (CENTRED, {"y_fov": math.degrees(2 * math.atan(16 / 50))}, frames_of()),
    "instant-ngp": (DISTORTED, {**INTRINSICS, **K, "camera_angle_x": 1, "w": 48.0, "aabb_scale": 4}, frames_of()),
    "instant-ngp per frame": (DISTORTED, {"fl_x": 9, "k1": 9, "aabb_scale": 4}, frames_of(**INTRINSICS, **K)),
    "instant-ngp fisheye": (FISHEYE, {**INTRINSICS, **FISHEYE_K, "is_fisheye": True}, frames_of()),
    "nerfstudio": (DISTORTED, {**INTRINSICS, **K, "camera_model": "OPENCV"}, frames_of(fl_x=9, k1=9)),
    "nerfstudio per frame": (DISTORTED, {"camera_model": "OPENCV"}, frames_of(**INTRINSICS, **K)),
    "nerfstudio list": (DISTORTED, {**INTRINSICS, "distortion_params": [-0.1, 0.02, 0, 0, 0.003, -0.004]}, frames_of()),
    "nerfstudio fisheye": (FISHEYE, {**INTRINSICS, **FISHEYE_K, "camera_model": "OPENCV_FISHEYE"}, frames_of()),
    "backslashes": (CameraSpec(), INTRINSICS, frames_of(path=".\\Images\\{}".format)),
    "from another machine": (CameraSpec(), INTRINSICS, frames_of(path="C:\\Users\\me\\scan\\images\\{}".format)),
    "upwards": (CameraSpec(), INTRINSICS, frames_of(path="../json/images/{}".format)),
    "scaled 3x4": (CameraSpec(), INTRINSICS, scaled(frames_of())[::-1]),
}


@pytest.mark.parametrize("way", JSON_WAYS)
def test_transforms_dialects(tmp_path, way):
    spec, shared, frames = JSON_WAYS[way]
    capture = opened(write_transforms(tmp_path / "json", {**shared, "frames": frames}))
    assert_same(capture, opened(write_capture(tmp_path / "colmap", [spec])))
    assert [view.name for view in capture.views] == [image.name for image in IMAGES] and capture.warnings == ()


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    ],
    ids=["bom", "crlf", "blank lines"],
)
def test_text_and_json_read_the_same_however_they_were_saved(tmp_path, retype):
    images = changed(IMAGES, 0, name="été à Zürich.png")
    write_transforms(write_capture(tmp_path, images=images, binary=False), {**INTRINSICS, "frames": frames_of(images)})
    sources = tmp_path, tmp_path / "transforms.json"
    expected = [opened(source).fingerprint for source in sources]
    for path in [sources[1], *(tmp_path / "sparse" / "0").iterdir()]:
        path.write_bytes(retype(path.read_text(encoding="utf-8")))
    assert [opened(source).fingerprint for source in sources] == expected
    assert_same(*map(opened, sources))


def shape():
    mask = np.zeros((32, 48), np.uint8)
    mask[4:20, 8:36] = 255
    return mask


MASK_WAYS = {
    "masks/a.png": Image.fromarray(shape()).convert("1"),
    "Mask/A.png": Image.fromarray(shape() // 255),
    "masks/a.png.tif": Image.fromarray(shape().astype(np.uint16) // 255),
    "masks/a.bmp": Image.fromarray(shape()[..., None] * np.uint8([1, 0, 0])),
    "images/masks/a.png": Image.fromarray(np.dstack([noise(48, 32), shape()])),
}


@pytest.mark.parametrize("spec", [CameraSpec(), DISTORTED], ids=["pinhole", "distorted"])
@pytest.mark.parametrize("way", MASK_WAYS)
def test_a_mask_that_means_empty_is_the_same_as_alpha(tmp_path, way, spec):
    path = write_capture(tmp_path / "masked", [spec]) / way
    path.parent.mkdir()
    MASK_WAYS[way].save(path)
    Image.fromarray(np.dstack([noise(48, 32), shape()])).save(write_capture(tmp_path / "rgba", [spec]) / "images/a.png")
    assert_same(opened(tmp_path / "masked", masks="empty"), opened(tmp_path / "rgba"))


@pytest.mark.parametrize("way", ["mask_path", "dynamic_mask", "larger", "as stored", "upright"])
def test_a_mask_that_means_ignore_is_the_same_in_every_dialect(tmp_path, way):
    frames, mask, path = frames_of(), shape(), write_transforms(tmp_path) / "masks" / "a.png"
    if way == "mask_path":
        frames[0]["mask_path"], path = "cut outs\\first.png", tmp_path / "cut outs" / "first.png"
    elif way == "dynamic_mask":
        mask, path = 255 - mask, tmp_path / "images" / "dynamic_mask_a.png"
    elif way == "larger":
        mask = mask.repeat(3, 0).repeat(3, 1)
    else:
        Image.fromarray(np.rot90(noise(48, 32))).save(tmp_path / "images" / "a.png", exif=tagged(6))
        mask = np.rot90(mask) if way == "as stored" else mask
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(mask).save(path)
    capture = opened(write_transforms(tmp_path, {**INTRINSICS, "frames": frames}))
    assert np.array_equal(photos_of(capture)[0].mask, shape())
    # A pixel that is partly masked does not count.
    assert np.array_equal(photos_of(capture, 8)[0].mask, shape().reshape(4, 8, 6, 8).min((1, 3)))


@pytest.mark.parametrize("write", [write_capture, write_transforms])
def test_masks_are_in_the_fingerprint_whether_or_not_they_are_used(tmp_path, write):
    seen = {opened(write(tmp_path)).fingerprint}
    (tmp_path / "masks").mkdir()
    for mask in (shape(), 255 - shape()):
        Image.fromarray(mask).save(tmp_path / "masks" / "a.png")
        seen |= {opened(tmp_path, masks=mode).fingerprint for mode in ("ignore", "empty", "off")}
    assert len(seen) == 3 and opened(tmp_path, masks="off").views[0].mask is None


def write_photos(root):
    shutil.rmtree(write_capture(root) / "sparse")
    return root


@pytest.mark.parametrize("write", [write_capture, write_transforms, write_photos])
def test_masks_that_match_no_photo_get_a_warning(tmp_path, write):
    (write(tmp_path) / "masks").mkdir()
    Image.fromarray(shape()).save(tmp_path / "masks" / "a_cut.png")
    (warning,) = open_as_it_is(tmp_path, Config()).warnings
    assert "a_cut.png" in warning and "should be a.png.png or a.png" in warning
    assert open_as_it_is(tmp_path, Config(masks="off")).warnings == ()


def test_masks_beside_the_current_folder_are_found(tmp_path, monkeypatch):
    (write_photos(tmp_path) / "masks").mkdir()
    Image.fromarray(shape()).save(tmp_path / "masks" / "a.png")
    monkeypatch.chdir(tmp_path / "images")
    assert open_as_it_is(Path(), Config()).views[0].mask


def test_an_images_folder_with_nothing_in_it_hides_no_photos(tmp_path):
    for root, there in ((write_capture(tmp_path / "posed"), "images_2"), (write_photos(tmp_path / "plain"), "day 1")):
        (root / "images").rename(root / there)
        (root / "images").mkdir()
        (root / "images" / ".DS_Store").touch()
        assert len(open_as_it_is(root, Config()).views) == 4


def test_a_jpeg_that_claims_more_than_it_can_hold_is_refused_but_a_blank_one_is_not(tmp_path):
    path = write_capture(tmp_path) / "images" / "a.png"
    Image.new("L", (1500, 1000)).save(path, "JPEG", progressive=True, quality=1)
    assert opened(tmp_path).views[0].camera.width == 1500
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 1000, 1500), struct.pack(">HH", 8000, 12000), 1))
    with pytest.raises(InputError, match=r"a\.png: .*claims 12000x8000 pixels"):
        opened(tmp_path)


def test_a_mask_of_another_shape_is_named(tmp_path):
    (write_capture(tmp_path) / "masks").mkdir()
    Image.new("L", (32, 32)).save(tmp_path / "masks" / "c.png")
    with pytest.raises(InputError, match=r"masks.c\.png: the mask is 32x32"):
        opened(tmp_path)


def test_heic_is_read_upright(tmp_path, sample):
    """The file stores red, green over blue, white, with a quarter turn clockwise."""
    write_capture(tmp_path, [replace(CENTRED, width=64, height=96)])
    shutil.copyfile(sample.parents[1] / "tests" / "fixtures" / "quadrants.heic", tmp_path / "images" / "a.png")
    corners = photos_of(opened(tmp_path))[0].color[:, 8::80, 8::48].permute(1, 2, 0)
    np.testing.assert_allclose(corners, [[(30, 30, 200), (200, 30, 30)], [(220, 220, 220), (30, 200, 30)]], atol=4)


def test_fox_is_the_same_through_transforms_json_and_through_colmap(shared):
    by_json, by_colmap = (opened(shared / "captures" / "fox" / name) for name in ("transforms.json", ""))
    assert len(by_json.skipped) == 17 and "give that file" in by_colmap.notes[0]
    for view, other in zip(by_json.views, by_colmap.views, strict=True):
        assert (view.name, view.path) == (other.name, other.path)
        np.testing.assert_allclose(view.camera.viewmat, other.camera.viewmat, atol=1e-4)
        np.testing.assert_allclose(view.camera.intrinsics, other.camera.intrinsics, atol=1e-6)
