"""Poses from 360 and fisheye photos and videos, with COLMAP itself."""

import numpy as np
import pytest
from PIL import Image

from splatapp.capture.capture import open_capture
from splatapp.capture.point_cloud import Cloud
from splatapp.capture.sfm.lenses import FISHEYE, ORDINARY, SPHERE, Fit, second_guesses
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.faces import looks_ahead
from splatapp.export.aligning.similarity import fitted, misses
from splatapp.train.init.frame import refuse_other_frame
from tests.capture import rooms
from tests.capture.dialects import write_video

POSES = rooms.walk(8)


def error_of(capture, poses=POSES):
    places = np.array([view.camera.position for view in capture.views if looks_ahead(view.name)])
    return misses(fitted(places, poses[:, :3, 3]), places, poses[:, :3, 3]).max()


def test_two_360_videos_are_posed_together_and_an_init_must_lie_on_their_scene(tmp_path):
    frames = [np.array(rooms.photo(rooms.sphere(900), pose)) for pose in POSES]
    (videos := tmp_path / "videos").mkdir()
    write_video(videos / "a.mp4", frames[:5]), write_video(videos / "b.mov", frames[5:])
    (mask := Image.new("L", (90, 45), 255)).paste(0, (0, 20, 4, 45))
    mask.save(tmp_path / "operator.png")
    capture = open_capture(videos, Config(tripod=20, common_mask=tmp_path / "operator.png"))
    assert len(capture.views) == 48 and capture.views[5].name == "b.mov/000000.jpg/front" and error_of(capture) < 0.01
    mask = np.array(Image.open(capture.views[0].mask.path))
    assert mask[[0, 30, 39, 40], [1, 1, 50, 50]].tolist() == [255, 0, 255, 0]

    rays = rooms.sphere(100).reshape(-1, 3)
    walls = rays * rooms.distances(np.zeros(3), rays).min(-1, keepdims=True)
    to_ours = fitted(POSES[:, :3, 3], np.array([view.camera.position for view in capture.views[:8]]))
    for points in (to_ours(walls), to_ours(walls[walls[:, 0] > 2.5])):
        refuse_other_frame(tmp_path, Cloud(points, None), capture)
    for points in (walls, to_ours(1.2 * walls), to_ours(np.random.default_rng(0).normal(size=(99_999, 3)) * 3)):
        with pytest.raises(InputError, match="does not lie on the scene"):
            refuse_other_frame(tmp_path, Cloud(points, None), capture)


@pytest.mark.parametrize("lens", [(520, 520, 150), (520, 340, 230)], ids=["circle", "full frame"])
def test_a_fisheye_is_found_and_calibrated(tmp_path, lens):
    poses = rooms.walk(10, 0.3)
    capture = open_capture(rooms.write_photos(tmp_path / "photos", rooms.fisheye(*lens), poses))
    assert capture.views[0].lens.model.name == FISHEYE and capture.views[0].face and error_of(capture, poses) < 0.01
    assert capture.views[0].lens.fx == pytest.approx(lens[2], rel=0.01)


def test_only_a_lens_that_fits_badly_is_tried_again():
    first = {"1": Fit(ORDINARY, 800, 600, [960, 400, 300, 0]), "2": Fit(SPHERE, 800, 400, [800, 400])}

    def again(k, failed=False, may_swap=True):
        fitted = {"1": first["1"]._replace(params=[500, 400, 300, k])}
        return {key: fit.model for key, fit in second_guesses(first, fitted, failed, may_swap).items()}

    assert again(-0.03) == again(0.2) == again(-0.2, may_swap=False) == {}
    assert again(-0.2) == again(0, failed=True) == {"1": FISHEYE}
