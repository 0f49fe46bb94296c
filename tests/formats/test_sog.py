"""SOG, against PlayCanvas's splat-transform and its files."""

import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.exports import convert
from splatapp.core.errors import InputError
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from tests.export.models import UTM, ignore, moved, pictures, psnr, random_model, ring, round_trip, run_splat
from tests.support import SAMPLE

needs_splat_transform = pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs splat-transform")


@pytest.fixture
def folder(tmp_path):
    write_splat_file(tmp_path / "a.sog", random_model(), pytest.fail)
    shutil.unpack_archive(tmp_path / "a.sog", tmp_path / "unbundled", "zip")
    return tmp_path / "unbundled"


def assert_same(ours, theirs):
    for name in ("means", "log_scales", "sh"):
        torch.testing.assert_close(getattr(ours.gaussians, name), getattr(theirs.gaussians, name), atol=1e-4, rtol=1e-4)
    assert psnr(pictures(ours), pictures(theirs)) > 70


@pytest.mark.parametrize("sh_degree", [0, 1, 3])
def test_it_looks_the_same_and_keeps_its_facts(tmp_path, sh_degree):
    model = random_model(200, sh_degree, origin=UTM, antialiased=True, up=(0.0, 0.0, 1.0))
    back = round_trip(model, tmp_path / "a.sog")
    assert (back.origin, back.antialiased, back.up, back.gaussians.sh_degree) == (UTM, True, model.up, sh_degree)
    assert psnr(pictures(back), pictures(model)) > (45 if sh_degree == 0 else 35)


@pytest.mark.parametrize("count", [1, 2, 17])
def test_a_tiny_model_is_whole(tmp_path, count):
    back = round_trip(model := random_model(count), tmp_path / "a.sog")
    assert (
        torch.cdist(back.gaussians.means, model.gaussians.means).amin(0).max() < 1e-3 and len(back.gaussians) == count
    )


def test_a_runs_cameras_make_the_file_truer_from_where_they_stand(tmp_path):
    model, views = random_model(5000), ring(36)[:4]
    scores = [
        psnr(pictures(round_trip(x, tmp_path / "a.sog"), views), pictures(model, views))
        for x in (model, replace(model, views=views))
    ]
    assert scores[1] > scores[0] + 6


@needs_splat_transform
def test_splat_transform_reads_ours_as_we_do(folder, tmp_path):
    convert(tmp_path / "a.sog", tmp_path / "back.ply")
    assert_same(read_splat_file(folder, pytest.fail), read_splat_file(tmp_path / "back.ply", pytest.fail))


@needs_splat_transform
@pytest.mark.parametrize("version", [2, 3])
def test_we_read_splat_transforms_as_it_does(tmp_path, version):
    write_splat_file(tmp_path / "a.ply", random_model(), pytest.fail)
    convert(tmp_path / "a.ply", tmp_path / "a.sog", "--gpu", "cpu", "--sog-version", str(version))
    convert(tmp_path / "a.sog", tmp_path / "back.ply")
    assert json.loads(zipfile.ZipFile(tmp_path / "a.sog").read("meta.json"))["version"] == version
    assert_same(read_splat_file(tmp_path / "a.sog", pytest.fail), read_splat_file(tmp_path / "back.ply", ignore))


def test_a_bundle_a_folder_and_its_meta_json_are_all_read(shared, tmp_path, capfd):
    subprocess.run([sys.executable, shared / "cases" / "sog.py", SAMPLE, tmp_path], check=True)
    zipped_folder = shutil.move(shutil.make_archive(tmp_path / "b", "zip", tmp_path, "unbundled"), tmp_path / "b.sog")
    for path in (tmp_path / "scene.sog", tmp_path / "unbundled", tmp_path / "unbundled" / "meta.json", zipped_folder):
        assert "4,032 Gaussians" in run_splat(capfd, "inspect", path)[1]
        assert run_splat(capfd, "export", path, tmp_path / "a.ply")[0] == 0
        ours, theirs = (read_splat_file(tmp_path / x, pytest.fail).gaussians for x in ("a.ply", "expected.ply"))
        for name, values in vars(theirs).items():
            torch.testing.assert_close(getattr(ours, name), values, atol=1e-4, rtol=1e-4)


def test_two_levels_of_a_published_scene_look_alike(shared):
    fine, coarse = (read_splat_file(shared / "splat-files" / "playbot" / x, pytest.fail) for x in ("4_0", "5_0"))
    assert (len(fine.gaussians), fine.gaussians.sh_degree) == (8406, 2) and psnr(pictures(coarse), pictures(fine)) > 22


def edit_meta(folder, **changes):
    (folder / "meta.json").write_text(json.dumps(json.loads((folder / "meta.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda x: (x / "sh0.webp").unlink(), "sh0.webp is missing"),
        (lambda x: (x / "scales.webp").write_bytes((x / "scales.webp").read_bytes()[:200]), "not a whole image"),
        (lambda x: shutil.copy(x / "sh0.webp", x / "quats.webp"), "does not hold rotations"),
        (lambda x: Image.fromarray(np.zeros((2, 100, 3), np.uint8)).save(x / "shN_centroids.webp"), "100 pixels wide"),
        (lambda x: edit_meta(x, count=10**9), "pixels for 1,000,000,000"),
        (lambda x: edit_meta(x, version=1), "version 1 is not read"),
        (lambda x: edit_meta(x, quats={"files": ["../a.sog"]}), "quats.files"),
        (lambda x: (x / "meta.json").write_text('{"version": 2, "mea'), "not whole JSON"),
    ],
)
def test_damage_is_named(folder, damage, cause):
    damage(folder)
    with pytest.raises(InputError, match=cause):
        read_splat_file(folder, pytest.fail)


def test_a_cut_bundle_and_formats_that_are_not_read_are_named(folder, tmp_path, capfd):
    (tmp_path / "a.sog").write_bytes((tmp_path / "a.sog").read_bytes()[:3000])
    (tmp_path / "a.ksplat").write_bytes(bytes(range(200)))
    for name, cause in (("a.sog", "cut short"), ("a.ksplat", "KSPLAT is not read")):
        status, _, warned = run_splat(capfd, "inspect", tmp_path / name)
        assert status == 2 and cause in warned


def test_positions_far_from_zero_are_kept(tmp_path):
    model = moved(random_model(50), (1e5, -1e5, 0))
    back = round_trip(model, tmp_path / "a.sog").gaussians.means
    assert (back[:, None] - model.gaussians.means).norm(dim=2).amin(0).max() < 0.01
