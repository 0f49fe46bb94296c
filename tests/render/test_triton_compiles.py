"""Our GPU kernels, compiled down to machine code for cards that are not here."""

import pytest
import torch

from splatapp.render.checks.agreement import reference_errors
from splatapp.render.cuda import selfcheck

pytest.importorskip("triton", reason="Triton has wheels for Linux only")

from splatapp.render.cuda.kernels import common
from splatapp.render.cuda.kernels.raster import blend
from splatapp.render.cuda.kernels.raster.tiles import Tiling
from tests.render.triton_offline import blend_loop, compiled, interpreted, resources

# Machine instructions for one splat and one tile, in the draft that these kernels grew from.
DRAFT_FORWARD, DRAFT_BACKWARD = 79, 236


@pytest.fixture(scope="module")
def checked():
    """The errors that the check at start-up finds, and its launches."""
    errors = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selfcheck, "reference_errors", lambda engine: errors.update(reference_errors(engine)) or errors)
        # As `render_view` may find them in a script.
        with interpreted() as launches, torch.autocast("cpu"), torch.inference_mode():
            assert selfcheck.triton_fault.__wrapped__(torch.device("cpu")) is None
    return errors, launches


def test_the_check_at_start_up_runs_every_kernel(checked):
    errors, launches = checked
    assert max(errors.values()) < 1e-4
    assert {launch.constants["digest"] for launch in launches} == {common.CONSTANTS_DIGEST}
    blends = [dict(zip(x.kernel.arg_names, x.arguments, strict=False)) for x in launches if x.kernel is blend._blend]
    assert any((x["owners"] >= 0).any() and (x["stops"] < x["starts"][1:]).any() for x in blends)
    modules = {launch.kernel.fn.__module__.rpartition(".")[2] for launch in launches}
    assert modules == {
        *("project", "binning", "blend", "blend_backward", "sums", "weights", "planes", "medians"),
        *("loss", "scatter", "densify_stats", "adam"),
    }


@pytest.mark.parametrize("capability", [75, 80, 90, 120])
def test_no_kernel_spills_and_the_blend_loops_stay_short(checked, capability, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    launches, tiling, loops = checked[1], Tiling(), {}
    variants = {compiled(launch, capability): launch for launch in launches}
    # A kernel is compiled again only for other constants, and never for another size.
    assert len(variants) == len({(launch.kernel, *launch.constants.items()) for launch in launches})
    for kernel, launch in variants.items():
        registers, stack_bytes = resources(kernel, tmp_path)
        assert f".target sm_{capability}" in kernel.asm["ptx"] and ".f64" not in kernel.asm["ptx"]
        assert stack_bytes == 0 and registers <= 168, kernel.name  # three programs of four warps fit a multiprocessor
        if kernel.name in ("_project", "_project_backward", "_adam", "_blend") or launch.constants.get("unit") == 4:
            assert "ld.global.v4" in kernel.asm["ptx"]
        unroll = {"_blend": tiling.unroll, "_blend_backward": tiling.unroll_backward}.get(kernel.name)
        if unroll and launch.constants["extra_count"] == 0:
            loops[kernel.name] = len(blend_loop(kernel, tiling.tall * unroll, tmp_path)) / unroll
    assert loops["_blend"] <= 1.1 * DRAFT_FORWARD and loops["_blend_backward"] <= 1.1 * DRAFT_BACKWARD
