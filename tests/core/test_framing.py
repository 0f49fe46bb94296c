from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splatapp.core.camera import Camera
from splatapp.core.framing import FILE_UP, frame_model, up_from_cameras
from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Model, Viewpoint
from splatapp.render.renderer import Renderer
from splatapp.viewer.display.layout import layout

UP = np.array([0.0, 0.0, 1.0])
RING = np.array([[np.cos(angle), np.sin(angle), 0.0] for angle in np.linspace(0, 2 * np.pi, 24, endpoint=False)])


def camera_at(position, forward, top=UP):
    forward = np.divide(forward, np.linalg.norm(forward))
    right = np.cross(forward, top) / np.linalg.norm(np.cross(forward, top))
    viewmat = np.eye(4)
    viewmat[:3, :3] = right, np.cross(forward, right), forward
    viewmat[:3, 3] = -viewmat[:3, :3] @ position
    return Camera(viewmat=viewmat, fx=30, fy=30, cx=16, cy=12, width=32, height=24)


def model_of(points, sizes=0.02, cameras=()):
    count = len(points)
    gaussians = Gaussians(
        means=torch.tensor(points, dtype=torch.float32),
        log_scales=torch.tensor(np.log(sizes) * np.ones(count), dtype=torch.float32)[:, None].repeat(1, 3),
        quats=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
        logit_opacities=torch.full((count,), 3.0),
        sh=torch.ones(count, 1, 3),
    )
    return Model(gaussians=gaussians, views=tuple(Viewpoint(name="", camera=x, held_out=False) for x in cameras))


def shell(count, radius):
    points = np.random.default_rng(count).normal(size=(count, 3))
    return radius * points / np.linalg.norm(points, axis=1, keepdims=True)


PATHS = {
    "orbit": [camera_at(3 * x + 2 * UP, -3 * x - 2 * UP) for x in RING],
    "arc": [camera_at(3 * x + UP, -3 * x - UP) for x in RING[:6]],
    "on its side": [camera_at(3 * x + UP, -3 * x - UP, np.cross(UP, x)) for x in RING],
    "panorama": [camera_at(np.zeros(3), x) for x in RING],
    "street": [camera_at((0, y, 0), (0.02 * (-1) ** y, 1, 0)) for y in range(10)],
    "drone": [camera_at((x, y, 5), -UP, (0, (-1) ** x, 0)) for x in range(4) for y in range(6)],
}


@pytest.mark.parametrize("path", PATHS)
def test_up_is_found_in_any_coordinates(path):
    for turn in Rotation.random(4, random_state=0).as_matrix():
        back = np.eye(4)
        back[:3, :3] = turn.T
        cameras = [replace(camera, viewmat=camera.viewmat @ back) for camera in PATHS[path]]
        assert up_from_cameras(cameras) @ turn @ UP > 0.999


def test_an_orbit_frames_its_small_subject_and_not_the_room_behind():
    framing = frame_model(model_of(np.concatenate([shell(50, 0.3), shell(5000, 12)]), cameras=PATHS["orbit"]))
    assert np.allclose(framing.centre, 0, atol=1e-6)
    assert framing.radius == pytest.approx(13**0.5 * 12 / 30)


def test_a_flight_frames_the_ground_that_it_covers():
    ground = np.random.default_rng(0).uniform((-5, -5, 0), (8, 10, 0), (5000, 3))
    framing = frame_model(model_of(ground, cameras=PATHS["drone"]))
    assert np.allclose(framing.centre, (1.5, 2.5, 0), atol=0.1)
    assert 3 < framing.radius < 6


def test_a_panorama_is_as_large_as_what_it_sees():
    assert 5 < frame_model(model_of(shell(2000, 5), cameras=PATHS["panorama"])).radius < 8


def test_without_cameras_an_object_is_framed_whole_despite_outliers():
    framing = frame_model(model_of(np.concatenate([shell(2000, 2) + 7, shell(20, 1e6), np.full((5, 3), np.nan)])))
    assert np.allclose(framing.centre, 7, atol=0.05)
    assert framing.radius == pytest.approx(2, rel=0.05)
    assert tuple(framing.up) == FILE_UP


def test_without_cameras_a_scene_is_framed_on_its_fine_detail():
    points, sizes = np.concatenate([shell(800, 1) + 3, shell(4000, 20)]), np.repeat([0.01, 0.3], [800, 4000])
    framing = frame_model(model_of(points, sizes))
    assert np.linalg.norm(framing.centre - 3) < 1
    assert 1 < framing.radius < 3


@pytest.mark.parametrize("outward", [(1, 0, 0), (-1, 0, 0), (0.6, 0, 0.8), (0, -1, 0)])
def test_without_cameras_a_wall_or_a_floor_is_seen_from_its_subjects_side(outward):
    sheet = np.random.default_rng(0).uniform(-5, 5, (4000, 3))
    sheet -= np.outer(sheet @ outward, outward)
    model = model_of(np.concatenate([shell(800, 0.7) + outward, sheet]), np.repeat([0.01, 0.1], [800, 4000]))
    told = layout(model)
    tilt, axes = np.radians(told["elevation"]), told["alignment"]
    assert (np.cos(tilt) * np.array(axes["ahead"]) - np.sin(tilt) * np.array(axes["up"])) @ outward < -0.6


@pytest.mark.parametrize("count", [0, 1, 30])
def test_a_scene_without_extent_still_has_a_frame(count):
    framing = frame_model(model_of(np.ones((count, 3))))
    assert framing.radius == 1
    assert np.isfinite(framing.centre).all()


@pytest.mark.parametrize("zoom", [1e-4, 1e3])
def test_the_painter_draws_a_scene_alike_at_any_size(engine, zoom):
    def frame(scale):
        renderer = Renderer(model_of(scale * shell(200, 1), 0.1 * scale), engine)
        return renderer.draw(camera_at((0, -3 * scale, 0), (0, 1, 0)), depth=True)

    usual, zoomed = frame(1), frame(zoom)
    assert 2 < usual.depth[12, 16] < 3
    assert (usual.depth[0, 0], usual.alpha[0, 0]) == (0, 0)
    assert torch.allclose(zoomed.color, usual.color, atol=1e-2)
    assert zoomed.depth[12, 16] / zoom == pytest.approx(float(usual.depth[12, 16]), rel=1e-3)


def test_the_painter_hides_and_recolours_gaussians(engine):
    renderer, camera = Renderer(model_of([[-1, 0, 0], [1, 0, 0]], 0.3), engine), camera_at((0, -3, 0), (0, 1, 0))
    before = renderer.draw(camera).color.clone()
    color = renderer.draw(camera, shown=torch.tensor([False, True]), colors=torch.eye(3)[:2]).color
    assert color[:, :, :12].max() == color[[0, 2]].max() == 0
    assert color[1, 12, 26] > 0.8
    assert torch.equal(renderer.draw(camera).color, before)
