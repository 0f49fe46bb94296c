import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from splatapp.capture.transforms import files as transforms_files
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.train.plan import make_plan
from tests.capture.builders import IMAGES, noise, random_images
from tests.capture.dialects import INTRINSICS, frames_of, opened, write_ply_cloud, write_transforms


def held_out(capture):
    return [capture.views[number].name for number in capture.test_views]


@pytest.fixture
def blender(tmp_path):
    (tmp_path / "notes.txt").touch()
    for split in ("train", "val", "test"):
        (tmp_path / split).mkdir()
        for name in ("r_0", "r_1", "r_0_depth_0001"):
            Image.fromarray(noise(48, 32)).save(tmp_path / split / f"{name}.png")
        frames = frames_of(random_images(["r_0", "r_1"]), f"./{split}/{{}}".format)
        write_transforms(tmp_path, {"camera_angle_x": 0.7, "frames": frames}, f"transforms_{split}.json")
    return tmp_path


@pytest.mark.parametrize("given", ["", "transforms_train.json", "transforms_test.json"])
def test_blender_trains_on_train_and_scores_on_test(blender, given):
    capture = opened(blender / given)
    assert len(capture.views) == 4 and held_out(capture) == ["test/r_0.png", "test/r_1.png"]
    assert [name for name, _ in capture.skipped] == ["val/r_0.png", "val/r_1.png"] and capture.warnings == ()


def test_without_test_photos_the_validation_split_is_scored(blender):
    shutil.rmtree(blender / "test")
    assert held_out(opened(blender)) == ["val/r_0.png", "val/r_1.png"]


def test_a_photo_that_is_trained_on_is_never_scored(blender):
    shutil.copyfile(blender / "transforms_train.json", blender / "transforms_test.json")
    (blender / "transforms_val.json").unlink()
    capture = opened(blender)
    assert held_out(capture) == [] and "2 photos (r_0.png, r_1.png) are in two splits" in capture.warnings[0]


def test_nerfstudios_lists_make_the_split(tmp_path):
    lists = {"train_filenames": ["images/a.png", "./images/b.png"], "test_filenames": ["images/d.png"]}
    capture = opened(write_transforms(tmp_path, {**INTRINSICS, **lists, "frames": frames_of()}))
    assert held_out(capture) == ["d.png"] and capture.skipped == (("c.png", "in none of the splits"),)


def test_each_frame_may_have_its_own_camera(tmp_path):
    frames = [{**frame, **INTRINSICS, "fl_x": 40 + number} for number, frame in enumerate(frames_of())]
    assert [view.camera.fx for view in opened(write_transforms(tmp_path, {"frames": frames})).views] == [40, 41, 42, 43]


def test_nerfstudios_k3_and_k4_carry_the_polynomial_on(tmp_path):
    document = {**INTRINSICS, "camera_model": "OPENCV", "k1": 0.1, "k3": 0.2, "k4": -0.3, "frames": frames_of()}
    x, _ = opened(write_transforms(tmp_path, document)).views[0].lens.project(np.array(0.5), np.array(0.0))
    assert x == pytest.approx(23 + 50 * 0.5 * (1 + 0.1 * 0.5**2 + 0.2 * 0.5**6 - 0.3 * 0.5**8))


def test_a_focal_length_belongs_to_the_named_photo_and_not_its_smaller_copy(tmp_path):
    (write_transforms(tmp_path, {"fl_x": 50, "frames": frames_of()}) / "images_2").mkdir()
    for image in IMAGES:
        Image.new("RGB", (24, 16)).save(tmp_path / "images_2" / image.name)
    assert opened(tmp_path, images="images_2").views[0].camera.intrinsics[0].tolist() == [25, 0, 12]
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(InputError, match="`w` and `h` are needed"):
        opened(tmp_path)


def test_the_point_cloud_is_taken_as_it_is_and_a_missing_one_is_a_warning(tmp_path):
    applied = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    document = {**INTRINSICS, "ply_file_path": "sparse_pc.ply", "applied_transform": applied, "frames": frames_of()}
    assert "sparse_pc.ply: the point cloud" in opened(write_transforms(tmp_path, document)).warnings[0]
    write_ply_cloud(tmp_path / "sparse_pc.ply", [[1, 2, 3]], [[4, 5, 6]], text=True)
    capture = opened(tmp_path)
    assert (capture.points.tolist(), capture.colors.tolist(), capture.warnings) == ([[1, 2, 3]], [[4, 5, 6]], ())


def test_the_fingerprint_follows_the_poses_and_not_the_place(tmp_path):
    here, there = (opened(write_transforms(tmp_path / name)).fingerprint for name in ("here", "there"))
    changes = [{"frames": frames_of(random_images([image.name for image in IMAGES][::-1]))}, {"k1": 0.01}, {"cx": 24}]
    others = [opened(write_transforms(tmp_path / "here", {**INTRINSICS, "frames": frames_of(), **x})) for x in changes]
    assert here == there and len({here, *(other.fingerprint for other in others)}) == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_comments_and_trailing_commas_change_nothing(tmp_path, encoding):
    path = write_transforms(tmp_path, {**INTRINSICS, "frames": frames_of(path="images//{}".format)}) / "transforms.json"
    expected = opened(tmp_path).fingerprint
    text = path.read_text().replace("\n ]", ', // "last\n ]').replace('"w"', '/* "w": 9,\n */ "a\\"/*": 0, "w"')
    path.write_text(f"// by hand\n{text}", encoding=encoding)
    assert opened(tmp_path).fingerprint == expected


def test_what_pythons_json_writes_is_read_with_the_same_values(tmp_path):
    odd = {"sharpness": float("nan"), "far": float("inf"), "id": 10**400, "by": "\0\t\u2028\U0001f600", "tiny": 5e-324}
    odd["source"] = "/home/jos\udce9/\\udce9/\ud800.mp4"  # a Latin-1 name, and text that only looks like one
    text = json.dumps({**odd, "w": 1, "frames": frames_of()})[:-1] + ', "w": 48}'
    (tmp_path / "transforms.json").write_text(text)
    assert repr(transforms_files.read_frames(tmp_path / "transforms.json", 2)[0].top_level) == repr(json.loads(text))


def test_links_into_a_store_of_nameless_files_stay_usable_in_a_run(tmp_path):
    file, cloud = write_transforms(tmp_path / "capture") / "transforms.json", tmp_path / "scan.ply"
    file.symlink_to(file.rename(tmp_path / "1f3a"))
    cloud.symlink_to(write_ply_cloud(tmp_path / "9c0e", [[1, 2, 3]]))
    config = make_plan(Config(init=cloud), opened(file), "cpu", 1).config
    assert len(opened(config.capture).views) == 4 and config.init.name == "scan.ply"


def test_a_photo_in_two_of_nerfstudios_lists_gets_a_warning(tmp_path):
    lists = {
        "train_filenames": [f"images/{x}.png" for x in "abc"],
        "test_filenames": ["./images/c.png", "images/d.png"],
    }
    capture = opened(write_transforms(tmp_path, {**INTRINSICS, "frames": frames_of(), **lists}))
    assert held_out(capture) == ["d.png"] and "(c.png) are in two splits" in capture.warnings[0]


def matrix(rows):
    return {"transform_matrix": np.asarray(rows, float).tolist()}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (matrix(np.full((4, 4), np.nan)), "NaN"),
        (matrix(np.diag([1, 1, -1, 1])), "mirrored"),
        (matrix(np.zeros((4, 4))), "flat"),
        (matrix(np.eye(4) + np.eye(4, k=-3)), "transposed"),
        (matrix(np.eye(3)), "4 rows of 4"),
        ({"fl_x": "wide"}, "`fl_x` should hold numbers"),
        ({"fl_x": -5}, "focal length must be positive"),
        ({"camera_angle_x": 60}, "no field of view in radians"),
        ({"w": 1e12}, "size.*is impossible"),
        ({"camera_model": "ORTHOPHOTO"}, "ORTHOPHOTO is not supported"),
        ({"latlong": True}, "LATLONG is not supported"),
        ({"distortion_params": [0.1]}, "k1 k2 k3 k4 p1 p2"),
        ({"file_path": "images/a.png"}, "listed twice"),
        ({"file_path": "images/c.exr"}, "linear light"),
    ],
)
def test_a_wrong_frame_is_named(tmp_path, change, cause):
    frames = frames_of()
    frames[2] |= change
    with pytest.raises(InputError, match=rf"transforms\.json, frames\[2\]: .*{cause}"):
        opened(write_transforms(tmp_path, {**INTRINSICS, "frames": frames}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1: the file is empty or cut short"),
        (b'{\n"frames": [\n{"file_pa', "line 3: the file is empty or cut short"),
        (b'{\n"w": 1,,\n}', "line 2: not valid JSON"),
        (b'{"caf\xe9": 1}', "not UTF-8"),
        (b"[" * 5000, "nested too deep"),
        (b"[]", "no list of `frames`"),
        (b" " * 10_001, "too large"),
        (b"[" + b"{}," * 3001 + b"0]", "too many"),
        (b'/* a\nb */ {"w": 1,\n"h" 2}', "line 3: not valid JSON"),
        (b'{"w": 1,\n"h": 1.2.3,\n"k1": 0}', "line 2: not valid JSON, near .*1.2.3"),
        (b'{"w": 1,\n"h": "open,\n"k1": 0}', "line 2: not valid JSON"),
        (b'{"w": 1,\n"h": 1e999}', "line 2: not valid JSON, near .*1e999"),
        (b'{"w": 1}\nx\n', "line 2: not valid JSON"),
        (b'{"frames": [\n{"w": 1},\n{"w": 1}', "line 3: the file is empty or cut short"),
    ],
    ids=range(14),
)
def test_a_damaged_file_is_named(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(transforms_files, "LARGEST_FILE", 10_000)
    monkeypatch.setattr(transforms_files, "MOST_VALUES", 6000)
    (tmp_path / "transforms.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"transforms\.json.*{cause}"):
        opened(tmp_path)


KEYS = [
    *INTRINSICS,
    *["frames", "file_path", "transform_matrix", "mask_path", "ply_file_path", "camera_model", "camera_angle_x"],
    *["x_fov", "k1", "k4", "k6", "distortion_params", "is_fisheye", "train_filenames", "test_filenames"],
]
ODD_PATHS = st.sampled_from(
    ["", "/", "..", "a\0b/c", "x" * 300 + "/y", "images", "images/a.png", "\ud800", "FISHEYE624"]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400) | ODD_PATHS


def test_a_mutated_file_opens_or_is_an_input_error(tmp_path):
    path = write_transforms(tmp_path, {**INTRINSICS, "frames": frames_of(IMAGES[:3])}) / "transforms.json"
    original = path.read_bytes()

    def opens_or_explains(content):
        path.write_bytes(content)
        try:
            assert all(np.isfinite(view.camera.viewmat).all() for view in opened(tmp_path).views)
        except InputError as error:
            assert str(tmp_path) in str(error)

    @settings(max_examples=150)
    @given(st.integers(0, len(original)), st.integers(0, 40), st.binary(max_size=4))
    def bytes_changed(start, length, patch):
        opens_or_explains(original[:start] + patch + original[start + length :])

    @settings(max_examples=300)
    @given(st.booleans(), st.sampled_from(KEYS), LEAVES | st.lists(LEAVES, max_size=6) | st.just({"a": 1}))
    def value_changed(at_top, key, value):
        document = json.loads(original)
        (document if at_top else document["frames"][1])[key] = value
        opens_or_explains(json.dumps(document).encode())

    bytes_changed()
    value_changed()


def test_lego_has_its_own_split_and_alpha(shared):
    capture = opened(shared / "captures" / "lego")
    assert (len(capture.views), len(capture.test_views), len(capture.points)) == (120, 20, 0)
    for view in capture.views:  # every camera looks at the origin from 4.03 away
        assert view.has_alpha and view.camera.viewmat[:3, 3] == pytest.approx([0, 0, 4.031], abs=1e-3)


@pytest.mark.parametrize(
    ("stated", "stored"),
    [
        ("masks/{}.png", None),
        ("mask of {}/mask.png", None),
        ("D:/scan/masks/{}.png", None),
        ("cutouts/{}.png", "Cutouts/{}.png"),
        ("cutouts/view {}/mask.png", "cutouts/VIEW {}/mask.png"),
    ],
)
def test_ten_times_the_masks_take_ten_times_the_listing(tmp_path, monkeypatch, stated, stored):
    iterdir, listed = Path.iterdir, []
    monkeypatch.setattr(Path, "iterdir", lambda folder: (listed.append(x) or x for x in iterdir(folder)))

    def entries_listed(count):
        root = tmp_path / str(count)
        frames = frames_of(random_images([f"{number}.png" for number in range(count)]), "{}".format)
        for number, frame in enumerate(frames):
            frame["mask_path"] = stated.format(number)
            for name in filter(None, (frame["file_path"], stored and stored.format(number))):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                Image.new("L", (48, 32), 255).save(root / name)
        (root / "transforms.json").write_text(json.dumps({**INTRINSICS, "frames": frames}))
        listed.clear()
        assert sum(view.mask is not None for view in opened(root).views) == (count if stored else 0)
        return len(listed)

    assert 0 < entries_listed(100) <= 11 * entries_listed(10)
