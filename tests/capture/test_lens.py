import math

import numpy as np
import pytest

from splatapp.capture.lens import LENS_MODELS
from splatapp.capture.reconstruction import find_lens_model, make_lens
from splatapp.capture.undistort import MAX_FIELD_OF_VIEW_DEGREES, fit_pinhole
from tests.capture.builders import EVERY_MODEL, CameraSpec

AWKWARD = [
    CameraSpec(1, "FOV", 160, 120, (130, 126, 83, 57, 0.005)),
    CameraSpec(1, "SIMPLE_RADIAL", 160, 120, (100, 80, 60, -0.3)),  # turns back inside the photo
    CameraSpec(1, "SIMPLE_RADIAL", 160, 120, (300, -20, 130, 0.1)),  # a crop without its principal point
    CameraSpec(1, "SIMPLE_FISHEYE", 160, 160, (45, 80, 80)),  # 204 degrees
]


def lens_of(spec):
    return make_lens("test", find_lens_model("test", spec.model), spec.width, spec.height, spec.params)


def landing_of_pixel_centres(lens, pinhole):
    x, y = np.meshgrid(np.arange(pinhole.width) + 0.5, np.arange(pinhole.height) + 0.5)
    return lens.project((x - pinhole.cx) / pinhole.fx, (y - pinhole.cy) / pinhole.fy)


def test_the_table_has_all_of_colmaps_models_under_their_ids(pycolmap):
    assert [spec.model for spec in EVERY_MODEL] == [model.name for model in LENS_MODELS]
    assert [int(getattr(pycolmap.CameraModelId, model.name)) for model in LENS_MODELS] == list(range(17))


@pytest.mark.parametrize("spec", EVERY_MODEL + AWKWARD, ids=lambda spec: spec.model)
def test_projection_matches_colmap(pycolmap, spec):
    rays = np.ones((500, 3))
    rays[:, :2] = np.random.default_rng(0).uniform(-1.5, 1.5, (500, 2))
    rays[:2, :2] = [[0, 0], [1e-5, -1e-5]]
    oracle = pycolmap.Camera(model=spec.model, width=spec.width, height=spec.height, params=spec.params)
    pixels = np.stack(lens_of(spec).project(rays[:, 0], rays[:, 1]), axis=-1)
    np.testing.assert_allclose(pixels, oracle.img_from_cam(rays), rtol=0, atol=1e-8)


@pytest.mark.parametrize("spec", EVERY_MODEL + AWKWARD, ids=lambda spec: spec.model)
def test_the_pinhole_has_no_blank_or_folded_pixels(spec):
    lens = lens_of(spec)
    x, y = landing_of_pixel_centres(lens, fit_pinhole(lens).pinhole)
    assert 0 < x.min() < x.max() < lens.width and 0 < y.min() < y.max() < lens.height
    assert (np.diff(x, axis=1) > 0).all() and (np.diff(y, axis=0) > 0).all()


@pytest.mark.parametrize("spec", EVERY_MODEL, ids=lambda spec: spec.model)
def test_the_pinhole_reaches_an_edge_and_keeps_the_principal_point_and_pixel_shape(spec):
    lens = lens_of(spec)
    pinhole = fit_pinhole(lens).pinhole
    x, y = landing_of_pixel_centres(lens, pinhole)
    assert min(x.min(), y.min(), lens.width - x.max(), lens.height - y.max()) < 1
    assert (pinhole.cx, pinhole.cy, pinhole.width, pinhole.height) == (83, 57, 160, 120)
    assert pinhole.fx / pinhole.fy == pytest.approx(lens.fx / lens.fy)


def test_zero_distortion_changes_nothing_however_wide():
    lens = lens_of(CameraSpec(1, "OPENCV", 160, 120, (20, 21, 70, 50, 0, 0, 0, 0)))
    assert fit_pinhole(lens).pinhole == lens


def test_a_wide_fisheye_is_capped_and_its_loss_measured():
    lens = lens_of(AWKWARD[-1])
    fit = fit_pinhole(lens)
    half_angle = math.atan(80 / fit.pinhole.fx)
    assert 2 * math.degrees(half_angle) == pytest.approx(MAX_FIELD_OF_VIEW_DEGREES, abs=0.01)
    x, y = np.meshgrid(*[np.linspace(-80, 80, 800) / 45] * 2)
    angle = np.hypot(x, y)
    seen = (angle < math.pi / 2) & (np.tan(angle) / angle * np.maximum(abs(x), abs(y)) < math.tan(half_angle))
    assert fit.coverage == pytest.approx(seen.mean(), abs=0.005)
