"""Paths that the user sets, and paths that keep out of the scene."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from splatapp.core.camera import locate
from splatapp.core.model import concatenated
from splatapp.export.paths.keyframes import through_keyframes
from splatapp.export.paths.orbit import OrbitChoices, orbit
from splatapp.export.paths.path import video_lens
from splatapp.export.paths.tour import through_cameras
from splatapp.formats.splat_files import write_splat_file
from splatapp.runs.edits import Edits
from tests.export.models import UTM, ball, looking_at, moved, ring, run_splat, sheet

Z_UP = (0.0, 0.0, 1.0)


def gap_to(obstacle, path):
    return KDTree(obstacle.gaussians.means.numpy()).query(path.positions)[0].min()


@pytest.mark.parametrize("loops", [False, True])
def test_a_saved_path_passes_through_each_keyframe_with_a_level_horizon(loops):
    model, cameras = ball(origin=UTM, up=Z_UP), [looking_at(x) for x in [(4, 0, 1), (0, 3, 2), (-5, -1, 0)]]
    keyframes = [
        {"position": x.position + UTM, "forward": x.viewmat[2, :3], "fov": fov}
        for x, fov in zip(cameras, (40, 60, 50), strict=True)
    ]
    path = through_keyframes(model, Edits(keyframes=keyframes, path_loops=loops))
    frames = path.cameras(video_lens(model), 1000)
    for camera, keyframe in zip(cameras, keyframes, strict=True):
        nearest = min(frames, key=lambda frame, camera=camera: np.linalg.norm(frame.position - camera.position))
        np.testing.assert_allclose(nearest.viewmat, camera.viewmat, atol=0.02)
        assert np.degrees(2 * np.arctan(nearest.height / nearest.fy / 2)) == pytest.approx(keyframe["fov"], abs=0.2)
    assert max(abs(frame.viewmat[0, 2]) for frame in frames) < 1e-3
    assert np.allclose(path.positions[0], path.positions[-1]) == loops


def test_an_orbit_takes_its_centre_distance_height_and_arc():
    path = orbit(ball(views=ring(), origin=UTM, up=Z_UP), OrbitChoices(tuple(np.add(UTM, (0, 0, 1))), 6, 30, -90))
    offsets = path.positions - (0, 0, 1)
    np.testing.assert_allclose(np.linalg.norm(offsets, axis=1), 6)
    np.testing.assert_allclose(offsets[:, 2], 3)
    assert np.cross(offsets[0], offsets[-1])[2] == pytest.approx(-27) and not path.loops


def test_an_orbit_swerves_round_a_hedge():
    hedge, views = moved(ball(), (0, 4, 1.5), 0.9), ring(24)
    views = tuple(view for view in views if np.linalg.norm(view.camera.position - (0, 4, 1.5)) > 1.6)
    model = replace(concatenated([sheet(Z_UP, 14), moved(ball(), Z_UP), hedge]), views=views, up=Z_UP)
    assert gap_to(hedge, orbit(model, OrbitChoices(distance=4.1, arc=720))) < 0.1
    assert gap_to(hedge, orbit(model, OrbitChoices(arc=720))) > 0.3


def test_a_tour_goes_round_what_stands_between_two_photos():
    building, views = moved(ball(4000), (0, 0, 1.5), 2.5), ring(24)
    order = [*range(12), *range(23, 11, -1)]  # The photographer walked back, and began again on the other side.
    views = tuple(replace(views[index], name=f"{place}.jpg") for place, index in enumerate(order))
    model = replace(concatenated([sheet(Z_UP, 14), building]), views=views, up=Z_UP)
    assert np.linalg.norm(through_cameras(model).positions - (0, 0, 1.5), axis=1).min() > 3


@pytest.mark.parametrize("make", [orbit, through_cameras])
def test_a_lone_object_stays_in_the_middle(make):
    model = replace(moved(ball(), (0.6, 0.2, 0), 0.5), views=ring(), up=Z_UP)
    for camera in make(model).cameras(video_lens(model), 40):
        pixels, _, inside = locate(camera, model.gaussians.means.numpy())
        assert inside.all() and np.abs(pixels.mean(0) - (32, 24)).max() < 1


def test_frames_can_be_transparent_but_a_video_cannot(tmp_path, capfd):
    write_splat_file(path := tmp_path / "a.ply", ball(), pytest.fail)
    flags = ["--background", "transparent", "--size", "64x64", "--seconds", 0.1]
    assert run_splat(capfd, "render", path, tmp_path / "frames", *flags)[0] == 0
    frame = np.array(Image.open(min((tmp_path / "frames").iterdir())))
    edge = frame[(frame[..., 3] > 60) & (frame[..., 3] < 200)]
    assert (frame[0, 0, 3], frame[32, 32, 3]) == (0, 255)
    assert edge[:, :3].astype(int).sum(1).min() > 295  # no dark fringe
    assert "cannot be transparent" in run_splat(capfd, "render", path, tmp_path / "a.mp4", *flags)[2]


def test_a_video_that_is_not_h264_warns_of_quicktime(tmp_path, capfd):
    write_splat_file(path := tmp_path / "a.ply", ball(), pytest.fail)
    status, said, warned = run_splat(capfd, "render", path, tmp_path / "a.mp4", "--size", "65x49", "--seconds", 0.1)
    assert status == 0 and "VP9" in said and "QuickTime does not" in warned


def test_a_sharp_turn_does_not_swing_a_long_leg_wide():
    keyframes = [
        {"position": (x, y, 0), "forward": (1, 0, 0), "fov": 50} for x, y in [(0, 0), (4, 0), (4, 0.5), (3.7, 0.7)]
    ]
    assert through_keyframes(ball(up=Z_UP), Edits(keyframes=keyframes)).positions[:, 1].min() > -0.1
