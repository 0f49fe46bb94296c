"""Camera paths, frames and the MP4."""

import base64
from dataclasses import replace

import av
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splatapp.core.camera import locate
from splatapp.core.errors import InputError
from splatapp.core.model import Viewpoint
from splatapp.core.progress import unreported
from splatapp.export import video
from splatapp.export.frames import draw_frames
from splatapp.export.paths.orbit import orbit
from splatapp.export.paths.path import video_lens
from splatapp.export.paths.tour import through_cameras
from tests.browser import browser_page
from tests.export.models import ball, looking_at, renderer_of, ring
from tests.support import posix_only

Z_UP = (0.0, 0.0, 1.0)
COLORS = np.array([(200, 30, 30), (30, 180, 60), (40, 60, 220), (16, 16, 16), (128, 128, 128)], np.uint8)
PLAY = """async source => {
    const video = Object.assign(document.createElement('video'), {src: source, muted: true});
    await new Promise((done, fail) => { video.onended = done; video.onerror = fail; video.play().catch(fail); });
    const [width, height] = [video.videoWidth, video.videoHeight];
    const context = new OffscreenCanvas(width, height).getContext('2d');
    context.drawImage(video, 0, 0);
    return [width, height, video.duration, [...context.getImageData(0, 20, width, 1).data]];
}"""


def poses(flight, model, frames=200):
    cameras = flight.cameras(video_lens(model), frames)
    return cameras, np.array([x.position for x in cameras]), np.array([x.viewmat[:3, :3] for x in cameras])


def shaken(views):
    rng = np.random.default_rng(0)
    for view in views:
        shake = np.eye(4)
        shake[:3, :3], shake[:3, 3] = (
            Rotation.from_rotvec(rng.normal(size=3) * 0.05).as_matrix(),
            rng.normal(size=3) * 0.05,
        )
        yield replace(view, camera=replace(view.camera, viewmat=shake @ view.camera.viewmat))


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_flight_is_one_smooth_level_lap_past_every_photo(shuffled):
    views = list(shaken(ring(40)))
    if shuffled:
        names = np.random.default_rng(1).permutation([view.name for view in views])
        views = [replace(view, name=name) for view, name in zip(views, names, strict=True)]
    model = ball(views=tuple(views), up=Z_UP)
    _, positions, axes = poses(through_cameras(model), model)
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    assert steps.sum() < 2 * np.pi * 4
    assert np.linalg.norm(np.diff(positions, 2, axis=0), axis=1).max() < 0.15 * np.median(steps)
    assert np.abs(np.diff(axes, 2, axis=0)).max() < 0.005
    assert np.abs(axes[:, 0, 2]).max() < 1e-3 and axes[:, 1, 2].max() < 0
    assert max(np.linalg.norm(positions - view.camera.position, axis=1).min() for view in views) < 0.5
    assert shuffled or np.linalg.norm(positions[0] - views[0].camera.position) < 0.3


@pytest.mark.parametrize("places", [[(0, 0, 4)], [(0, 0, 4)] * 3, [(x, 0, 4) for x in range(-2, 3)]])
def test_cameras_that_look_straight_down_or_stand_still(places):
    cameras = [looking_at(x, np.multiply(x, (1, 1, 0)), up=(0, 1, 0)) for x in places]
    model = ball(views=tuple(Viewpoint(name=str(i), camera=x, held_out=False) for i, x in enumerate(cameras)), up=Z_UP)
    _, positions, axes = poses(through_cameras(model), model)
    np.testing.assert_allclose(axes, np.broadcast_to(cameras[0].viewmat[:3, :3], axes.shape), atol=1e-6)
    np.testing.assert_allclose(positions[:, 2], 4)
    assert np.isfinite(poses(orbit(model), model)[1]).all()


@pytest.mark.parametrize("facts", [{"views": ring(), "up": Z_UP}, {"up": Z_UP}, {}])
def test_an_orbit_loops_upright_with_the_subject_in_view(facts):
    model = ball(**facts)
    cameras, positions, axes = poses(orbit(model), model, 24)
    assert all(locate(camera, model.gaussians.means.numpy())[2].all() for camera in cameras)
    steps = np.linalg.norm(positions - np.roll(positions, 1, axis=0), axis=1)
    assert steps.min() > 0.99 * steps.max()
    assert (axes[:, 1] @ (model.up or (0, -1, 0))).max() < -0.8


def test_any_size_keeps_the_field_of_view():
    model = ball(views=ring(width=65, height=48))
    lenses = video_lens(model), video_lens(model, 130), video_lens(model, 96, 501)
    assert [(x.width, x.height, x.fx) for x in lenses] == [(66, 48, 65), (130, 96, 130), (96, 501, 130)]


def test_depth_has_one_scale_for_all_frames():
    cameras = [looking_at((x, 0, 0)) for x in (3, 6, 3)]
    near, far, again = draw_frames(renderer_of(ball()), cameras, unreported, depth=True, background=(1, 1, 1))
    assert near[24, 32].argmax() == 0 and far[24, 32].argmax() == 2 and np.array_equal(near, again)
    assert far[0, 0].tolist() == [255, 255, 255]


def bars(width, height, count):
    return [np.tile(COLORS[np.arange(width) * len(COLORS) // width], (height, 1, 1))] * count


def test_chromium_plays_the_mp4_in_the_right_colours(tmp_path):
    with browser_page(200, 100) as page:
        for size in [(160, 90), (161, 91)]:
            video.write_mp4(tmp_path / "a.mp4", bars(*size, 6), *size, 30)
            source = "data:video/mp4;base64," + base64.b64encode((tmp_path / "a.mp4").read_bytes()).decode()
            width, height, seconds, line = page.evaluate(PLAY, source)
            assert (width, height) == size and seconds == pytest.approx(0.2, abs=0.01)
            np.testing.assert_allclose(np.reshape(line, (-1, 4))[16::32, :3], COLORS, atol=4)


def test_the_mp4_streams_and_has_every_frame(tmp_path):
    path = tmp_path / "a: é.mp4"
    video.write_mp4(path, bars(64, 48, 10), 64, 48, 29.97)
    content = path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat") and b"x264" not in content
    with av.open(str(path)) as file:
        assert [frame.time for frame in file.decode(video=0)] == pytest.approx(np.arange(10) / 29.97, abs=1e-3)


def test_an_interruption_leaves_the_earlier_result(tmp_path):
    def interrupted():
        yield from bars(64, 48, 40)
        raise KeyboardInterrupt

    (tmp_path / "a.mp4").write_bytes(b"earlier")
    video.write_frame_folder(tmp_path / "frames", bars(64, 48, 3))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(KeyboardInterrupt):
        video.write_mp4(tmp_path / "a.mp4", interrupted(), 64, 48, 30)
    with pytest.raises(KeyboardInterrupt):
        video.write_frame_folder(tmp_path / "frames", interrupted())
    assert sorted(tmp_path.rglob("*")) == before and (tmp_path / "a.mp4").read_bytes() == b"earlier"


@posix_only
def test_a_failed_write_names_the_file_and_leaves_nothing(tmp_path):
    import resource

    noise = np.random.default_rng(0).integers(256, size=(4, 96, 128, 3), dtype=np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            video.write_mp4(tmp_path / "a.mp4", noise, 128, 96, 30)
        with pytest.raises(OSError) as caught_in_frames:
            video.write_frame_folder(tmp_path / "new" / "frames", noise)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught_in_frames.value.filename.endswith("frames")
    assert "a.mp4" in caught.value.filename and not list(tmp_path.iterdir())


def test_only_earlier_frames_are_replaced(tmp_path):
    folder = tmp_path / "frames"
    for count in (3, 2):
        video.write_frame_folder(folder, bars(64, 48, count))
    assert sorted(path.name for path in folder.iterdir()) == ["frame-00000.png", "frame-00001.png"]
    (folder / "notes.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        video.write_frame_folder(folder, bars(64, 48, 1))
    assert len(list(folder.iterdir())) == 3


def test_frames_are_replaced_from_inside_their_folder_and_never_mixed(tmp_path, monkeypatch):
    folder, replace = tmp_path / "frames", type(tmp_path).replace

    def black():
        yield from np.zeros((3, 48, 64, 3), np.uint8)
        assert list(tmp_path.iterdir()) == [folder]

    def interrupted(source, target):
        replace(source, target)
        monkeypatch.undo()
        raise KeyboardInterrupt

    video.write_frame_folder(folder, bars(64, 48, 5))
    earlier = (folder / "frame-00000.png").read_bytes()
    monkeypatch.setattr(type(tmp_path), "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        video.write_frame_folder(folder, black())
    assert [path.read_bytes() != earlier for path in folder.iterdir()] == [True] * 3
