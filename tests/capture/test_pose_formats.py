"""A pose format needs one module and one line in the registry."""

import json
import shutil

import pytest
from PIL import Image

from splatapp.capture import pose_formats
from splatapp.core.errors import InputError
from tests.capture.builders import write_capture
from tests.capture.dialects import opened, write_transforms
from tests.export.models import run_splat

TOY = "tests.capture.toy_poses:TOY"


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(pose_formats, "POSE_FORMATS", [*pose_formats.POSE_FORMATS, TOY])
    return pose_formats.POSE_FORMATS


@pytest.fixture
def root(tmp_path):
    root = write_capture(tmp_path / "capture")
    (root / "poses.toy").write_text("c.png 7 8 9\na.png 1 2 3\nb.png 4 5 6\n")
    return root


def test_every_entry_is_a_format_with_its_own_name():
    formats = pose_formats.pose_formats()
    assert all(isinstance(each, pose_formats.PoseFormat) for each in formats)
    assert len({"photos", "video", *(each.name for each in formats)}) == len({each.read for each in formats}) + 2


@pytest.mark.parametrize("given", [".", "poses.toy"])
def test_a_registered_format_opens_with_its_photos_and_masks(registry, root, given):
    shutil.rmtree(root / "sparse")
    (root / "masks").mkdir()
    Image.new("L", (48, 32), 255).save(root / "masks" / "b.png")
    capture = opened(root / given)
    assert (capture.kind, capture.poses) == ("toy", root / "poses.toy")
    assert [view.name for view in capture.views] == ["a.png", "b.png", "c.png"]
    assert [view.camera.position.tolist() for view in capture.views] == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert [view.mask is not None for view in capture.views] == [False, True, False]
    assert capture.skipped == (("d.png", "not in the model"),)


def test_inspect_names_a_registered_format(registry, root, capfd):
    shutil.rmtree(root / "sparse")
    (root / "images").rename(root / "photos")
    (root / "config.yaml").write_text("steps: 100")
    status, said, _ = run_splat(capfd, "inspect", root, "--set", "images=photos")
    assert status == 0 and f"Capture   {root}: toy poses\n" in said
    report = json.loads(run_splat(capfd, "inspect", root, "--set", "images=photos", "--json")[1])
    assert (report["format"], report["views"]) == ("toy", 3)


def test_the_first_registered_format_wins_and_the_others_are_named(registry, root):
    capture = opened(write_transforms(root))
    assert capture.kind == "colmap" and capture.notes == (
        "The poses come from a COLMAP model. To use transforms.json instead, give that file.",
        "The poses come from a COLMAP model. To use poses.toy instead, give that file.",
    )
    registry.insert(0, registry.pop())
    capture = opened(root)
    assert capture.kind == "toy"
    assert f"The poses come from toy poses. Those in {root / 'sparse' / '0'} are not used." in capture.notes


def test_messages_know_a_registered_format(registry, root):
    shutil.rmtree(root / "sparse")
    with pytest.raises(InputError, match="this is not a capture, but it holds capture"):
        opened(root.parent)
    with pytest.raises(InputError, match=r"a COLMAP model, .*transforms\.json, .* or toy poses"):
        opened(root / "absent")
