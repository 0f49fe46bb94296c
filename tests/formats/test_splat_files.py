"""Our own round trips, each format's limits, and damaged files."""

import gzip
import struct

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.core.model import selected
from splatapp.formats.ply.standard import write_ply
from splatapp.formats.splat_files import SUFFIXES, read_splat_file, splat_file_bytes, write_splat_file
from splatapp.formats.spz import writer as spz_writer
from tests.export.models import UTM, ignore, random_model, round_trip
from tests.support import ROOT


@pytest.fixture(params=[*SUFFIXES, "-v4.spz"])
def suffix(request, monkeypatch):
    """Every format of one file, with SPZ in both its versions."""
    if request.param == "-v4.spz":
        monkeypatch.setattr(spz_writer, "SPZ", spz_writer.SPZ_VERSIONS[4])
    return request.param


@pytest.mark.parametrize("count", [1, 256, 5000])
@pytest.mark.parametrize("degree", range(4))
def test_ply_keeps_every_value(tmp_path, count, degree):
    ours = random_model(count, degree).gaussians
    write_ply(tmp_path / "a.ply", [ours], count, degree, UTM, True, (0, 0.6, 0.8))
    back = read_splat_file(tmp_path / "a.ply", pytest.fail)
    for name in ("means", "log_scales", "logit_opacities", "sh"):
        assert torch.equal(getattr(back.gaussians, name), getattr(ours, name))
    torch.testing.assert_close(back.gaussians.quats, torch.nn.functional.normalize(ours.quats))
    assert (back.origin, back.antialiased, back.up) == (UTM, True, (0, 0.6, 0.8))


@pytest.mark.parametrize("count", [1, 257])
def test_origin_mode_and_up_survive(tmp_path, suffix, count):
    model = random_model(count, 0, origin=UTM, antialiased=True, up=(0.0, 0.0, 1.0))
    back = round_trip(model, tmp_path / f"a{suffix}", ignore)
    assert (len(back.gaussians), back.origin, back.antialiased, back.up) == (count, UTM, True, (0, 0, 1))
    assert (tmp_path / f"a{suffix}").read_bytes() == splat_file_bytes(model, suffix, ignore)


@pytest.mark.parametrize(("suffix", "tolerance"), [(".spz", 0.04), (".glb", 1e-5)])
def test_exports_of_the_first_release_are_read_whole(suffix, tolerance):
    folder = ROOT / "tests" / "fixtures" / "exports-v1"
    ply, back = (read_splat_file(folder / f"splats{each}", pytest.fail) for each in (".ply", suffix))
    assert (back.origin, back.antialiased, back.up) == (UTM, True, (0, 0.6, 0.8) if suffix == ".spz" else None)
    for name in ("means", "log_scales", "logit_opacities", "sh"):
        torch.testing.assert_close(getattr(back.gaussians, name), getattr(ply.gaussians, name), atol=tolerance, rtol=0)
    assert (back.gaussians.quats * ply.gaussians.quats).sum(1).abs().min() > 0.9999


def test_the_note_of_a_dot_splat_never_outlives_its_file(tmp_path):
    path, said = tmp_path / "a.splat", []
    write_splat_file(path, random_model(50, 0, origin=UTM), said.append)
    splat_file_bytes(random_model(50, 0, origin=UTM), ".splat", said.append)
    assert "a.splat.json" in said[0] and "512300.25" in said[1]
    path.write_bytes(path.read_bytes()[:-32])
    with pytest.raises(InputError, match="cut short or changed"):
        read_splat_file(path, pytest.fail)
    assert round_trip(random_model(50, 0), path).origin == (0, 0, 0)
    assert list(tmp_path.iterdir()) == [path]


def test_rows_that_are_not_finite_are_dropped_aloud(tmp_path, suffix):
    model, said = random_model(100, 0), []
    g = model.gaussians
    g.means[3, 1], g.sh[4, 0, 2], g.log_scales[5, 0], g.logit_opacities[6] = np.nan, np.inf, np.inf, np.nan
    g.logit_opacities[7], g.log_scales[8, 0], g.quats[9] = np.inf, -np.inf, 0  # all drawable
    back = round_trip(model, tmp_path / f"a{suffix}", said.append).gaussians
    assert len(back) == 96 and len(said) == 1 and "4 of 100" in said[0]
    assert back.logit_opacities.isfinite().all() and back.log_scales.isfinite().all()
    assert (back.quats.norm(dim=1) - 1).abs().max() < 0.02


def test_far_outliers_do_not_coarsen_a_compressed_ply(tmp_path):
    model = random_model(20_000, 0)
    model.gaussians.means[0] = 1e6
    back = round_trip(model, tmp_path / "a.compressed.ply")
    ours, theirs = (x.gaussians.means.double().median(0).values for x in (model, back))
    assert len(back.gaussians.means.unique(dim=0)) > 19_700 and (ours - theirs).abs().max() < 0.02


def test_a_file_cut_anywhere_is_refused(tmp_path, suffix):
    content, path = splat_file_bytes(random_model(300), suffix, ignore), tmp_path / f"cut{suffix}"
    for length in [0, 3, 20, 45, 100, 700, len(content) // 2 + 1, *range(len(content) - 5, len(content))]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"cut{suffix}: (cut short|the file is empty|not a)"):
            read_splat_file(path, ignore)


@pytest.mark.filterwarnings("error")
def test_random_damage_is_read_or_refused_but_never_crashes(tmp_path, suffix):
    content, rng = splat_file_bytes(random_model(20, 1, origin=UTM), suffix, ignore), np.random.default_rng(0)
    for _ in range(150):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(min(len(damaged), rng.choice([200, 2000])), size=2)] = rng.integers(256, size=2)
        (tmp_path / f"a{suffix}").write_bytes(damaged.tobytes())
        try:
            g = read_splat_file(tmp_path / f"a{suffix}", ignore).gaussians
        except InputError as error:
            assert str(tmp_path) in str(error)
        else:
            assert all(x.isfinite().all() for x in (g.means, g.log_scales, g.quats, g.logit_opacities, g.sh))


@pytest.mark.parametrize("degree", [0, 3])
def test_a_download_that_stopped_in_a_file_of_full_size_is_refused(tmp_path, suffix, degree):
    content = splat_file_bytes(random_model(300, degree), suffix, ignore)
    (tmp_path / f"a{suffix}").write_bytes(content[:-500] + bytes(500))
    with pytest.raises(InputError, match="cut short or damaged"):
        read_splat_file(tmp_path / f"a{suffix}", ignore)


def test_absurd_counts_allocate_nothing(tmp_path):
    model = random_model(20)
    for suffix in (".ply", ".compressed.ply"):
        content = splat_file_bytes(model, suffix, ignore).replace(b"vertex 20", b"vertex 9000000000000")
        (tmp_path / "a.ply").write_bytes(content)
        with pytest.raises(InputError, match="promises 9,000,000,000,000 rows"):
            read_splat_file(tmp_path / "a.ply", ignore)


_POINTS = b"ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nproperty float z\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ply", _POINTS + b"end_header\n0 0 0\n", "a plain point cloud"),
        ("a.ply", _POINTS + b"element face 1\nproperty list uchar int v\nend_header\n0 0 0\n3 0 0 0\n", "a mesh"),
        ("a.ply", _POINTS + b"property float opacity\nend_header\n0 0 0 0\n", "lacks scale_0"),
        ("a.ply", b"<!DOCTYPE html>", "not a splat file"),
        ("a.ply", b"version https://git-lfs", "git lfs pull"),
        ("a.spz", gzip.compress(b"x" * 100, mtime=0), "not an SPZ"),
        ("a.spz", struct.pack("<4sI24x", b"NGSP", 5), "version 5"),
        ("a.splat", np.random.default_rng(0).bytes(3200), "not a .splat"),
        ("a.splat", bytes(3200), "not a .splat"),
        ("a.glb", b"glTF" + bytes(30), "glTF version 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_splat_file(tmp_path / name, pytest.fail)


def test_nothing_is_neither_written_nor_read(tmp_path):
    nothing = selected(random_model(), torch.arange(0))
    with pytest.raises(InputError, match="no Gaussians"):
        write_splat_file(tmp_path / "a.spz", nothing, ignore)
    write_ply(tmp_path / "a.ply", [], 0, 3, (0, 0, 0), False)
    with pytest.raises(InputError, match="no Gaussians"):
        read_splat_file(tmp_path / "a.ply", ignore)
