"""Opens a large run in chunks, with its edits applied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from splatapp.core.model import Model, selected
from splatapp.core.progress import Progress, Warn
from splatapp.export import chunks as chunking
from splatapp.export.chunks import Chunks
from splatapp.export.saved.opening import aligned, edits_note, open_edited
from splatapp.export.saved.selector import Selector
from splatapp.formats.guards import finite_only
from splatapp.runs.edits import Edits, EditsFile
from splatapp.runs.load import checkpoint_chunks, checkpoint_of, with_views


@dataclass(frozen=True)
class EditedChunks:
    chunks: Chunks
    edits: Edits
    note: str


def open_chunks(source: Path, warn: Warn, progress: Progress, *, use_edits: bool = True) -> EditedChunks:
    """A splat file, a small run, and a run whose edits remove floaters are each one chunk."""
    file = EditsFile.of(source)
    edits, held = file.read() if use_edits and source.exists() else Edits(), list[str]()
    checkpoint = checkpoint_of(source, held.append)
    if checkpoint is None or checkpoint.manifest.counters.gaussians <= chunking.MOST_HELD or edits.remove_floaters:
        opened = open_edited(source, warn, use_edits=use_edits)
        return EditedChunks(Chunks.of(opened.model, progress), opened.edits, opened.note)
    for text in held:
        warn(text)
    count = checkpoint.manifest.counters.gaussians
    facts = with_views(next(checkpoint_chunks(checkpoint)), checkpoint.manifest.refined_views())

    dropped: dict[int, int] = {}

    def read() -> Iterator[Model]:
        for number, stored in enumerate(checkpoint_chunks(checkpoint)):
            dropped[number] = len(stored.gaussians) - len((chunk := finite_only(stored)).gaussians)
            yield replace(selected(chunk, Selector(chunk).kept(edits)), views=facts.views, up=facts.up)

    chunks = Chunks(read, count, progress=progress)
    if chunks.count < count and (bad := sum(dropped.values())):
        warn(f"{source}: left out {bad:,} of {count:,} Gaussians, whose values are NaN or infinite.")
    note = edits_note(file, edits, chunks.count, count) if edits.in_words() else ""
    if note and (placed := aligned(chunks.sample, edits)).placement:
        chunks = chunks.mapped(lambda chunk: replace(chunk, up=placed.up, placement=placed.placement))
    return EditedChunks(chunks, edits, note)
