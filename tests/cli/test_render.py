import os
import signal

import av
import numpy as np
import pytest
from PIL import Image

from splatapp.export import frames
from splatapp.formats.splat_files import write_splat_file
from tests.export.models import RUN, ball, run_splat
from tests.support import posix_only


@pytest.fixture
def file(tmp_path):
    write_splat_file(tmp_path / "ball.spz", ball(up=(0.0, 0.0, 1.0)), pytest.fail)
    return tmp_path / "ball.spz"


@pytest.mark.parametrize("flags", [[], ["--path", "orbit", "--depth"]])
def test_a_run_becomes_a_video(tmp_path, capfd, flags):
    options = "--seconds", 1, "--fps", 8, "--size", "80x50", "--device", "cpu"
    status, said, errors = run_splat(capfd, "render", RUN, tmp_path / "a.mp4", *options, *flags)
    assert status == 0 and "8 frames of 80x50, 1.0 s" in said and "8/8" in errors
    with av.open(str(tmp_path / "a.mp4")) as video:
        images = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], float)
    assert images.shape == (8, 50, 80, 3) and np.abs(images[0] - images[4]).mean() > 3


@pytest.mark.parametrize(("flags", "top"), [([], 0), (["--up", "-z"], 2)])
def test_a_file_is_orbited_upright_into_frames(tmp_path, capfd, file, flags, top):
    options = "--seconds", 0.1, "--size", 128, "--background", "#00ff00", "--device", "cpu"
    assert run_splat(capfd, "render", file, tmp_path / "frames", *options, *flags)[0] == 0
    image = np.asarray(Image.open(tmp_path / "frames" / "frame-00002.png"))
    assert image.shape == (72, 128, 3) and image[0, 0].tolist() == [0, 255, 0]
    assert (image[20, 64].argmax(), image[56, 64].argmax()) == (top, 2 - top)


@posix_only
def test_sigterm_leaves_no_partial_video(tmp_path, capfd, file, monkeypatch):
    def terminated(*_, **__):
        yield from [np.zeros((48, 64, 3), np.uint8)] * 40
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(frames, "draw_frames", terminated)
    assert run_splat(capfd, "render", file, tmp_path / "a.mp4", "--size", "64x48", "--device", "cpu")[0] == 143
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("out", "flags", "cause"),
    [
        ("a.gif", [], "ends in .mp4"),
        ("a.mp4", ["--path", "capture"], "no cameras"),
        ("a.mp4", ["--size", "4k"], "1920x1080"),
        ("a.mp4", ["--size", "0x5"], "1920x1080"),
        ("a.mp4", ["--background", "dusk"], "dusk"),
        ("a.mp4", ["--fps", "nan"], "--fps"),
        (".", [], "holds other files"),
    ],
)
def test_mistakes_exit_2(tmp_path, capfd, file, out, flags, cause):
    status, _, errors = run_splat(capfd, "render", file, tmp_path / out, "--device", "cpu", *flags)
    assert status == 2 and cause in errors and list(tmp_path.iterdir()) == [file]


def test_running_out_of_memory_names_a_flag_that_render_has(tmp_path, capfd, file, monkeypatch):
    def too_large(*_, **__):
        raise MemoryError

    monkeypatch.setattr(frames, "draw_frames", too_large)
    status, _, errors = run_splat(capfd, "render", file, tmp_path / "a.mp4", "--device", "cpu")
    assert status == 1 and errors.endswith("error: out of memory. Lower --size.\n")
