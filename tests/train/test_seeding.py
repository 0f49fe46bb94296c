import threading

import numpy as np
import pytest
import torch
from PIL import Image

from data.still_life.scene import SCENE_SIZE, surface_distance
from splatapp.capture.capture import open_capture
from splatapp.capture.images.loader import PhotoLoader
from splatapp.config.options import Config
from splatapp.core.camera import Camera, locate
from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC, from_params
from splatapp.core.model import Model
from splatapp.core.params import MEANS, SH
from splatapp.formats.splat_files import write_splat_file
from splatapp.train.init import seeds as seeding
from splatapp.train.init.frusta import count_frusta
from splatapp.train.init.stereo import FAR, DepthMap
from splatapp.train.init.votes import TOLERANCE, count_votes
from splatapp.train.setup.coordinates import training_coordinates
from tests import support
from tests.capture.dialects import write_ply_cloud
from tests.support import SAMPLE, metrics_of, tiny_trainer, train, train_until
from tests.train.captures import moved_sample


def test_stereo_seeds_lie_on_the_true_surface_or_out_of_the_way():
    trainer = tiny_trainer(stereo_seeds=1, max_gaussians=5000, downscale=3)
    coordinates, means = trainer.scene.coordinates, trainer.state.shard.params[:, MEANS].double().numpy()
    near = means[np.linalg.norm(means, axis=1) < FAR / 2]
    distances = np.abs(surface_distance(near * coordinates.unit + coordinates.centre))
    assert len(means) == 5000 and len(near) > 4000 and np.median(distances) < 0.005 * SCENE_SIZE
    assert np.quantile(trainer.scene.camera_distances(means), 0.005) > 0.25


def test_without_points_or_stereo_there_is_nothing_to_start_from(tmp_path):
    with pytest.raises(InputError, match=r"no points.*stereo_seeds"):
        tiny_trainer(capture=moved_sample(tmp_path, points=0), stereo_seeds=0)


def seeds_in_capture(trainer):
    coordinates = trainer.scene.coordinates
    return trainer.state.shard.params[:, MEANS].double().numpy() * coordinates.unit + coordinates.centre


def test_without_points_the_seeds_still_find_the_surface(tmp_path):
    trainer = tiny_trainer(capture=moved_sample(tmp_path, points=0), max_gaussians=3000, downscale=7)
    assert np.median(np.abs(surface_distance(seeds_in_capture(trainer)))) < 0.01 * SCENE_SIZE


def test_without_points_the_unit_is_the_distance_to_where_cameras_aim_or_follows_their_spacing():
    cameras, nothing = [view.camera for view in open_capture(SAMPLE).views], np.zeros((0, 3))
    true = training_coordinates(cameras, open_capture(SAMPLE).points).unit
    assert training_coordinates(cameras[:8], nothing).unit == pytest.approx(true, rel=0.3)
    lens = {"fx": 50, "fy": 50, "cx": 25, "cy": 25, "width": 50, "height": 50}
    survey = [Camera(viewmat=np.eye(4) + step * np.eye(4, k=3), **lens) for step in range(150)]
    assert training_coordinates(survey, nothing).unit == 16


def test_no_seed_lies_where_the_photos_are_transparent(tmp_path, monkeypatch):
    """Each photo keeps only the outline of a ball on the table."""
    monkeypatch.setattr(support, "open_capture", lambda path, *_: open_capture(path, Config(masks="empty")))
    centre, radius = np.array([0, 0, 0.2]), 0.4
    for view in open_capture(moved_sample(tmp_path)).views:
        ((x, y),), (depth,), _ = locate(view.camera, centre[None])
        rows, columns = np.indices((84, 112)) * 4 + 2
        (tmp_path / "masks").mkdir(exist_ok=True)
        outline = np.hypot(columns - x, rows - y) < view.camera.fx * radius / depth
        Image.fromarray(outline).save(tmp_path / "masks" / f"{view.name}.png")
    seeds = seeds_in_capture(tiny_trainer(capture=tmp_path, masks="empty", max_gaussians=4000, downscale=7))
    assert len(seeds) > 500 and np.linalg.norm(seeds - centre, axis=1).max() < 2 * radius


def test_a_georeferenced_scan_is_cleaned_thinned_and_coloured_from_the_photos(tmp_path):
    shift, capture = np.array([4.2e5, 5.3e6, 300]), open_capture(SAMPLE)
    on_table = np.linalg.norm(capture.points, axis=1) < 1.2
    strays = np.array([[0, 0, 1.5], [1.8, 0, 0.6], [0, -1.8, 0.6]])
    scan = write_ply_cloud(tmp_path / "scan.ply", np.r_[capture.points[on_table], strays] + shift)
    options = {
        "capture": moved_sample(tmp_path / "capture", shift=shift, points=0),
        "init": scan,
        "max_gaussians": 1000,
    }
    trainer = tiny_trainer(**options, stereo_seeds=0.001)
    seeds = seeds_in_capture(trainer) - shift
    # One seed is from stereo. The others are means of voxels, about 0.1 wide; the strays are much farther off.
    assert len(seeds) == 601 and np.sort(np.abs(surface_distance(seeds)))[-2] < 0.1 < surface_distance(strays).min()
    true = capture.colors[np.linalg.norm(capture.points - seeds[:, None], axis=2).argmin(1)]
    found = 0.5 + SH_DC * trainer.state.shard.params[:, SH : SH + 3].numpy()
    assert np.corrcoef(true.ravel(), found.ravel())[0, 1] > 0.5
    with pytest.raises(InputError, match=r"scan\.ply: no photo faces.*\n.*same coordinates"):
        tiny_trainer(init=write_ply_cloud(scan, capture.points + np.array([0, 0, 1e4])))


def test_a_splat_file_is_taken_whole_at_any_degree_and_origin_and_within_the_budget(tmp_path):
    first = tiny_trainer(stereo_seeds=0, sh_degree=1, downscale=12)
    params, origin = first.state.shard.params, (10.0, -20.0, 30.0)
    params[:, MEANS.stop : SH + 12] += 0.1 * torch.randn(
        len(params), SH + 9, generator=torch.Generator().manual_seed(0)
    )
    gaussians = from_params(Coordinates(origin).params(params, first.scene.coordinates))
    write_splat_file(tmp_path / "old.ply", Model(gaussians=gaussians, origin=origin), pytest.fail)
    again = from_params(tiny_trainer(init=tmp_path / "old.ply", downscale=12).state.shard.params)
    expected = from_params(params)
    rows = torch.cdist(again.sh[:, :4].flatten(1), expected.sh.flatten(1)).argmin(1)
    assert len(set(rows.tolist())) == len(params) and not again.sh[:, 4:].any()
    for name in ("means", "log_scales", "logit_opacities"):
        torch.testing.assert_close(getattr(again, name), getattr(expected, name)[rows], atol=1e-5, rtol=0)
    assert len(tiny_trainer(init=tmp_path / "old.ply", max_gaussians=100, sh_degree=0, downscale=12).state.shard) == 100

    options = {"init": tmp_path / "old.ply", "steps": 10, "downscale": 12}
    train_until(tmp_path / "run", 5, **options)
    (tmp_path / "old.ply").unlink()
    train(tmp_path / "run", **options)
    assert metrics_of(tmp_path / "run")["steps"] == 10


@pytest.mark.parametrize(("name", "cause"), [("absent.xyz", "No such file"), ("scan.e57", "takes a point cloud or")])
def test_a_wrong_init_is_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        tiny_trainer(init=tmp_path / name, downscale=12)


@pytest.mark.parametrize(("views", "count"), [(48, 2500), (0, 3), (2, 0)])
def test_frusta_are_counted_as_cameras_locate_points(views, count):
    cameras = [view.camera for view in open_capture(SAMPLE).views[:views]]
    points = np.random.default_rng(0).normal(0, 3, (count, 3))
    expected = sum((locate(camera, points)[2] for camera in cameras), np.zeros(count, int))
    assert count_frusta(cameras, points).tolist() == expected.tolist()


def test_votes_are_counted_as_cameras_locate_points():
    rng, maps = np.random.default_rng(0), []
    points, expected = rng.normal(0, 2, (3000, 3)), np.zeros((2, 3000), int)
    points[::50] = np.nan
    for camera in (view.camera.resized(20, 15) for view in open_capture(SAMPLE).views[::8]):
        inverse_depth, empty = rng.choice([0.2, 0.3, np.nan], (15, 20)), rng.random((15, 20)) < 0.1
        maps.append(DepthMap(camera, None, inverse_depth, 0.03, None, empty, np.zeros((15, 20))))
        pixels, depths, inside = locate(camera, points)
        columns, rows = pixels[inside].astype(int).T
        in_front = (1 / depths[inside] - inverse_depth[rows, columns]) / 0.03
        expected[:, inside] += [np.abs(in_front) <= TOLERANCE, (in_front > 2 * TOLERANCE) | empty[rows, columns]]
    assert expected.sum(1).min() > 100 and np.array_equal(count_votes(points, maps), expected)


@pytest.fixture
def late_photo(monkeypatch):
    """The last photo to load, which is held out, is not decoded until stereo has ended."""
    name, fused, load, fuse = open_capture(SAMPLE).views[40].name, threading.Event(), PhotoLoader.__call__, seeding.fuse

    def delay(error=None):
        def slow_load(loader, view, camera):
            if view.name == name:
                assert fused.wait(60)
                if error:
                    raise error
            return load(loader, view, camera)

        monkeypatch.setattr(PhotoLoader, "__call__", slow_load)
        monkeypatch.setattr(seeding, "fuse", lambda *arguments: (fuse(*arguments), fused.set())[0])

    return delay


def test_stereo_runs_while_photos_load_and_gives_the_same_seeds(late_photo):
    expected = tiny_trainer(downscale=12).state.shard.params
    late_photo()
    assert torch.equal(tiny_trainer(downscale=12).state.shard.params, expected)


def test_damage_that_is_found_after_seeding_still_stops_the_run_before_it_trains(late_photo, tmp_path):
    late_photo(InputError("a damaged photo"))
    threads = set(threading.enumerate())
    with pytest.raises(InputError, match="a damaged photo"):
        train(tmp_path / "run", downscale=12)
    assert not (tmp_path / "run" / "curves.jsonl").exists()
    assert not [thread for thread in set(threading.enumerate()) - threads if thread.name.startswith("photos")]
