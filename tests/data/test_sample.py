import numpy as np
import pytest
from PIL import Image

from data.still_life import cameras, scene
from data.still_life.colmap import write_model
from data.still_life.shading import hit_points, photograph
from data.still_life.sparse import sparse_points


@pytest.fixture(scope="module")
def pycolmap():
    # After numpy: imported first, pycolmap makes Pillow's PNG writer abort.
    return pytest.importorskip("pycolmap")


@pytest.fixture(scope="module")
def model(pycolmap, sample):
    return pycolmap.Reconstruction(sample / "sparse" / "0")


def test_data_is_under_3_mb(sample):
    files = [path for path in sample.parent.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert sum(path.stat().st_size for path in files) < 3_000_000


def test_model_describes_the_photos(model, sample):
    (camera,) = model.cameras.values()
    assert camera.model.name == "PINHOLE"
    photos = sorted((sample / "images").iterdir())
    assert [path.name for path in photos] == sorted(image.name for image in model.images.values())
    for path in photos:
        with Image.open(path) as photo:
            assert photo.size == (camera.width, camera.height)


def test_points_reproject_onto_their_keypoints(model):
    assert model.num_points3D() >= 4000
    for point_id, point in model.points3D.items():
        assert point.track.length() >= 3
        for element in point.track.elements:
            image = model.images[element.image_id]
            keypoint = image.points2D[element.point2D_idx]
            assert keypoint.point3D_id == point_id
            assert np.linalg.norm(image.project_point(point.xyz) - keypoint.xy) < 1e-6


def test_points_lie_on_the_true_surface(model):
    points = np.array([point.xyz for point in model.points3D.values()])
    assert scene.surface_distance(points).max() < 2e-5


def test_keypoints_see_their_points_unoccluded(model):
    for view in cameras.orbit():
        keypoints = model.find_image_with_name(view.name).points2D
        hits, _ = hit_points(view, view.rays(np.array([keypoint.xy for keypoint in keypoints])))
        points = [model.points3D[keypoint.point3D_id].xyz for keypoint in keypoints]
        np.testing.assert_allclose(hits, points, atol=1e-3)


def test_surface_distance_at_known_places():
    above_table, inside_table, above_floor = ((-1.0, 0.4, 0.05), (-1.0, 0.4, -0.02), (2.5, 0, scene.FLOOR + 0.3))
    distances = scene.surface_distance([above_table, inside_table, above_floor])
    np.testing.assert_allclose(distances, [0.05, 0.02, 0.3])
    with pytest.raises(ValueError, match="shape"):
        scene.surface_distance(np.zeros((4, 2)))


def test_writer_keeps_every_point(pycolmap, tmp_path):
    views = cameras.orbit()[:9]
    points = sparse_points(views, np.random.default_rng(1))
    write_model(tmp_path, views, points)
    written = pycolmap.Reconstruction(tmp_path)
    written.update_point_3d_errors()
    assert written.num_points3D() == len(points) > 0
    assert written.compute_mean_reprojection_error() < 1e-6


def test_retraced_patch_matches_the_photo(sample):
    view = cameras.orbit()[0]
    traced = Image.fromarray(photograph(view, columns=range(160, 256), rows=range(96, 160)))
    # Brightness only, because JPEG stores colour at half resolution.
    with Image.open(sample / "images" / view.name) as photo:
        stored = np.asarray(photo.crop((160, 96, 256, 160)).convert("L"), dtype=float)
    assert np.abs(np.asarray(traced.convert("L")) - stored).mean() < 6  # a one-pixel shift gives 20
