"""`splat mesh`."""

from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common import outputs
from splatapp.cli.common.terminal import Bars, say, size_in_words, warn
from splatapp.formats.registry import MESH_FORMATS, one_of

_DEFAULT_MEMORY_BYTES = 2e9


def mesh(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or a checkpoint.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help=f"The mesh to write: {one_of(MESH_FORMATS)}.")],
    crop: outputs.CropFlag = None,
    max_triangles: Annotated[
        int | None, typer.Option(metavar="N", min=100, help="Simplify the mesh to at most N triangles.")
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(
            metavar="GB",
            min=0.01,
            help="Memory for the voxels and the mesh. More allows finer voxels. Default: 2, or half of what is free.",
        ),
    ] = None,
    upright: Annotated[bool, typer.Option("--upright", help="Rotate the mesh so that +y is up.")] = False,
    up: outputs.UpFlag = None,
    device: outputs.DeviceFlag = outputs.Device.auto,
    threads: outputs.ThreadsFlag = None,
) -> None:
    """Make a coloured triangle mesh of a run."""
    import psutil

    from splatapp.export.mesh import build_mesh
    from splatapp.export.mesh_edits import stood_upright
    from splatapp.formats.mesh_files import mesh_suffix, write_mesh
    from splatapp.system.claims import claimed

    mesh_suffix(out)
    outputs.require_number("--memory", memory)
    model = outputs.open_source(run, out, up)
    free = psutil.virtual_memory().available
    if memory is not None and memory * 1e9 > free:
        warn(f"--memory is {memory:g} GB, and only {size_in_words(free)} is free.")
    budget = min(_DEFAULT_MEMORY_BYTES, free / 2) if memory is None else memory * 1e9
    with outputs.tidy_on_sigterm(), claimed(out):
        with (
            outputs.opened_renderer(model, device, threads, "Lower --memory, or --crop to a part.") as renderer,
            Bars() as bars,
        ):
            built = build_mesh(renderer, memory_bytes=budget, crop=crop, max_triangles=max_triangles, progress=bars)
        write_mesh(out, stood_upright(built.mesh, model.up) if upright else built.mesh)
    size = size_in_words(out.stat().st_size)
    say(f"Wrote {out}: {len(built.mesh.triangles):,} triangles from voxels of {built.voxel:.3g}, {size}")
    if built.voxel > 1.2 * built.finest_voxel:
        say(f"The photos would allow voxels of {built.finest_voxel:.3g}: raise --memory, or --crop to a part.")
    outputs.say_origin(model)
