"""Our files as PlayCanvas's splat-transform reads them, and other tools' files as we do."""

import json
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.exports import convert
from benchmarks.scorer import read_ply
from splatapp.core.framing import frame_model
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model
from splatapp.export.camera_paths import orbit, video_lens
from splatapp.export.edits import stood_upright, with_sh_degree
from splatapp.formats.splat_files import read_splat_file, splat_file_bytes, write_splat_file
from tests.export.models import UTM, ignore, pictures, psnr, random_model, renderer_of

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
    if suffix != ".glb":
        ours = pictures(read_splat_file(tmp_path / f"ours{suffix}", ignore))
        # It centres a .splat's rotation bytes on 127.5, where the format's author and we use 128.
        assert psnr(ours, pictures(Model(gaussians=theirs))) > (55 if suffix == ".splat" else 70)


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


def test_glb_records_its_origin_and_has_linear_fallback_colours():
    model, said = random_model(5, 0, origin=UTM, antialiased=True), []
    model.gaussians.sh[:] = (torch.tensor([0.5, 1.0, 0.0]) - 0.5) / SH_DC
    content = splat_file_bytes(model, ".glb", said.append)
    total, length = struct.unpack_from("<II", content, 8)
    document = json.loads(content[20 : 20 + length])
    assert total == len(content) and length % 4 == 0 and "antialiased" in said[0]
    assert document["asset"]["extras"] == {"origin": [-UTM[0], -UTM[1], UTM[2]], "antialiased": True}
    view = document["bufferViews"][document["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"]]
    colors = np.frombuffer(content, "<u2", 3, 28 + length + view["byteOffset"]) / 65535
    np.testing.assert_allclose(colors, [0.214, 1, 0], atol=1e-3)
