import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from splatapp.cli import app
from tests.capture.builders import noise, write_capture
from tests.capture.dialects import write_video
from tests.support import ROOT, SAMPLE


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATAPP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False).stdout


def report(*arguments):
    return json.loads(inspect(*arguments, "--json"))


def test_a_capture_is_counted_and_its_memory_estimated():
    found = report(SAMPLE)
    assert [found[key] for key in ("kind", "format", "views", "points", "test_views")] == [
        "capture",
        "colmap",
        48,
        4032,
        6,
    ]
    assert found["estimates"]["cpu"]["photo_bytes"] == 48 * 448 * 336 * 3 < found["estimates"]["cpu"]["memory_bytes"]
    assert report(SAMPLE, "--set", "downscale=2")["estimates"]["cpu"]["photo_bytes"] == 48 * 224 * 168 * 3


def test_what_is_skipped_is_named_with_the_reason(tmp_path):
    (write_capture(tmp_path) / "images" / "b.png").rename(tmp_path / "images" / "extra.png")
    (tmp_path / "config.yaml").write_text("steps: 100")
    text = inspect(tmp_path)
    assert "3 usable" in text and "(the photo is missing): b.png" in text and "(not in the model): extra.png" in text
    assert report(tmp_path)["skipped"][0] == {"name": "b.png", "reason": "the photo is missing"}


def test_no_poses_are_recovered_for_photos_or_a_video(tmp_path, cache):
    video = write_video(tmp_path / "walk.mov", [noise(64, 48)] * 12)
    for found, expected in (
        (report(SAMPLE / "images"), ["photos", 48, 0, None]),
        (report(video, "--set", "frames=5"), ["video", 5, 0, None]),
    ):
        assert [found[key] for key in ("format", "views", "points", "poses")] == expected
    assert "12 of the video's 12 frames" in inspect(video) and not cache.exists()


def test_runs_and_splat_files_are_told_apart(shared):
    assert report(ROOT / "tests" / "fixtures" / "run-v1")["kind"] == "run"
    assert report(shared / "splat-files" / "plush-dog.ply")["kind"] == "splats"


@pytest.mark.skipif(sys.platform == "win32", reason="makes a sparse file")
@pytest.mark.parametrize("name", ["points3D.bin", "points3D.txt"])
def test_gigabytes_of_garbage_exit_2_in_little_memory(tmp_path, name):
    with (write_capture(tmp_path, binary=name.endswith("bin")) / "sparse" / "0" / name).open("wb") as file:
        file.truncate(3 << 30)
    code = (
        "import atexit; from splatapp.cli import main; from splatapp.system.memory import peak_memory_bytes;"
        "atexit.register(lambda: print(peak_memory_bytes())); main()"
    )
    command = [sys.executable, "-c", code, "inspect", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and name in result.stderr and "Traceback" not in result.stderr
    assert int(result.stdout) < 5e8
