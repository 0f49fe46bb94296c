import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from splatapp.capture.capture import open_capture
from splatapp.capture.images import loader
from splatapp.capture.images.loader import load_photos
from splatapp.core.camera import downscaled
from splatapp.core.errors import InputError
from tests.capture.builders import EVERY_MODEL, IMAGES, CameraSpec, noise, random_images, write_capture


def load_first(root, factor=1):
    """The first view's camera, and its photo as [H, W, 3]."""
    view = open_capture(root).views[0]
    camera = downscaled(view.camera, factor)
    (photo,) = load_photos([view], [camera], threads=1)
    assert photo.color.dtype == torch.uint8 and photo.color.is_contiguous()
    assert photo.color.shape == (3, camera.height, camera.width)
    return camera, photo.color.permute(1, 2, 0).numpy()


def capture_with(root, image, spec=None, **save_options):
    """Returns the path of the first photo, which is `image`."""
    spec = spec or CameraSpec(width=image.width, height=image.height)
    path = write_capture(root, [replace(spec, id=1)], IMAGES[:2]) / "images" / "a.png"
    image.save(path, **save_options)
    return path


def pixel_centres(width, height):
    return np.stack(np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), axis=-1)


def scene(rays):
    """A smooth pattern on the plane z = 1."""
    x, y = rays[..., 0], rays[..., 1]
    return 127.5 + 120 * np.stack([np.sin(18 * x), np.sin(18 * y), np.cos(11 * (x + y))], axis=-1)


def test_a_pinhole_photo_comes_through_untouched(tmp_path):
    np.testing.assert_array_equal(load_first(write_capture(tmp_path))[1], noise(48, 32))


@pytest.mark.parametrize("factor", [1, 1.7])
@pytest.mark.parametrize("spec", EVERY_MODEL, ids=lambda spec: spec.model)
def test_the_result_is_what_the_pinhole_would_have_seen(pycolmap, tmp_path, spec, factor):
    oracle = pycolmap.Camera(model=spec.model, width=spec.width, height=spec.height, params=spec.params)
    rays = oracle.cam_from_img(pixel_centres(spec.width, spec.height).reshape(-1, 2))
    taken = scene(rays.reshape(spec.height, spec.width, 2)).round().astype(np.uint8)
    capture_with(tmp_path, Image.fromarray(taken), spec)
    k, photo = load_first(tmp_path, factor)
    expected = scene((pixel_centres(k.width, k.height) - [k.cx, k.cy]) / [k.fx, k.fy])
    # A shift of half a pixel would make this about 5.
    assert np.abs(photo - expected).mean() < 1


@pytest.mark.parametrize("factor", [1, 2, 4])
@pytest.mark.parametrize("k", [0, 0.2])
@pytest.mark.parametrize("file_format", ["PNG", "JPEG"])
def test_pixel_centres_are_at_halves(tmp_path, file_format, k, factor):
    spec = CameraSpec(1, "SIMPLE_RADIAL", 161, 121, (150, 70.5, 50.5, k))
    rows, columns = np.indices((121, 161))
    spot = 250 * np.exp(-((columns - 70) ** 2 + (rows - 50) ** 2) / 72)  # on the optical axis
    capture_with(tmp_path, Image.fromarray(spot.round().astype(np.uint8)), spec, format=file_format, quality=100)
    camera, photo = load_first(tmp_path, factor)
    centres = pixel_centres(camera.width, camera.height).reshape(-1, 2)
    centroid = np.average(centres, axis=0, weights=photo[..., 0].ravel().astype(float))
    # The bicubic kernel itself moves a centroid by up to 0.05 pixels.
    assert centroid == pytest.approx([camera.cx, camera.cy], abs=0.06)


@pytest.mark.parametrize("k", [0, 0.1])
def test_downscaling_does_not_alias(tmp_path, k):
    checks = Image.fromarray((np.indices((120, 160)).sum(axis=0) % 2 * 255).astype(np.uint8))
    capture_with(tmp_path, checks, CameraSpec(1, "SIMPLE_RADIAL", 160, 120, (130, 80, 60, k)))
    assert np.abs(load_first(tmp_path, 3)[1] - 127.5).max() < 5


def test_mixed_lenses_give_the_same_bytes_for_any_thread_count_with_one_grid_each(tmp_path, monkeypatch):
    specs = EVERY_MODEL[1:6]
    images = random_images([f"{index:02}.png" for index in range(15)], [spec.id for spec in specs])
    views = open_capture(write_capture(tmp_path, specs, images)).views
    alone = [load_photos([view], [view.camera], 1)[0].color for view in views]
    built, build = [], loader._Undistorter._sampling_grids
    monkeypatch.setattr(loader._Undistorter, "_sampling_grids", lambda *x: built.append(x) or build(*x))
    monkeypatch.setattr(loader, "_BAND_PIXELS", 1000)
    moved = [replace(view.camera, viewmat=np.eye(4)) for view in views]
    for threads in (4, 1):
        built.clear()
        assert all(map(torch.equal, [photo.color for photo in load_photos(views, moved, threads)], alone))
    assert len(built) == 4


def palette_image():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("L", (8, 8), 77), {}, (77, 77, 77)),
        (Image.new("1", (8, 8), 1), {}, (255, 255, 255)),
        (Image.new("I;16", (8, 8), 32896), {}, (128, 128, 128)),
        (Image.new("I;16", (8, 8), 200), {}, (1, 1, 1)),
        (Image.new("I;16B", (8, 8), 65535), {"format": "TIFF"}, (255, 255, 255)),
        (Image.new("I", (8, 8), 32896), {"format": "PPM"}, (128, 128, 128)),
        (palette_image(), {}, (10, 200, 30)),
        (palette_image(), {"transparency": 1}, (0, 0, 0)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {"format": "JPEG", "quality": 100}, (255, 0, 0)),
        (Image.new("RGBA", (8, 8), (200, 100, 50, 51)), {}, (40, 20, 10)),
        (Image.new("LA", (8, 8), (200, 51)), {}, (40, 40, 40)),
        (Image.new("RGB", (8, 8), (1, 2, 3)), {"format": "WEBP", "lossless": True}, (1, 2, 3)),
    ],
)
def test_pixel_formats(tmp_path, image, options, expected):
    capture_with(tmp_path, image, **options)
    for factor in (1, 2):
        assert (load_first(tmp_path, factor)[1] == expected).all()


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("file_format", ["JPEG", "TIFF"])
def test_exif_rotation_is_ignored(tmp_path, file_format, orientation):
    image, exif = Image.fromarray(noise(48, 32)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    capture_with(tmp_path / "plain", image, format=file_format)
    capture_with(tmp_path / "tagged", image, format=file_format, exif=exif)
    np.testing.assert_array_equal(load_first(tmp_path / "tagged")[1], load_first(tmp_path / "plain")[1])


@pytest.mark.parametrize(
    ("file_format", "edit", "cause"),
    [
        ("JPEG", lambda data: data[:-300], "truncated"),
        ("PNG", lambda data: data[:-300], "truncated"),
        ("PNG", lambda data: b"", "not a JPEG"),
        ("PNG", lambda data: b"<html>Not found</html>", "not a JPEG"),
        ("BMP", lambda data: data[:18] + struct.pack("<ii", 48_000, 32_000) + data[26:], "more pixels"),
    ],
)
def test_a_damaged_photo_is_named(tmp_path, file_format, edit, cause):
    path = capture_with(tmp_path, Image.fromarray(noise(48, 32)), format=file_format)
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(InputError, match=rf"a\.png: .*{cause}"):
        load_first(tmp_path)


def test_floating_point_pixels_are_refused(tmp_path):
    capture_with(tmp_path, Image.new("F", (8, 8), 0.5), format="TIFF")
    with pytest.raises(InputError, match=r"a\.png: .*floating-point"):
        load_first(tmp_path)


def test_a_photo_replaced_or_removed_after_opening_is_named(tmp_path):
    view = open_capture(write_capture(tmp_path)).views[0]
    Image.new("RGB", (5, 5)).save(view.path)
    with pytest.raises(InputError, match=r"a\.png: the photo changed size"):
        load_photos([view], [view.camera], 2)
    view.path.unlink()
    with pytest.raises(InputError, match=r"a\.png: the photo cannot be read"):
        load_photos([view], [view.camera], 2)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM"])
@pytest.mark.filterwarnings(r"ignore:::PIL.TiffImagePlugin")
def test_a_mutated_photo_loads_or_is_an_input_error(tmp_path, file_format):
    path = capture_with(tmp_path, Image.fromarray(noise(12, 8)), format=file_format)
    original = path.read_bytes()

    @settings(max_examples=60, derandomize=True, database=None, deadline=None)
    @given(st.integers(0, len(original)), st.binary(min_size=1, max_size=4))
    def check(start, patch):
        path.write_bytes(original[:start] + patch + original[start + len(patch) :])
        try:
            load_first(tmp_path)
        except InputError as error:
            assert "a.png" in str(error)

    check()


@pytest.mark.parametrize("name", ["caliterra", "fox", "plush-dog"])
def test_real_photos_match_colmaps_projection_sampled_by_scipy(pycolmap, shared, name):
    from scipy.ndimage import map_coordinates

    root = shared / "captures" / name
    (oracle,) = pycolmap.Reconstruction(root / "sparse" / "0").cameras.values()
    k, photo = load_first(root)
    rays = (pixel_centres(k.width, k.height).reshape(-1, 2) - [k.cx, k.cy]) / [k.fx, k.fy]
    x, y = oracle.img_from_cam(np.c_[rays, np.ones(len(rays))]).T
    with Image.open(open_capture(root).views[0].path) as image:
        green = np.asarray(image)[..., 1].astype(float)
    expected = map_coordinates(green, [y - 0.5, x - 0.5], order=3, mode="nearest")
    assert np.abs(photo[..., 1].ravel() - expected).mean() < 0.7
