"""360 and fisheye photos, as pinhole faces."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splatapp import load_model
from splatapp.capture.describe import open_as_it_is
from splatapp.capture.images import loader
from splatapp.capture.images.optics import find_circle, read_thumbnail, wraps_round
from splatapp.capture.marks import rays_through, views_by_photo
from splatapp.capture.split import split_views
from splatapp.config.options import Config
from splatapp.core.camera import locate, unproject
from splatapp.core.errors import InputError
from splatapp.core.faces import photo_name
from splatapp.runs.folder import RunFolder
from splatapp.train.depth.samples import from_map
from tests.capture import rooms
from tests.capture.builders import CameraSpec, ImageSpec, write_model
from tests.capture.dialects import opened, photos_of
from tests.export.models import run_splat
from tests.support import SAMPLE, train

POSES, FOCAL = rooms.walk(9), 96.0
LENSES = {
    "360": (rooms.sphere(600), {"camera_model": "EQUIRECTANGULAR"}),
    "circle": (rooms.fisheye(400, 330, FOCAL), {"camera_model": "OPENCV_FISHEYE", "fl_x": FOCAL}),
    "cut circle": (rooms.fisheye(400, 240, FOCAL), {"camera_model": "OPENCV_FISHEYE", "fl_x": FOCAL}),
    "full frame": (rooms.fisheye(240, 160, FOCAL), {"camera_model": "OPENCV_FISHEYE", "fl_x": FOCAL}),
}


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    return {
        x: rooms.write_posed(tmp_path_factory.mktemp("room"), lens, POSES, **keys) for x, (lens, keys) in LENSES.items()
    }


@pytest.fixture
def panoramas(roots, tmp_path):
    return shutil.copytree(roots["360"], tmp_path / "panoramas")


def first_photo(capture):
    return [(view, x) for view, x in zip(capture.views, photos_of(capture), strict=True) if view.name.startswith("00")]


def share_shown(faces, directions):
    """How many faces show each direction of the first photo's camera."""
    counts = np.zeros(len(directions), int)
    for view, photo in faces:
        pixels, _, inside = locate(view.camera, POSES[0, :3, 3] + directions @ POSES[0, :3, :3].T)
        if photo.mask is not None:
            inside[inside] = photo.mask.numpy()[tuple(pixels[inside].astype(int).T[::-1])] > 0
        counts += inside
    return counts


@pytest.mark.parametrize(("kind", "count"), [("360", 6), ("circle", 5), ("cut circle", 5), ("full frame", 5)])
def test_faces_are_what_a_pinhole_would_see_and_show_each_ray_once(roots, kind, count):
    faces = first_photo(capture := opened(roots[kind]))
    assert len(faces) == count and not capture.warnings
    for view, photo in faces:
        k = view.camera
        true = np.array(rooms.photo(rooms.flat(k.width, k.height, k.fx, k.fy, k.cx, k.cy), np.linalg.inv(k.viewmat)))
        used = np.ones(true.shape[:2], bool) if photo.mask is None else photo.mask.numpy() > 0
        assert rooms.psnr(photo.color.permute(1, 2, 0).numpy()[used], true[used]) > 25
        assert photo.nbytes <= view.planes * k.width * k.height
    rays = LENSES[kind][0][3::7, 3::7].reshape(-1, 3) * [1, 1.0001, 1.0002]  # off the cube's edges
    counts = share_shown(faces, rays[np.isfinite(rays[:, 0])])
    assert counts.max() == 1 and counts.mean() > (0.999 if kind == "360" else 0.93)


@pytest.mark.parametrize("binary", [True, False])
def test_colmaps_panoramas_are_read_as_nerfstudios_are(panoramas, binary, pycolmap):
    wanted = opened(panoramas)
    (panoramas / "transforms.json").unlink()
    images = []
    for number, pose in enumerate(np.linalg.inv(POSES)):
        quaternion = np.roll(pycolmap.Rotation3d(pose[:3, :3]).quat, 1)
        images.append(
            ImageSpec(number + 1, f"{number:02}.jpg", 1, tuple(quaternion.tolist()), tuple(pose[:3, 3].tolist()))
        )
    write_model(
        panoramas / "sparse", [CameraSpec(1, "EQUIRECTANGULAR", 600, 300, (600, 300))], images, [], binary=binary
    )
    for ours, theirs in zip(opened(panoramas).views, wanted.views, strict=True):
        assert (ours.name, ours.lens) == (theirs.name, theirs.lens)
        np.testing.assert_allclose(ours.camera.viewmat, theirs.camera.viewmat, atol=1e-9)
    rays, camera = (
        np.random.default_rng(0).normal(size=(50, 3)),
        pycolmap.Reconstruction(panoramas / "sparse").camera(1),
    )
    np.testing.assert_allclose(np.transpose(ours.lens.project_rays(*rays.T)), camera.img_from_cam(rays), atol=1e-9)


def test_a_photo_is_decoded_once_for_all_its_faces(roots, monkeypatch):
    reads, read = [], loader.read_pixels
    monkeypatch.setattr(loader, "read_pixels", lambda view, size: reads.append(view.path) or read(view, size))
    for kind in ("360", "circle"):
        photos_of(opened(roots[kind]), 2)
    assert len(reads) == 2 * len(POSES)


def test_faces_are_held_out_together_and_share_their_exposure_and_pose(roots, tmp_path):
    capture = opened(roots["360"])
    names = [capture.views[view].name for view in split_views(None, capture)[1]]
    assert len(names) == 12 and set(map(photo_name, names)) == {"00.jpg", "08.jpg"}
    train(tmp_path / "run", capture=roots["360"], steps=20, downscale=4, holdout=8, exposure=True, refine_poses=True)
    manifest = RunFolder(tmp_path / "run").newest_checkpoint(pytest.fail).manifest
    values, looks = (
        np.reshape(manifest.corrections.values, (6, 9, -1)),
        np.reshape([x.look for x in manifest.views], (6, 9, -1)),
    )
    assert (np.ptp(values[0], axis=0) > 0).sum() >= 11 and not manifest.options["vignetting"]
    np.testing.assert_allclose(values, values[[0] * 6], atol=1e-12)
    np.testing.assert_allclose(looks, looks[[0] * 6], atol=1e-12)


def test_up_is_that_of_the_photos_and_not_of_their_faces(tmp_path):
    poses = POSES.copy()
    poses[:, :3, :3] = Rotation.from_euler("YX", [[5 * n, -40] for n in range(len(POSES))], degrees=True).as_matrix()
    poses[::2, :3, :3] = Rotation.from_euler("Y", 60, degrees=True).as_matrix() @ poses[::2, :3, :3]
    root = rooms.write_posed(tmp_path / "room", LENSES["circle"][0], poses, **LENSES["circle"][1])
    train(tmp_path / "run", capture=root, steps=2, downscale=4)
    np.testing.assert_allclose(load_model(tmp_path / "run").up, [0, -1, 0], atol=1e-6)


def test_the_tripod_a_common_mask_and_a_photos_own_all_count(panoramas, tmp_path):
    (panoramas / "masks").mkdir()
    for path, box in {
        panoramas / "masks" / "00.png": (28, 13, 32, 17),
        tmp_path / "operator.png": (0, 10, 5, 20),
    }.items():
        (mask := Image.new("L", (60, 30), 255)).paste(0, box)
        mask.save(path)
    capture = opened(panoramas, tripod=30, common_mask=tmp_path / "operator.png")
    directions = np.array([[0, 0, 1], [-0.2, 0, -1], [0.5, 1, 0], [0.2, 0, -1], [0.65, 1, 0], [0, -1, 0]])
    assert share_shown(first_photo(capture), directions).tolist() == [0, 0, 0, 1, 1, 1]
    assert capture.fingerprint != opened(panoramas).fingerprint and not capture.warnings
    assert len(opened(panoramas, tripod=60).views) == 5 * len(POSES)


def test_a_common_mask_may_move_but_another_one_makes_another_capture(panoramas, tmp_path):
    for name, box in {"a.png": (0, 10, 5, 20), "moved.png": (0, 10, 5, 20), "other.png": (9, 10, 14, 20)}.items():
        (mask := Image.new("L", (60, 30), 255)).paste(0, box)
        mask.save(tmp_path / name)
    a, moved, other = (opened(panoramas, common_mask=tmp_path / f"{x}.png") for x in ("a", "moved", "other"))
    assert a.fingerprint == moved.fingerprint != other.fingerprint


@pytest.mark.parametrize("kind", ["360", "circle"])
def test_a_marked_pixel_gives_its_ray_and_a_depth_map_its_surface(roots, tmp_path, kind):
    root, rays = shutil.copytree(roots[kind], tmp_path / "room"), LENSES[kind][0] @ POSES[0, :3, :3].T
    depths = rooms.distances(POSES[0, :3, 3], rays).min(-1) * (1 if kind == "360" else LENSES[kind][0][..., 2])
    (root / "depth").mkdir()
    Image.fromarray(np.nan_to_num(depths).astype(np.float32)).save(root / "depth" / "00.tif")
    views = views_by_photo(opened(root).views)["00.jpg"]
    for column, row in [(400, 330), (110, 300), (690, 340), (400, 40)]:
        view, slopes = rays_through("here", views, (np.array([[column, row]]) + 0.5) / 2)
        ray = np.append(slopes[0], 1) @ view.camera.viewmat[:3, :3]
        np.testing.assert_allclose(ray / np.linalg.norm(ray), rays[row, column], atol=1e-6)
    for view in views:
        places, depths = from_map(view)
        points = unproject(view.camera, places * (view.camera.width, view.camera.height), depths)
        assert len(points) > 100 and np.abs((np.abs(points) / rooms.HALF).max(1) - 1).max() < 0.03


def test_the_kind_of_lens_is_told_from_the_photos_alone(roots):
    notes = {kind: open_as_it_is(root / "images", Config()).notes[0] for kind, root in roots.items()}
    assert notes["360"] == "9 panoramas are cut into 54 pinhole views."
    assert notes["circle"] == notes["cut circle"] == "9 wide-angle photos are cut into 45 pinhole views."
    assert len(open_as_it_is(roots["360"] / "images", Config(lens="ordinary")).views) == 9
    greys = [read_thumbnail(path) for path in sorted((SAMPLE / "images").iterdir())]
    assert find_circle(greys[::8]) is None and not any(wraps_round(grey[:192]) for grey in greys)


def test_a_plain_backdrop_is_no_panorama():
    down, across = np.mgrid[-1:1:192j, -1:1:384j]
    studio = 235 - 45 * across**2 - 10 * down**2 + np.random.default_rng(0).normal(0, 0.7, down.shape)
    assert not wraps_round(np.where(np.hypot(2 * across, down) < 0.6, 30, studio))


def test_tags_tell_whole_panoramas_from_parts_and_two_circles_are_refused(tmp_path):
    rooms.write_photos(tmp_path / "a", rooms.flat(200, 100, 99), POSES[:3], xmp=rooms.XMP % b"")
    part = b'GPano:CroppedAreaImageWidthPixels="200" GPano:FullPanoWidthPixels="900"'
    rooms.photo(rooms.flat(200, 100, 99), POSES[4]).save(tmp_path / "a" / "sweep.jpg", xmp=rooms.XMP % part)
    rooms.photo(rooms.flat(160, 90, 99), POSES[5]).save(tmp_path / "a" / "reframed.jpg", xmp=rooms.XMP % b"")
    capture = open_as_it_is(tmp_path / "a", Config())
    assert len(capture.views) == 3 * 6 + 1 and "(sweep.jpg) are panoramas of only part" in capture.warnings[0]
    rooms.write_photos(tmp_path / "b", np.tile(rooms.fisheye(200, 200, 60), (1, 2, 1)), POSES[:3])
    with pytest.raises(InputError, match=r"two fisheye circles(.|\n)*equirectangular"):
        open_as_it_is(tmp_path / "b", Config())


def test_inspect_counts_photos_and_views(roots, capfd):
    assert "Photos    9 usable, as 54 views of 174x174; 42 to" in run_splat(capfd, "inspect", roots["360"])[1]
