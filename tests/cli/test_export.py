import errno
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.export.splats import export_splats
from splatapp.formats.ply import standard
from splatapp.formats.splat_files import SUFFIXES, read_splat_file, write_splat_file
from splatapp.runs.load import open_model
from splatapp.system.claims import claimed
from splatapp.train.init.given import read_init
from tests.export.models import RUN, UTM, ignore, random_model, run_splat


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".SPZ"])
def test_a_run_is_exported_with_its_count_and_size(tmp_path, capfd, suffix):
    out = tmp_path / "new folder" / f"a{suffix}"
    status, said, _ = run_splat(capfd, "export", RUN, out, "--max-gaussians", 100, "--min-degree", 1, "--upright")
    assert status == 0 and said.startswith(f"Wrote {out}: 100 of ") and said.endswith(" kB\n")
    assert len(read_splat_file(out, pytest.fail).gaussians) == 100


def test_min_views_and_its_older_name_keep_the_same_gaussians(tmp_path, capfd):
    model = open_model(RUN, ignore)
    views = int(model.degrees.max())
    expected = model.gaussians.means[model.degrees >= views]
    assert 0 < len(expected) < len(model.gaussians)
    for flag, keyword in (("--min-views", "min_views"), ("--min-degree", "min_degree")):
        assert run_splat(capfd, "export", RUN, tmp_path / "a.ply", flag, views)[0] == 0
        export_splats(model, tmp_path / "b.ply", warn=ignore, **{keyword: views})
        for name in ("a.ply", "b.ply"):
            assert read_splat_file(tmp_path / name, pytest.fail).gaussians.means.equal(expected)
    with pytest.raises(InputError, match="min_views is 2 and its other name, min_degree, is 3"):
        export_splats(model, tmp_path / "c.ply", min_views=2, min_degree=3)


@pytest.mark.parametrize(("version", "start"), [(None, b"\x1f\x8b"), (3, b"\x1f\x8b"), (4, b"NGSP\x04")])
def test_the_version_of_an_spz_is_chosen_alike_in_the_command_and_in_python(tmp_path, capfd, version, start):
    assert run_splat(capfd, "export", RUN, tmp_path / "a.spz", *(["--spz-version", version] if version else []))[0] == 0
    export_splats(open_model(RUN, ignore), tmp_path / "b.spz", spz_version=version, warn=ignore)
    assert (tmp_path / "a.spz").read_bytes() == (tmp_path / "b.spz").read_bytes()
    assert (tmp_path / "a.spz").read_bytes().startswith(start)


@pytest.mark.parametrize("up", ["z", "+Z", "0,0,2", (0, 0, 3), np.array([0.0, 0, 1]), torch.tensor([0.0, 0, 1])])
def test_python_takes_an_up_to_store_or_to_stand_the_scene_on(tmp_path, up):
    gaussians = random_model(50).gaussians
    export_splats(gaussians, tmp_path / "a.ply", up=up)
    export_splats(gaussians, tmp_path / "b.ply", up=up, upright=True)
    stored, upright = (read_splat_file(tmp_path / name, pytest.fail) for name in ("a.ply", "b.ply"))
    assert stored.up == (0, 0, 1) and stored.gaussians.means.equal(gaussians.means)
    assert upright.up == (0, -1, 0)
    torch.testing.assert_close(-upright.gaussians.means[:, 1], gaussians.means[:, 2])


@pytest.mark.parametrize(
    "wrong", [{"up": "sky"}, {"up": (0, 0, 0)}, {"up": (0, 1)}, {"up": 1}, {"up": (np.nan, 0, 1)}, {"spz_version": 2}]
)
def test_python_refuses_an_up_or_a_version_that_is_none(tmp_path, wrong):
    with pytest.raises(InputError, match=f"^{next(iter(wrong))} "):
        export_splats(random_model(50), tmp_path / "a.spz", **wrong)
    assert not list(tmp_path.iterdir())


def test_our_glb_is_read_wherever_a_splat_file_is(tmp_path, capfd):
    export_splats(random_model(50), glb := tmp_path / "a.glb")
    assert "50 Gaussians, SH degree 3" in run_splat(capfd, "inspect", glb)[1]
    assert run_splat(capfd, "export", glb, tmp_path / "b.ply")[0] == 0
    assert run_splat(capfd, "render", glb, tmp_path / "frames", "--size", 32, "--seconds", 0.1)[0] == 0
    assert len(open_model(glb, pytest.fail).gaussians) == len(read_init(glb, pytest.fail).gaussians) == 50


def test_a_file_is_cropped_and_stood_up(tmp_path, capfd):
    model = random_model(origin=(0.0, 0.0, 1000.0))
    write_splat_file(tmp_path / "a.spz", model, pytest.fail)
    flags = "--crop", "-9,-9,1000,9,9,1009", "--up", "-z", "--upright", "--sh-degree", 0
    status, said, _ = run_splat(capfd, "export", tmp_path / "a.spz", tmp_path / "b.ply", *flags)
    back = read_splat_file(tmp_path / "b.ply", pytest.fail)
    assert status == 0 and "measured from (0, 0, 1000)" in said
    assert back.origin == pytest.approx((0, 1000, 0)) and back.gaussians.means[:, 1].min() > -1e-5
    assert back.gaussians.sh_degree == 0


@pytest.mark.parametrize(("command", "out"), [("export", "b.spz"), ("render", "b.mp4"), ("mesh", "b.obj")])
def test_a_truncated_file_exits_2_and_leaves_nothing(tmp_path, capfd, command, out):
    source = tmp_path / "a.ply"
    write_splat_file(source, random_model(origin=UTM), ignore)
    source.write_bytes(source.read_bytes()[:50_000])
    status, _, errors = run_splat(capfd, command, source, tmp_path / out)
    assert status == 2 and errors.startswith(f"error: {source}: cut short") and errors.count("\n") == 1
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("source", "out", "flags", "cause"),
    [
        ("run", "a.ksplat", [], "Use one of .ply, .compressed.ply"),
        ("run", "run/splats.ply", [], "a run's own model"),
        ("run/splats.ply", "run/../run/splats.ply", [], "this is the input"),
        ("run", "run/config.yaml/a.ply", [], "cannot be written"),
        ("run", "folder.ply", [], "this is a folder"),
        ("run", "a.ply", ["--up", "sky"], "--up sky"),
        ("run", "a.ply", ["--spz-version", "4"], "does not end in .spz"),
        ("run", "a.spz", ["--spz-version", "2"], "--spz-version"),
        ("absent", "a.ply", [], "no such file"),
    ],
)
def test_mistakes_change_nothing(tmp_path, capfd, source, out, flags, cause):
    shutil.copytree(RUN, tmp_path / "run")
    write_splat_file(tmp_path / "run" / "splats.ply", random_model(), pytest.fail)
    (tmp_path / "folder.ply").mkdir()
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    status, _, errors = run_splat(capfd, "export", tmp_path / source, tmp_path / out, *flags)
    assert status == 2 and cause in errors
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_full_disk_keeps_the_earlier_file(tmp_path, capfd, monkeypatch):
    def filling(*_):
        yield b"ply"
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(standard, "PLY", replace(standard.PLY, encode_chunks=filling))
    (out := tmp_path / "a.ply").write_bytes(b"earlier")
    status, _, errors = run_splat(capfd, "export", RUN, out)
    assert status == 1 and f"{out}: No space left" in errors
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("command", "name"), [("export", "a.spz"), ("render", "a.mp4"), ("render", "frames"), ("mesh", "a.obj")]
)
def test_a_second_writer_is_refused_and_touches_nothing(tmp_path, capfd, command, name):
    (partial := tmp_path / f"{name}.partial").write_bytes(b"half")
    with claimed(tmp_path / name):
        status, _, errors = run_splat(capfd, command, RUN, tmp_path / name)
    assert status == 2 and "another command is writing" in errors
    assert list(tmp_path.iterdir()) == [partial] and partial.read_bytes() == b"half"


def test_what_a_killed_command_left_is_cleared(tmp_path, capfd):
    for name in ("a.ply.partial", ".a.ply.lock"):
        (tmp_path / name).touch()
    assert run_splat(capfd, "export", RUN, tmp_path / "a.ply")[0] == 0
    assert list(tmp_path.iterdir()) == [tmp_path / "a.ply"]


def test_an_export_cannot_pose_as_the_model_of_an_unfinished_run(tmp_path, capfd):
    run = shutil.copytree(RUN, tmp_path / "run", ignore=shutil.ignore_patterns("splats.ply"))
    status, _, errors = run_splat(capfd, "export", run, run / "splats.ply", "--upright")
    assert status == 2 and "a run's own model" in errors and not (run / "splats.ply").exists()


def test_a_full_disk_keeps_a_dot_splat_and_its_sidecar_together(tmp_path, monkeypatch):
    def room_for_a_sidecar(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    write_splat_file(tmp_path / "a.splat", random_model(50, origin=UTM), ignore)
    monkeypatch.setattr(os, "fsync", room_for_a_sidecar)
    with pytest.raises(OSError, match="No space"):
        write_splat_file(tmp_path / "a.splat", random_model(600, origin=UTM), ignore)
    assert len(read_splat_file(tmp_path / "a.splat", pytest.fail).gaussians) == 50
