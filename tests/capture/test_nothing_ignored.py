"""What is in a capture and is not used is named, what is not a photo is not taken for one, and bad poses stop a run."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from splatapp.capture.capture import open_capture
from splatapp.capture.describe import open_as_it_is
from splatapp.capture.images.companions import companions_by_name
from splatapp.capture.sfm import prepare
from splatapp.capture.source import find_footage
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from tests.capture import rooms
from tests.capture import tool_files as tools
from tests.capture.dialects import opened, write_video
from tests.support import SAMPLE, metrics_of, put, train, train_until

LEFTOVERS = {
    "poses": ["poses_bounds.npy", "old/sparse/images.bin", "pose/0.txt", "project.psx", "odm_report/shots.geojson"],
    "points": ["dense/fused.ply", "scan.e57"],
    "a split": ["train_test_lists.json", "test.txt", "old/0/test.txt"],
    "masks": ["sky_masks/000.png", "mask.png", "segmentation/000.png"],
    "video": ["walk.MOV"],
}


@pytest.mark.parametrize(("kind", "file"), [(kind, file) for kind, files in LEFTOVERS.items() for file in files])
def test_what_is_not_used_is_named_with_or_without_poses(tmp_path, kind, file):
    tools.copy_photos(tmp_path / "images")
    put(tmp_path, {file: b"?", "runs/a/config.yaml": b"", "runs/a/splats.ply": b"", "notes.txt": b""})
    (warning,) = open_as_it_is(tmp_path, Config()).warnings
    assert f"it holds {kind} that will not be used ({file.split('/')[0]}" in warning
    (tmp_path / "transforms.json").write_text(json.dumps(tools.transforms("images/{}".format)))
    capture = opened(tmp_path)
    assert capture.warnings + capture.notes == (warning,)


@pytest.mark.parametrize(
    "heading", [b"# PhotoID, X, Y, Z, Omega, Phi, Kappa", b"file;lat;lon;yaw [deg];pitch [deg];roll"]
)
def test_any_table_of_rotations_is_named(tmp_path, heading):
    tools.copy_photos(tmp_path)
    put(tmp_path, {"export.txt": heading, "notes.txt": b"Mind the pitch of the roof."})
    assert "poses that will not be used (export.txt)" in open_as_it_is(tmp_path, Config()).warnings[0]


def test_it_is_said_before_sfm_starts(tmp_path, monkeypatch):
    tools.copy_photos(tmp_path)
    put(tmp_path, {"000.xmp": b"<xcr:Position>1 2 3</xcr:Position>"})
    said = []
    monkeypatch.setattr(prepare, "Stager", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        open_capture(tmp_path, warn_early=said.append)
    assert "poses that will not be used (000.xmp)" in said[0]


@pytest.mark.parametrize(
    "name",
    [
        "a1.jpg.mask.png",
        "a1_mask.jpg",
        "a1.jpg.png",
        "mask_a1.png",
        "dynamic_mask_a1.png",
        "a1.depth.png",
        "depth_007.png",
        "conf_007.png",
        "confidence/x.png",
        "sky_masks/a1.png",
        "mono_depth/a1.png",
        "thumbnail.jpg",
        "Thumbnails/x.jpg",
        "a1_thumb.jpg",
        "mask007.jpg",
        "a1_sky_mask.png",
        "a1_depth_0001.png",
        "a1_normal.png",
        "depthmaps/a1.png",
        "depth_vis/a1.png",
    ],
)
def test_a_companion_is_known_by_its_name(name):
    photos = ["a1.jpg", "frame_007.jpg", "tribal_mask_2.jpg", "mask_back/b.jpg", "conference.jpg", "depth of field.jpg"]
    photos += ["conf room/a1.jpg", "matte black car/a1.jpg", "a1_normality.jpg"]
    assert list(companions_by_name([*photos, name])) == [name]


def test_second_copies_and_grey_maps_are_not_photos_but_a_rigs_other_camera_is(tmp_path):
    tools.copy_photos(tmp_path / "left")
    for folder in ("right", "small", "lidar"):
        (tmp_path / folder).mkdir()
    shutil.copyfile(tmp_path / "left" / "000.jpg", tmp_path / "left" / "000 (1).jpg")
    for number in range(3):
        photo, name = Image.open(tmp_path / "left" / f"00{number}.jpg"), f"00{number}"
        photo.reduce(2).save(tmp_path / "small" / f"{name}.jpg")
        photo.save(tmp_path / "left" / f"{name}.webp", quality=90)
        Image.fromarray(np.full((9, 12), number, np.uint16)).save(tmp_path / "lidar" / f"{name}.png")
        shutil.copyfile(SAMPLE / "images" / f"00{number + 6}.jpg", tmp_path / "right" / f"{name}.jpg")
    footage = find_footage(tmp_path, Config())
    assert footage.names == (*(f"left/00{n}.jpg" for n in range(6)), *(f"right/00{n}.jpg" for n in range(3)))
    assert len(footage.skipped) == 10 and len(footage.notes) == 2


@pytest.mark.parametrize("name", ["{}.png", "cut/{}.png", "{}_small.jpg", "{} copy.jpg", "THM/{}T01.jpg"])
def test_masks_and_copies_under_any_name_are_known_by_their_pixels(tmp_path, name):
    tools.copy_photos(tmp_path)
    photos = sorted(tmp_path.iterdir())
    for path in photos:
        (other := tmp_path / name.format(path.stem)).parent.mkdir(exist_ok=True)
        photo = Image.open(path)
        (photo.point(lambda x: 255 * (x > 99)) if "png" in name else photo.reduce(1 + ("copy" not in name))).save(other)
    assert find_footage(tmp_path, Config()).names == tuple(path.name for path in photos)


def test_what_comes_with_a_video_is_not_taken_for_the_footage(tmp_path):
    frames = [np.array(rooms.photo(rooms.flat(64, 48, 50), pose)) for pose in rooms.walk(6)]
    (tmp_path / "confidence").mkdir()
    for number, name in enumerate(["walk.mov", "walk.mp4", "walk_depth.mp4", "more.mp4"]):
        write_video(tmp_path / name, frames[number:])
        Image.new("L", (8, 6), number).save(tmp_path / "confidence" / f"{number}.png")
    footage = find_footage(tmp_path, Config())
    assert footage.videos == ("more.mp4", "walk.mov") and len(footage.skipped) == 6 and len(footage.notes) == 2


def test_a_split_or_masks_that_a_model_lacks_are_named_wherever_they_are(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    put(tmp_path, {"sparse/0/test.txt": b"", "masks/a.png": b"", "masks/b.png": b""})
    Image.new("L", (448, 336), 255).save(tmp_path / "masks" / "000.png")
    (tmp_path / "transforms.json").write_text(json.dumps(tools.transforms() | {"test_filenames": ["000.jpg"]}))
    said = " ".join(opened(tmp_path).warnings)
    assert all(x in said for x in ("(sparse/0/test.txt)", "used (masks)", "transforms.json: it has a split that"))


@pytest.mark.parametrize(
    "mask", ["images/{}.jpg.mask.png", "masks/{}.jpg.mask.png", "images/{}_mask.jpg", "images/.mask/{}.jpg.png"]
)
def test_masks_are_found_under_other_tools_names(tmp_path, mask):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / mask).parent.mkdir(exist_ok=True)
    for number in range(48):
        Image.new("L", (448, 336), 255).save(tmp_path / mask.format(f"{number:03}"))
    for path in (tmp_path, tmp_path / "images"):
        capture = open_as_it_is(path, Config())
        assert len(capture.views) == sum(bool(view.mask) for view in capture.views) == 48 and not capture.skipped


SLIPS = {
    "face away": lambda x: x,
    "are inverted": lambda x: np.linalg.inv(x * [1, -1, -1, 1]),
    "Invert each": np.linalg.inv,
    "first and third": lambda x: x * [-1, -1, 1, 1],
    "transposed": lambda x: np.block([[(x * [1, -1, -1, 1])[:3, :3].T, x[:3, 3:]], [x[3:]]]),
}


@pytest.mark.parametrize("cause", SLIPS)
@pytest.mark.parametrize("scene", ["orbit", "room"])
def test_poses_in_another_convention_stop_the_run_with_the_cause(tmp_path, scene, cause):
    """In the room the cameras truly face outwards, which is no fault."""
    if scene == "orbit":
        tools.copy_photos(tmp_path)
        document = tools.transforms()
    else:
        poses = rooms.walk(24, -1)[:8]
        poses[:, :3, 3] = 0.8 * poses[:, :3, 2] + 0.2 * poses[:, :3, 3] + [0.5, 0.2, -0.3]
        document = json.loads(
            (rooms.write_posed(tmp_path, rooms.flat(240, 180, 160), poses, fl_x=160) / "transforms.json").read_text()
        )
    (tmp_path / "transforms.json").write_text(json.dumps(document))
    assert not opened(tmp_path).warnings
    for frame in document["frames"]:
        frame["transform_matrix"] = SLIPS[cause](np.array(frame["transform_matrix"]) * [1, -1, -1, 1]).tolist()
    (tmp_path / "transforms.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=cause):
        opened(tmp_path)


def test_panoramas_that_were_posed_as_flat_photos_are_named_and_not_prepared_over(tmp_path):
    root = rooms.write_posed(tmp_path / "room", rooms.sphere(640), rooms.walk(6), fl_x=300)
    said = " ".join(opened(root).warnings)
    assert "are panoramas, but were posed as flat" in said and "may be of other photos, or in unknown axes" in said
    footage = find_footage(root / "images", Config())
    record = {
        "footage": footage.digest(),
        "frames": None,
        "upright": True,
        "matching": "exhaustive",
        "mapper": "global",
    }
    put(tmp_path, {"out/prepare.json": json.dumps(record).encode()})
    with pytest.raises(InputError, match="an earlier splatapp prepared this"):
        prepare.prepare_capture(footage.path, footage, tmp_path / "out", Config(), print)


def test_a_run_of_the_first_release_goes_on_reading_its_capture_as_it_did(tmp_path):
    lens = {"camera_model": "OPENCV_FISHEYE", "fl_x": 60}
    root = rooms.write_posed(tmp_path / "capture", rooms.fisheye(200, 200, 60), rooms.walk(9), **lens)
    Image.new("L", (200, 200)).save(root / "images" / "01.jpg.mask.png")
    train_until(run := tmp_path / "run", 3, capture=root, steps=6, downscale=4, capture_rules=1)
    for path in (run / "config.yaml", *run.glob("checkpoints/*/manifest.json")):
        assert "capture_rules" in path.read_text()
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text("".join(x for x in config.splitlines(True) if "capture_rules" not in x))
    train(run, capture=root, steps=6, downscale=4)
    assert metrics_of(run)["steps"] == 6 and metrics_of(run)["views"][0]["name"] == "00.jpg"
    assert opened(root).fingerprint != metrics_of(run)["capture_fingerprint"] and len(opened(root).views) == 45


def test_the_first_releases_cache_serves_only_where_it_was_right(tmp_path):
    tools.copy_photos(flat := tmp_path / "flat")
    for root, serves in ((flat, True), (rooms.write_photos(tmp_path / "360", rooms.sphere(400), rooms.walk(3)), False)):
        first = prepare.cached_capture(footage := find_footage(root, Config()), Config(capture_rules=1))
        assert prepare.cached_capture(footage, Config()) != first
        record = {"footage": "", "frames": None, "upright": True, "matching": "exhaustive", "mapper": "global"}
        put(first, {"prepare.json": json.dumps(record).encode()})
        assert (prepare.cached_capture(footage, Config()) == first) == serves
