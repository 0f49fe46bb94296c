import numpy as np
import pytest

from data.still_life.scene import SCENE_SIZE, surface_distance
from splatapp.core.errors import InputError
from splatapp.core.table import MEANS
from splatapp.train.seeding.stereo import FAR
from tests.support import tiny_training
from tests.train.captures import moved_sample


def test_stereo_seeds_lie_on_the_true_surface_or_out_of_the_way():
    training = tiny_training(stereo_seeds=1, max_gaussians=5000, downscale=3)
    coordinates, means = training.scene.coordinates, training.shard.table[:, MEANS].double().numpy()
    near = means[np.linalg.norm(means, axis=1) < FAR / 2]
    distances = np.abs(surface_distance(near * coordinates.unit + coordinates.centre))
    assert len(means) == 5000 and len(near) > 4000 and np.median(distances) < 0.005 * SCENE_SIZE
    assert np.quantile(training.scene.camera_distances(means), 0.005) > 0.25


def test_without_points_or_stereo_there_is_nothing_to_start_from(tmp_path):
    with pytest.raises(InputError, match=r"no points.*stereo_seeds"):
        tiny_training(capture=moved_sample(tmp_path, points=0), stereo_seeds=0)
