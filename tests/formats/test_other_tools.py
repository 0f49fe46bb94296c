"""Our files as other tools read them, and other tools' files as we do."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import logit

from benchmarks.exports import convert
from benchmarks.scorer import read_ply
from splatapp.core.framing import frame_model
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model
from splatapp.export.edits import stood_upright, with_sh_degree
from splatapp.export.paths.orbit import orbit
from splatapp.export.paths.path import video_lens
from splatapp.formats.splat_files import read_splat_file, write_splat_file
from splatapp.formats.spz.writer import SPZ_VERSIONS
from tests.export.models import UTM, gaussians_of, ignore, pictures, psnr, random_model, renderer_of

needs_converter = pytest.mark.skipif(
    not shutil.which("splat-transform"), reason="npm install -g @playcanvas/splat-transform@3.13.1"
)


def lap(model, framed):
    renderer = renderer_of(model)
    return torch.stack([renderer.draw(x).color for x in orbit(framed).cameras(video_lens(framed, 160, 160), 3)])


@needs_converter
@pytest.mark.parametrize(
    ("suffix", "least_psnr"), [(".ply", 90), (".glb", 90), (".compressed.ply", 40), (".spz", 40), (".splat", 40)]
)
def test_splat_transform_shows_what_we_wrote(tmp_path, suffix, least_psnr):
    model = random_model(origin=UTM, up=(0.0, 0.0, 1.0))
    write_splat_file(tmp_path / f"ours{suffix}", model, ignore)
    convert(tmp_path / f"ours{suffix}", tmp_path / "theirs.ply")
    theirs = read_ply(tmp_path / "theirs.ply", torch.float32)[0]
    expected = with_sh_degree(model, 0) if suffix == ".splat" else model
    assert len(theirs) == len(model.gaussians)
    assert psnr(pictures(Model(gaussians=theirs)), pictures(expected)) > least_psnr
    if suffix == ".ply":
        for name in ("means", "log_scales", "sh"):
            assert torch.equal(getattr(theirs, name), getattr(model.gaussians, name))
        # It holds opacities as float32 between 0 and 1, so plyfile checks the logits.
        torch.testing.assert_close(theirs.logit_opacities.sigmoid(), model.gaussians.logit_opacities.sigmoid())
        stored = read_ply(tmp_path / "ours.ply", torch.float32)[0]
        assert torch.equal(stored.logit_opacities, model.gaussians.logit_opacities)
    ours = pictures(read_splat_file(tmp_path / f"ours{suffix}", ignore))
    # It centres a .splat's rotation bytes on 127.5, where the format's author and we use 128.
    assert psnr(ours, pictures(Model(gaussians=theirs))) > (55 if suffix == ".splat" else 70)


@needs_converter
def test_splat_transform_shows_spz_version_4_and_we_read_its_glb(tmp_path):
    model = random_model(origin=UTM, up=(0.0, 0.0, 1.0))
    write_splat_file(tmp_path / "ours.spz", model, pytest.fail, SPZ_VERSIONS[4])
    convert(tmp_path / "ours.spz", tmp_path / "theirs.glb")
    assert psnr(pictures(read_splat_file(tmp_path / "theirs.glb", pytest.fail)), pictures(model)) > 40


# Each leaves what it decoded in `cloud`. Babylon.js asks Niantic's library for y up, and then flips y as for a PLY.
DECODERS = {
    "@spz-loader/core": "process.type = 'renderer'; "  # it is built for browsers, and this makes Node pass for one
    "const cloud = await library.loadSpz(bytes, {colorScaleFactor: 0.28209479});",
    "@adobe/spz": "const spz = await library.default(); "
    "const cloud = spz.loadSpzFromBuffer(bytes, {to: spz.CoordinateSystem.RUB});",
}


def decoded_by(package, path):
    """The arrays that an npm package, installed beside splat-transform, decodes from an SPZ file."""
    modules = Path(shutil.which("splat-transform")).resolve().parents[3]
    if not (modules / package).is_dir():
        pytest.skip(f"install {package} beside splat-transform, as .ci/run does")
    script = f"""
        import * as library from "{package}";
        import {{readFileSync}} from "node:fs";
        const bytes = new Uint8Array(readFileSync(process.argv[1]));
        {DECODERS[package]}
        const names = ["positions", "scales", "rotations", "alphas", "colors", "sh"];
        const arrays = Object.fromEntries(names.map(name => [name, Array.from(cloud[name], String)]));
        console.log(JSON.stringify({{...arrays, antialiased: cloud.antialiased}}));
    """
    command = ["node", "--input-type=module", "-e", script, path]
    done = subprocess.run(command, cwd=modules.parent, capture_output=True, text=True, check=True)
    *log, result = done.stdout.splitlines()
    assert not done.stderr and "warning" not in " ".join(log).lower()
    return {name: np.array(values, float) for name, values in json.loads(result).items()}


@needs_converter
@pytest.mark.parametrize("package", DECODERS)
@pytest.mark.parametrize("antialiased", [False, True])
def test_the_decoders_of_cesium_and_babylon_get_our_spz_in_the_axes_of_a_ply(tmp_path, package, antialiased):
    model = random_model(origin=UTM, up=(0.0, 0.0, 1.0), antialiased=antialiased)
    write_splat_file(tmp_path / "ours.spz", model, pytest.fail)
    cloud, count = decoded_by(package, tmp_path / "ours.spz"), len(model.gaussians)
    if package == "@spz-loader/core":  # it applies the activations
        cloud["scales"], cloud["alphas"] = np.log(cloud["scales"]), logit(cloud["alphas"])
        cloud["colors"] = (cloud["colors"] - 0.5) / SH_DC
    theirs = gaussians_of(
        means=cloud["positions"].reshape(count, 3),
        log_scales=cloud["scales"].reshape(count, 3),
        quats=np.roll(cloud["rotations"].reshape(count, 4), 1, axis=1),
        logit_opacities=cloud["alphas"].clip(-20, 20),
        sh=np.hstack([cloud["colors"].reshape(count, 1, 3), cloud["sh"].reshape(count, 15, 3)]),
    )
    assert cloud["antialiased"] == antialiased
    assert psnr(pictures(replace(model, gaussians=theirs)), pictures(model)) > 40


@needs_converter
def test_we_read_its_gzipped_spz_and_the_advice_turns_it_back(tmp_path):
    model, said = random_model(antialiased=True), []
    write_splat_file(tmp_path / "ours.ply", model, pytest.fail)
    convert(tmp_path / "ours.ply", tmp_path / "theirs.spz", "--spz-version", "3")
    theirs = read_splat_file(tmp_path / "theirs.spz", said.append)
    assert theirs.antialiased and "--up y --upright" in said[0]
    assert psnr(pictures(stood_upright(replace(theirs, up=(0.0, 1.0, 0.0)))), pictures(model)) > 35


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [("plush-dog.ply", "plush-dog.compressed.ply", 15_105), ("biker.compressed.ply", "biker.spz", 152_746)],
)
def test_the_same_scene_in_two_formats_looks_the_same(shared, first, second, count):
    one, other = (read_splat_file(shared / "splat-files" / name, ignore) for name in (first, second))
    assert len(one.gaussians) == len(other.gaussians) == count
    np.testing.assert_allclose(frame_model(one).centre, frame_model(other).centre, atol=0.03 * frame_model(one).radius)
    assert psnr(lap(other, one), lap(one, one)) > 40


@pytest.mark.parametrize("suffix", [".compressed.ply", ".spz"])
def test_a_trained_scene_survives_compression(shared, tmp_path, suffix):
    model = read_splat_file(shared / "splat-files" / "plush-dog.ply", pytest.fail)
    write_splat_file(tmp_path / f"a{suffix}", model, ignore)
    assert psnr(lap(read_splat_file(tmp_path / f"a{suffix}", pytest.fail), model), lap(model, model)) > 40
