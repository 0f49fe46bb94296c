"""Everything about photos without poses, and video, short of running COLMAP."""

import shutil
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from splatapp.capture.capture import open_capture
from splatapp.capture.sfm.exif import camera_from_exif
from splatapp.capture.sfm.pairs import choose_matching, choose_pairs
from splatapp.capture.sfm.staging import Stager
from splatapp.capture.sfm.survey import survey_footage
from splatapp.capture.sfm.vetting import is_enough, unreliable_cameras
from splatapp.capture.source import find_footage
from splatapp.capture.video.frames import VideoInfo, frames_to_take, probe_video, sharpest_frames
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import unreported
from tests.capture.builders import noise, write_capture
from tests.capture.dialects import tagged, write_video


def write_photos(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(48, 32, seed)).save(folder / name)
    return folder


def test_only_photos_are_taken_from_a_folder_as_people_have_it(tmp_path):
    clutter = ["._a.jpg", ".thumbnails/a.jpg", "__MACOSX/a.jpg", "masks/a.png", "runs/first/curve.png"]
    write_photos(tmp_path, "a.jpg", "day 2/b.TIFF", "c.webp", *clutter)
    for name in ("runs/first/config.yaml", "images.txt", "a.MOV", "a.CR2"):
        (tmp_path / name).touch()
    footage = find_footage(tmp_path, Config())
    assert footage.names == ("a.jpg", "c.webp", "day 2/b.TIFF") and list(footage.masks) == ["a.jpg"]
    assert [name for name, _ in footage.skipped] == ["a.MOV", "a.CR2"]


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        ([], "", "no photos here"),
        (["a.jpg", "b.jpg"], "", "at least 3 photos"),
        (["a.jpg"], "a.jpg", "one photo is not a capture"),
        (["a.dng", "b.dng", "c.dng"], "", "linear light"),
        (["a.mp4", "b.mp4"], "", r"a\.mp4: not a video"),
        (["a.mp4"], "", r"a\.mp4: not a video"),
        (["scan.zip"], "scan.zip", "Unpack it"),
        (["a.jpg", "b.jpg", "c.jpg"], "", r"a\.jpg: not a JPEG"),
    ],
)
def test_what_cannot_be_a_capture_is_explained_and_nothing_is_written(tmp_path, cache, files, given, cause):
    for name in files:
        (tmp_path / name).write_bytes(b"garbage" * 100)
    with pytest.raises(InputError, match=cause):
        open_capture(tmp_path / given)
    assert not cache.exists()


def test_poses_nearby_are_pointed_out_before_minutes_are_spent(tmp_path):
    write_capture(tmp_path / "unpacked" / "garden")
    with pytest.raises(InputError, match="it holds unpacked/garden"):
        open_capture(tmp_path)
    assert "has poses for these photos" in find_footage(tmp_path / "unpacked/garden/images", Config()).warnings[0]


def test_the_cache_is_never_inside_the_input(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATAPP_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match=r"inside the input(.|\n)*SPLATAPP_CACHE"):
        open_capture(write_photos(tmp_path, "a.jpg", "b.jpg", "c.jpg"))
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda x: x[:-300], "truncated"),
        (lambda x: x[:18] + struct.pack("<ii", 90_000, 60_000) + x[26:], "more pixels"),
    ],
)
def test_a_damaged_photo_stops_the_work_before_colmap_starts(tmp_path, cache, edit, cause):
    path = write_photos(tmp_path, "a.jpg", "b.bmp", "c.jpg") / "b.bmp"
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(InputError, match=rf"b\.bmp: .*{cause}"):
        open_capture(tmp_path)
    assert not list(cache.rglob("colmap.log")) and not list(cache.rglob("*.jpg"))


def test_staged_photos_are_upright_in_order_and_unchanged_where_they_can_be(tmp_path, sample):
    source, out = write_photos(tmp_path / "in", "10.jpg", "9.jpg"), tmp_path / "out"
    shutil.copyfile(sample.parents[1] / "tests" / "fixtures" / "quadrants.heic", source / "9.HEIC")
    Image.fromarray(np.rot90(noise(48, 32))).save(source / "11.tif", exif=tagged(6))
    footage = find_footage(source, Config())
    staged = Stager(footage, survey_footage(footage, Config()), 0, out, tmp_path / "work").stage_photos(2, unreported)
    assert [photo.name for photo in staged] == ["9.HEIC.jpg", "9.jpg", "10.jpg", "11.png"]
    assert [photo.size for photo in staged] == [(64, 96), (48, 32), (48, 32), (48, 32)]
    assert len({photo.camera for photo in staged}) == 2
    assert (out / "images" / "9.jpg").read_bytes() == (source / "9.jpg").read_bytes()
    with Image.open(out / "images" / "11.png") as image:
        assert np.array_equal(image, noise(48, 32)) and not image.getexif()


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({"FocalLengthIn35mmFilm": 27}, 0.75),
        (
            {"FocalLength": 18, "FocalPlaneXResolution": 2500, "FocalPlaneResolutionUnit": 3, "ExifImageWidth": 6000},
            0.75,
        ),
        ({"FocalLength": 18}, None),
        ({"FocalLengthIn35mmFilm": 65535}, None),
    ],
)
def test_exif_gives_a_first_focal_length(tags, focal):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    assert camera_from_exif(exif, (400, 600))[1] == pytest.approx(focal)


@pytest.mark.parametrize("turns", range(4))
def test_video_frames_come_upright_and_in_their_colours(tmp_path, turns):
    upright = np.kron(noise(3, 2), np.ones((16, 16, 1), np.uint8))
    path = write_video(tmp_path / "phone.mov", [np.rot90(upright, -turns)] * 3, 90 * turns)
    facts = probe_video(path)
    assert (facts.frames, facts.size) == (3, (48, 32))
    for _, frame in sharpest_frames(path, facts, 3, unreported):
        np.testing.assert_allclose(np.array(frame, int), upright, atol=4)


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}], ids=["index last", "index first"])
def test_a_video_cut_short_is_named(tmp_path, options):
    path = write_video(tmp_path / "walk.mp4", [noise(64, 48, seed) for seed in range(20)], codec="mpeg4", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"walk\.mp4: .*cut short"):
        open_capture(path)


@pytest.mark.parametrize("name", ["walk.mov", "walk.mkv", "walk.avi"])
def test_a_video_whose_tags_are_not_utf8_is_read(tmp_path, name):
    path = write_video(tmp_path / name, [noise(64, 48)] * 4, title="Caf? terrace")
    assert b"Caf? terrace" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Caf? terrace", "Café terrace".encode("latin-1")))
    assert len(list(sharpest_frames(path, probe_video(path), 3, unreported))) == 3


def test_frames_are_counted_where_the_header_does_not(tmp_path):
    facts = probe_video(write_video(tmp_path / "walk.mkv", [noise(64, 48)] * 20, codec="mpeg4"))
    assert (facts.frames, facts.seconds) == (20, pytest.approx(2))


@pytest.mark.parametrize(
    ("seconds", "wanted", "taken"), [(1, None, 30), (5, None, 60), (40, None, 120), (900, None, 300), (40, 500, 500)]
)
def test_how_many_frames_are_taken(seconds, wanted, taken):
    assert frames_to_take([VideoInfo(30 * seconds, seconds, (64, 48))], wanted) == [taken]


def test_matching_is_chosen_by_size_and_kind():
    chosen = [choose_matching("auto", *case) for case in ((30, False), (30, True), (500, False))]
    assert chosen == ["exhaustive", "sequential", "sequential"]
    assert len(choose_pairs(choose_matching("exhaustive", 30, True), 30, 0, None)) == 30 * 29 // 2


def test_similar_photos_find_the_overlaps_among_photos_in_no_order():
    rng = np.random.default_rng(0)
    landmarks, places = rng.integers(0, 256, (1600, 128), np.uint8), rng.permutation(80)
    pairs = choose_pairs("sequential", 80, 4, lambda photo: np.roll(landmarks, -20 * places[photo], 0)[:100])
    found = {frozenset(places[list(pair)]) for pair in pairs}
    assert all({place, (place + 1) % 80} in found for place in range(80)) and len(pairs) < 80 * 79 / 6


def test_cameras_with_few_points_or_wild_positions_are_dropped():
    angles = np.linspace(0, 6, 16)
    positions, observations = np.c_[np.cos(angles), np.sin(angles), np.zeros(16)], np.full(16, 200)
    assert unreliable_cameras(positions, observations, np.ones(16)) == {}
    positions[[3, 4]], observations[9] = (40, 0, 0), 2
    reasons = unreliable_cameras(positions, observations, np.ones(16))
    assert sorted(reasons) == [3, 4, 9] and "times farther out" in reasons[3] and "only 2 points" in reasons[9]
    lingering = np.r_[np.zeros((14, 3)), np.eye(3)[:2]]
    assert unreliable_cameras(lingering, np.full(16, 200), np.ones(16)) == {}
    assert [is_enough(*case) for case in ((2, 3), (3, 6), (5, 30), (25, 300))] == [False, True, False, True]
