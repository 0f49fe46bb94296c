"""`splat mesh`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatapp.cli.common import outputs
from splatapp.cli.common.terminal import Bars, say, size_in_words, warn
from splatapp.core.errors import InputError
from splatapp.formats.registry import MESH_FORMATS, one_of

if TYPE_CHECKING:
    from splatapp.capture.capture import Capture

_DEFAULT_MEMORY_BYTES = 2e9
_TEXTURED_TRIANGLES, _TEXTURE_SIDE = 300_000, 4096


def mesh(
    run: Annotated[Path, typer.Argument(metavar="RUN|FILE", help="A run folder, a checkpoint or a splat file.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help=f"The mesh to write: {one_of(MESH_FORMATS)}.")],
    crop: outputs.CropFlag = None,
    max_triangles: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=100, help="Simplify the mesh to at most N triangles. Default: 300000 with --texture."
        ),
    ] = None,
    texture: Annotated[
        bool, typer.Option("--texture", help="Bake a texture from the photos, into a .glb or .obj.")
    ] = False,
    texture_size: Annotated[
        int | None, typer.Option(metavar="PIXELS", min=256, max=8192, help="The texture's largest side. Default: 4096.")
    ] = None,
    capture: Annotated[
        Path | None, typer.Option(metavar="MOVED", help="With --texture, the new path of a capture that has moved.")
    ] = None,
    close: Annotated[
        bool, typer.Option("--close", help="Make an object a closed solid with a flat base, for printing.")
    ] = False,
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
    no_edits: outputs.NoEditsFlag = False,
    device: outputs.DeviceFlag = outputs.Device.auto,
    threads: outputs.ThreadsFlag = None,
) -> None:
    """Make a coloured or textured triangle mesh."""
    import psutil

    from splatapp.export.mesh.build import build_mesh
    from splatapp.export.mesh.edits import stood_upright
    from splatapp.export.mesh.own_views import with_own_views
    from splatapp.export.regions import region_of
    from splatapp.export.texture.pictures import photos_of, renders_of, textured
    from splatapp.formats.mesh_files import companions, mesh_suffix, write_mesh
    from splatapp.render.renderer import Renderer
    from splatapp.system.claims import claimed

    if mesh_suffix(out) not in (".glb", ".obj") and texture:
        raise InputError(f"{out}: only a .glb or an .obj holds a texture.")
    if not texture and (texture_size or capture):
        raise InputError("--texture-size and --capture are for a texture. Add --texture.")
    outputs.require_number("--memory", memory)
    opened = outputs.open_source(run, out, up, no_edits)
    model, is_cut = opened.model, len(opened.model.gaussians) < len(opened.whole.gaussians)
    if capture and not model.views:
        raise InputError(f"{run}: without a checkpoint, nothing says where the photos were taken. Leave out --capture.")
    photos = _capture_of(run, capture) if texture and model.views else None
    region = chosen = opened.region if crop is None else region_of(model, crop)
    if not model.views:
        model, region = with_own_views(model, chosen)
        if region and chosen is None:
            say("A splat file has no cameras, so only the subject of this scene is meshed. Choose a part with --crop.")
    if texture and not close:
        max_triangles = max_triangles or _TEXTURED_TRIANGLES
    free = psutil.virtual_memory().available
    if memory is not None and memory * 1e9 > free:
        warn(f"--memory is {memory:g} GB, and only {size_in_words(free)} is free.")
    budget = min(_DEFAULT_MEMORY_BYTES, free / 2) if memory is None else memory * 1e9
    with outputs.tidy_on_sigterm(), claimed(out):
        with (
            outputs.opened_renderer(model, device, threads, "Lower --memory, or --crop to a part.") as renderer,
            Bars() as bars,
        ):
            built = build_mesh(
                renderer, memory_bytes=budget, region=region, max_triangles=max_triangles, close=close, progress=bars
            )
            result = built.mesh
            if texture:
                whole = Renderer(opened.whole, renderer.engine) if photos and is_cut else None
                pictures = photos_of(renderer, photos[0], whole, photos[1]) if photos else renders_of(renderer)
                result = textured(result, pictures, texture_size or _TEXTURE_SIDE, bars)
        write_mesh(out, stood_upright(result, model) if upright or model.placement else result)
    voxel = (
        f"{built.voxel * model.placement.scale:.3g} m"
        if opened.edits.metres_per_unit and model.placement
        else f"{built.voxel:.3g}"
    )
    size = size_in_words(out.stat().st_size)
    say(f"Wrote {out}: {len(built.mesh.triangles):,} triangles from voxels of {voxel}, {size}")
    if result.texture is not None:
        beside = f", in {companions(out)[1].name}" if out.suffix.lower() == ".obj" else ""
        say(
            f"Its texture is {len(result.texture)} pixels a side, from {'the photos' if photos else 'renders'}{beside}."
        )
    if built.voxel > 1.2 * built.finest_voxel:
        say(f"The photos would allow voxels of {built.finest_voxel:.3g}: raise --memory, or --crop to a part.")
    outputs.say_origin(model)


def _capture_of(source: Path, moved: Path | None) -> "tuple[Capture, bool] | None":
    """The run's photos, and whether the held-out ones fit too, which they do not if the others' poses were refined.

    If they are gone and the user has not said where to, the model's own renders must do.
    """
    from splatapp.runs.captures import capture_of

    try:
        capture, config = capture_of(source, moved)
    except InputError as error:
        if moved:
            raise
        warn(f"{error}\nThe texture comes from renders, which are softer than the photos.")
        return None
    return capture, not config.refine_poses
