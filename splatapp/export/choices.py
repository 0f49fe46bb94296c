"""What an export's flags leave of a model, a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from splatapp.core.errors import InputError
from splatapp.core.model import Model, Vector
from splatapp.export import edits
from splatapp.export.chunks import Chunks
from splatapp.export.regions import Crop


@dataclass(frozen=True, kw_only=True)
class Choices:
    """As `export_splats` describes them."""

    crop: Crop | None = None
    min_opacity: float = 0.0
    min_views: int = 0
    remove_floaters: bool = False
    max_gaussians: int | None = None
    sh_degree: int | None = None
    upright: bool = False
    up: Vector | None = None
    max_bytes: int | None = None


def chosen(chunks: Chunks, choices: Choices) -> Chunks:
    """Still in the model's own coordinates."""
    crop, opacity, views, sh_degree = choices.crop, choices.min_opacity, choices.min_views, choices.sh_degree
    if choices.up:
        chunks = chunks.mapped(lambda chunk: edits.with_up(chunk, choices.up))
    if choices.remove_floaters:  # It draws the model, and so needs all of it.
        chunks = Chunks.of(edits.without_floaters(chunks.whole()), chunks.progress)
    if crop is not None:
        sample, where = chunks.sample, "lies inside the crop; `splat inspect` shows where they are"
        chunks = _filtered(chunks, lambda chunk: edits.cropped(chunk, crop, sample), where)
    if opacity:
        chunks = _filtered(chunks, lambda x: edits.with_min_opacity(x, opacity), f"has an opacity of {opacity} or more")
    if views:
        chunks = _filtered(chunks, lambda x: edits.with_min_views(x, views), f"is seen by {views} photos or more")
    if choices.max_gaussians is not None:
        chunks = most_visible(chunks, choices.max_gaussians)
    return chunks if sh_degree is None else chunks.mapped(lambda chunk: edits.with_sh_degree(chunk, sh_degree))


def most_visible(chunks: Chunks, count: int) -> Chunks:
    if count >= chunks.most:
        return chunks
    ranked = torch.cat([edits.rankings(chunk) for chunk in chunks], dim=1)
    return chunks.masked(
        torch.zeros(ranked.shape[1], dtype=torch.bool).index_fill_(0, edits.top_rows(ranked, count), True)
    )


def _filtered(chunks: Chunks, keep: Callable[[Model], Model], condition: str) -> Chunks:
    if not (chunks := chunks.filtered(keep)).count:
        raise InputError(f"nothing is left to export: no Gaussian {condition}.")
    return chunks
