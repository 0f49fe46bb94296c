"""Twenty faults that users report against other trainers, each as the behaviour that is right."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin
from scipy.ndimage import gaussian_filter

from data.still_life.scene import SCENE_SIZE
from splatapp import Gaussians, render_view
from splatapp.capture.video.frames import probe_video, sharpest_frames
from splatapp.core.camera import locate
from splatapp.core.errors import InputError
from splatapp.core.params import MEANS
from splatapp.core.progress import unreported
from splatapp.train.events import Stepped
from tests.capture.builders import (
    CAMERAS,
    EVERY_MODEL,
    IMAGES,
    CameraSpec,
    changed,
    noise,
    random_images,
    write_capture,
    write_model,
)
from tests.capture.dialects import frames_of, opened, photos_of, tagged, write_transforms, write_video
from tests.support import tiny_trainer, train
from tests.train.captures import moved_sample


def first_photo(root, factor=1, **options):
    return photos_of(opened(root, **options), factor)[0]


def pixels(photo):
    return photo.color.permute(1, 2, 0).numpy()


def spot_lands_at(root, spec, pixel):
    """The first view's camera, and where a spot painted at `pixel` is in the loaded photo."""
    centres = np.stack(np.meshgrid(np.arange(spec.width), np.arange(spec.height)), axis=-1) + 0.5
    spot = 250 * np.exp(-np.square(centres - pixel).sum(-1) / 8)
    write_capture(root, [spec], random_images(["a.png", "b.png"], [spec.id]))
    Image.fromarray(spot.round().astype(np.uint8)).save(root / "images" / "a.png")
    weights = pixels(first_photo(root))[..., 0].ravel().astype(float)
    k = opened(root).views[0].camera
    return k, np.average(centres[: k.height, : k.width].reshape(-1, 2), axis=0, weights=weights)


def test_01_every_distorted_camera_is_accepted_and_undistorted(tmp_path):
    images = random_images([f"{spec.model}.png" for spec in EVERY_MODEL], [spec.id for spec in EVERY_MODEL])
    capture = opened(write_capture(tmp_path, EVERY_MODEL, images))
    for view, photo in zip(capture.views, photos_of(capture), strict=True):
        with Image.open(view.path) as stored:
            assert np.array_equal(pixels(photo), stored) == view.lens.model.name.endswith("PINHOLE")
    assert len(capture.views) == 17


def test_02_a_fisheye_follows_colmaps_maths_and_loses_nothing(pycolmap, tmp_path):
    spec = CameraSpec(1, "OPENCV_FISHEYE", 160, 160, (50, 50, 86, 75, 0.03, -0.01, 0, 0))
    oracle = pycolmap.Camera(model=spec.model, width=160, height=160, params=spec.params)
    k, landed = spot_lands_at(tmp_path, spec, oracle.img_from_cam(np.array([[0.3, -0.2, 1.0]]))[0])
    assert landed == pytest.approx([k.cx + 0.3 * k.fx, k.cy - 0.2 * k.fy], abs=0.15)
    assert len(opened(tmp_path).views) == 2 * 5 and not opened(tmp_path).warnings


def test_03_a_crops_render_is_the_crop_of_the_render(tmp_path):
    rng = torch.Generator().manual_seed(0)
    means, sh = torch.randn(60, 3, generator=rng), torch.randn(60, 1, 3, generator=rng)
    quats, opacities = torch.randn(60, 4, generator=rng), torch.zeros(60)
    gaussians = Gaussians(
        means=means, log_scales=torch.full((60, 3), -2.5), quats=quats, logit_opacities=opacities, sh=sh
    )
    crop = CameraSpec(2, "PINHOLE", 28, 24, (50, 52, 23 - 20, 17 - 8))
    images = changed(changed(IMAGES[:2], 1, camera_id=2), 0, quaternion=(1, 0, 0, 0), translation=(0, 0, 6))
    images = changed(images, 1, quaternion=(1, 0, 0, 0), translation=(0, 0, 6))
    whole, part = opened(write_capture(tmp_path, [*CAMERAS, crop], images)).views
    expected = render_view(gaussians, whole.camera).color[8:, 20:]
    assert expected.std() > 0.05
    torch.testing.assert_close(render_view(gaussians, part.camera).color, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("k1", [0.0, 0.1])
def test_04_pixel_centres_are_at_halves(tmp_path, k1):
    spec = CameraSpec(1, "SIMPLE_RADIAL", 48, 32, (50, 20.5, 15.5, k1))
    camera, landed = spot_lands_at(tmp_path, spec, [20.5, 15.5])
    on_axis = camera.position + 3 * camera.viewmat[2, :3]
    assert landed == pytest.approx(locate(camera, on_axis[None])[0][0], abs=0.03)


def test_05_exif_rotation_is_applied_only_if_that_alone_fits_or_when_told(tmp_path):
    upright, path = noise(48, 32), write_capture(tmp_path) / "images" / "a.png"
    Image.fromarray(upright).save(path, exif=tagged(6))
    assert np.array_equal(pixels(first_photo(tmp_path)), upright)
    Image.fromarray(np.rot90(upright)).save(path, exif=tagged(6))
    assert np.array_equal(pixels(first_photo(tmp_path)), upright)
    with pytest.raises(InputError, match=r"a\.png: .*rotated\.\nSet exif_rotation to auto"):
        opened(tmp_path, exif_rotation="ignore")
    Image.fromarray(np.rot90(upright, 2)).save(path, exif=tagged(3))
    assert "exif_rotation=apply" in opened(tmp_path).notes[0]
    assert np.array_equal(pixels(first_photo(tmp_path)), np.rot90(upright, 2))
    assert np.array_equal(pixels(first_photo(tmp_path, exif_rotation="apply")), upright)


def test_06_images_n_scales_each_camera_by_its_own_file(tmp_path):
    write_capture(tmp_path, changed(CAMERAS, 0, width=101, height=67))
    (tmp_path / "images_4").mkdir()
    sizes = [(25, 16), (26, 17), (25, 17), (51, 34)]
    for image, size in zip(IMAGES, sizes, strict=True):
        Image.new("RGB", size).save(tmp_path / "images_4" / image.name)
    for view, (width, height) in zip(opened(tmp_path, images="images_4").views, sizes, strict=True):
        expected = np.diag([width / 101, height / 67, 1]) @ [[50, 0, 23], [0, 52, 17], [0, 0, 1]]
        np.testing.assert_allclose(view.camera.intrinsics, expected)
    Image.new("RGB", (25, 25)).save(tmp_path / "images_4" / "a.png")
    with pytest.raises(InputError, match=r"images_4.a\.png: .*cropped or stretched"):
        opened(tmp_path, images="images_4")


def test_07_transparent_pixels_are_supervised_and_their_colour_never_bleeds(tmp_path):
    rgba = np.zeros((32, 48, 4), np.uint8)
    rgba[:, :25], rgba[:, 25:] = (200, 0, 0, 255), (0, 255, 0, 0)
    Image.fromarray(rgba).save(write_capture(tmp_path) / "images" / "a.png")
    photo = first_photo(tmp_path, 2)
    assert photo.mask is None and photo.color[1].max() == 0 and (photo.color <= photo.alpha).all()
    assert photo.alpha[0, [0, 12, 23]].tolist() == pytest.approx([255, 128, 0], abs=2)
    assert photo.over((0.0, 0.0, 1.0))[:, 0, 23].tolist() == [0, 0, 255]


def test_08_masks_have_two_meanings_and_may_be_a_partial_set(tmp_path):
    mask = np.full((32, 48), 255, np.uint8)
    mask[:, 30:] = 0
    (write_capture(tmp_path) / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks" / "a.png.png")
    assert opened(tmp_path).notes == ("1 of 4 photos have a mask. What it covers is ignored.",)
    (ignored, plain, *_), empty = photos_of(opened(tmp_path)), first_photo(tmp_path, masks="empty")
    assert (
        np.array_equal(ignored.mask, mask) and ignored.alpha is None and np.array_equal(pixels(ignored), noise(48, 32))
    )
    assert np.array_equal(empty.alpha, mask) and empty.mask is None and empty.color[:, :, 30:].max() == 0
    assert plain.mask is plain.alpha is first_photo(tmp_path, masks="off").mask is None


def test_09_sixteen_bits_are_scaled_and_linear_light_is_converted_or_refused(tmp_path):
    path = write_capture(tmp_path) / "images" / "a.png"
    Image.new("I;16", (48, 32), 32896).save(path)
    assert (first_photo(tmp_path).color == 128).all()
    linear = PngImagePlugin.PngInfo()
    linear.add(b"gAMA", (100_000).to_bytes(4, "big"))
    Image.new("L", (48, 32), 55).save(path, pnginfo=linear)
    assert (first_photo(tmp_path).color == 128).all() and "linear light" in opened(tmp_path).warnings[0]
    Image.new("F", (48, 32), 0.5).save(path, format="TIFF")
    with pytest.raises(InputError, match=r"a\.png: .*floating-point(.|\n)*sRGB"):
        opened(tmp_path)


def test_10_a_name_is_the_rest_of_its_line(tmp_path):
    names = ["my photo  1.png", "my photo 2.png"]
    capture = opened(write_capture(tmp_path, images=random_images(names), binary=False))
    assert [view.path.name for view in capture.views] == names


def test_11_keypoint_lines_may_be_blank_or_absent_and_errors_give_the_line(tmp_path):
    path = write_capture(tmp_path, binary=False) / "sparse" / "0" / "images.txt"
    expected, poses = opened(tmp_path).fingerprint, path.read_text().splitlines()[1::2]
    for separator in ("\n", "\n\n"):
        path.write_text(separator.join(poses))
        assert opened(tmp_path).fingerprint == expected
    path.write_text("\n\n".join([*poses, "9 1 0 0"]))
    with pytest.raises(InputError, match=r"images\.txt, line 9: expected IMAGE_ID QW"):
        opened(tmp_path)


def test_12_a_pose_never_gets_another_folders_photo(tmp_path):
    write_capture(tmp_path, images=random_images(["Left/1.PNG", "right/1.png", "right/11.png"]))
    write_model(tmp_path / "sparse/0", images=random_images(["1.png", "left\\1.png", "right/1.png", "right/11.png"]))
    capture = opened(tmp_path)
    assert [skipped.name for skipped in capture.skipped] == ["1.png"]
    for seed, photo in enumerate(photos_of(capture)):
        assert np.array_equal(pixels(photo), noise(48, 32, seed))


def test_13_a_missing_photo_is_skipped_and_counted_until_too_few_remain(tmp_path):
    (write_capture(tmp_path) / "images" / "b.png").unlink()
    capture = opened(tmp_path)
    assert len(capture.views) == 3 and "1 of the model's 4 photos are missing (b.png)" in capture.warnings[0]
    (tmp_path / "images" / "a.png").unlink()
    (tmp_path / "images" / "c.png").unlink()
    with pytest.raises(InputError, match="3 of the model's 4 photos are missing"):
        opened(tmp_path)


def test_14_a_fragment_is_passed_over_or_refused(tmp_path):
    images = random_images([f"{number:02}.png" for number in range(12)])
    write_capture(tmp_path, images=images)
    write_model(tmp_path / "sparse" / "0", images=images[:2])
    with pytest.raises(InputError, match=r"only 2 of 12 photos are registered.*fragment"):
        opened(tmp_path)
    write_model(tmp_path / "sparse" / "1", images=images[2:])
    registered, unused = opened(tmp_path).notes
    assert registered == "10 of 12 photos registered." and "poses that will not be used (sparse/0)" in unused


@pytest.mark.parametrize("points", [0, None], ids=["none", "too many"])
def test_15_seeds_fit_the_budget_whatever_the_cloud(tmp_path, points):
    capture = moved_sample(tmp_path, points=points)
    trainer = tiny_trainer(capture=capture, max_gaussians=500, downscale=12, stereo_seeds=0.3)
    means = trainer.state.shard.params[:, MEANS].double().numpy()
    assert 100 <= len(means) <= 500 and len(trainer.scene.capture.points) in (0, 4032)
    assert np.any([locate(camera, means)[2] for camera in trainer.scene.cameras], axis=0).all()


def test_16_coordinates_in_the_millions_are_recentred_before_any_rounding(tmp_path):
    shift = np.array([4.2e5, 5.3e6, 310.0])
    local, far = (
        tiny_trainer(capture=moved_sample(tmp_path / name, shift=offset), stereo_seeds=0, downscale=12)
        for name, offset in (("local", np.zeros(3)), ("far", shift))
    )
    torch.testing.assert_close(
        far.state.shard.params.sort(0).values, local.state.shard.params.sort(0).values, atol=1e-5, rtol=0
    )
    assert np.abs(far.scene.coordinates.for_files().centre - shift).max() < SCENE_SIZE
    frames = frames_of()
    for frame in frames:
        frame["transform_matrix"] = (
            np.array(frame["transform_matrix"]).round(7)[:3] + np.c_[np.zeros((3, 3)), shift]
        ).tolist()
    views = opened(write_transforms(tmp_path / "json", {"camera_angle_x": 1, "frames": frames})).views
    for view, frame in zip(views, frames, strict=True):
        np.testing.assert_allclose(view.camera.position, np.array(frame["transform_matrix"])[:, 3], rtol=0, atol=1e-7)


@pytest.mark.parametrize("key", ["frames", "file_path", "transform_matrix", "fl_x"])
def test_17_transforms_json_is_known_by_content_and_what_it_lacks_is_named(tmp_path, key):
    path = write_transforms(tmp_path, {"fl_x": 50, "frames": frames_of()}, "poses.json") / "poses.json"
    assert len(opened(path).views) == 4
    path.write_text(path.read_text().replace(json.dumps(key), '"other"'))
    with pytest.raises(InputError, match=rf"poses\.json.*`{key}`"):
        opened(path)


def test_18_the_sharpest_frame_of_each_window_is_taken_every_time(tmp_path):
    sharp = [2, 5, 14, 15]
    frames = [gaussian_filter(noise(64, 48), (sigma, sigma, 0)) for sigma in 1.5 - np.isin(range(20), sharp)]
    path = write_video(tmp_path / "walk.mov", frames)
    for _ in range(2):
        assert [number for number, _ in sharpest_frames(path, probe_video(path), 4, unreported)] == sharp


def test_19_photos_wait_on_the_host_as_bytes_within_a_cap():
    images = tiny_trainer(photo_memory_gb=1e-4, photo_disk_gb=0, stereo_seeds=0).runtime.images
    photos = [images.on_host(view) for view in range(48)]
    assert sum(photo.nbytes for photo in photos) > 4e5 and images.host.memory_bytes <= 1e5
    assert {(photo.color.dtype, photo.color.device.type) for photo in photos} == {(torch.uint8, "cpu")}


def test_20_the_budget_holds_from_the_seeds_to_the_last_step(tmp_path):
    events = train(tmp_path, max_gaussians=300, steps=40, downscale=12)
    counts = [event.gaussians for event in events if isinstance(event, Stepped)]
    assert counts[0] < max(counts) == 300
