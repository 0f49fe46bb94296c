"""Exports of a run that is read in chunks, and exports that must fit a size."""

import shutil
from unittest.mock import patch

import pytest
import torch

from splatapp.core.model import selected
from splatapp.export.chunks import Chunks
from splatapp.export.edits import with_sh_degree
from splatapp.export.splats import export_splats
from splatapp.formats.splat_files import SUFFIXES, read_splat_file
from splatapp.runs import load
from splatapp.runs.edits import Edits, EditsFile
from tests.export.models import RUN, ignore, pictures, psnr, random_model, run_splat

EDITS = Edits(alignment={"up": (0, 0.6, 0.8), "ahead": (1, 0, 0), "zero": (0, 0, 1)}, metres_per_unit=2, min_views=2)


def in_pieces(model, size):
    return (selected(model, rows) for rows in torch.arange(len(model.gaussians)).split(size))


def export_in_chunks(capfd, *arguments):
    with (
        patch("splatapp.export.chunks.MOST_HELD", 0),
        patch("splatapp.export.saved.chunked.checkpoint_chunks", lambda x: in_pieces(load.checkpoint_model(x), 7)),
        patch("splatapp.export.saved.chunked.open_edited", pytest.fail),
        patch.object(Chunks, "whole", pytest.fail),
    ):
        return run_splat(capfd, "export", *arguments)


@pytest.mark.parametrize("edits", [Edits(), EDITS])
@pytest.mark.parametrize(
    "flags", ["", "--crop subject --upright --sh-degree 1", "--min-opacity 0.2 --max-gaussians 30"]
)
def test_a_ply_from_chunks_is_that_from_the_whole(tmp_path, capfd, edits, flags):
    EditsFile.of(run := shutil.copytree(RUN, tmp_path / "run")).write(edits)
    status, said, _ = run_splat(capfd, "export", run, tmp_path / "a.ply", *flags.split())
    whole = read_splat_file(tmp_path / "a.ply", pytest.fail)
    assert export_in_chunks(capfd, run, tmp_path / "a.ply", *flags.split())[:2] == (0, said) and status == 0
    torch.testing.assert_close(vars(read_splat_file(tmp_path / "a.ply", pytest.fail).gaussians), vars(whole.gaussians))


def test_sog_and_a_page_are_written_from_chunks(tmp_path, capfd):
    for name in ("a.sog", "a.html"):
        assert export_in_chunks(capfd, RUN, tmp_path / name)[0] == 0
    model = load.open_model(RUN, ignore)
    assert psnr(pictures(read_splat_file(tmp_path / "a.sog", pytest.fail), model.views), pictures(model)) > 35


def test_the_sample_is_even_and_bounded():
    model = random_model(1000)
    with patch("splatapp.export.chunks._SAMPLED", 100):
        chunks = Chunks(lambda: in_pieces(model, 33), 5000)
        assert chunks.count == 1000 and torch.equal(chunks.sample.gaussians.means, model.gaussians.means[::16])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_fits_a_size_and_nearly_fills_it(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    assert export_splats(random_model(10_000), path, max_size="100 kB", warn=ignore) < 10_000
    assert 90_000 < path.stat().st_size <= 100_000
    assert export_splats(random_model(50), path, max_size=10**6, warn=ignore) == 50


@pytest.mark.parametrize(("size", "cause"), [("20", "a unit"), ("-3MB", "a unit"), ("1MB", "for one Gaussian")])
def test_a_size_that_cannot_be_met_is_refused(tmp_path, capfd, size, cause):
    status, _, warned = run_splat(capfd, "export", RUN, tmp_path / "a.html", "--max-size", size)
    assert status == 2 and cause in warned and not list(tmp_path.iterdir())


def test_a_counted_model_is_not_read_again_after_a_change_that_keeps_every_gaussian():
    model, reads = random_model(50), []
    chunks = Chunks(lambda: reads.append(1) or iter([model, model]), 100)
    assert chunks.count == 100
    flat = chunks.mapped(lambda chunk: with_sh_degree(chunk, 0))
    assert (flat.count, flat.sample.gaussians.sh_degree, len(reads)) == (100, 0, 1)
