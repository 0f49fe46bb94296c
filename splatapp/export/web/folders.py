"""Exports that are an index and a folder of data. The index is replaced last, so they appear whole or not at all."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.export.chunks import Chunks
from splatapp.export.levels.pyramid import Pyramid
from splatapp.export.web.page import Staging, page
from splatapp.export.web.streamed import write_streamed
from splatapp.export.web.tiles import write_tiles
from splatapp.formats.registry import STREAMED
from splatapp.system.atomic import failures_naming, scratch_beside, write_atomically
from splatapp.system.folders import is_inside

_PAGE, _OUR_PAGE = "index.html", b'<script type="text/plain" id="scene"></script>'  # One that holds its scene is kept.


def write_folder(chunks: Chunks, index: Path, staging: Staging, warn: Warn) -> None:
    """`chunks` are upright. The data's folder has a new name each time, so that no cache mixes two exports."""
    earlier = _data_folders(index)
    with _built(chunks, index, staging, warn) as built:
        for path in sorted(built.iterdir(), key=lambda path: (path.is_file(), path.name == index.name)):
            if path.is_file():
                write_atomically(index.with_name(path.name), path.read_bytes())
            else:
                path.rename(index.with_name(path.name))
    for folder in earlier:
        shutil.rmtree(folder, ignore_errors=True)


def trial_size(chunks: Chunks, index: Path, staging: Staging) -> int:
    with _built(chunks, index, staging, lambda _: None) as built:
        return _size([built])


def written_size(index: Path) -> int:
    return _size([index, *_data_folders(index), *[index.with_name(_PAGE)] * (index.name == STREAMED)])


def refuse_foreign_page(index: Path) -> None:
    if index.name == STREAMED and (path := index.with_name(_PAGE)).exists() and _OUR_PAGE not in path.read_bytes():
        raise InputError(
            f"{path}: the export would replace this, which splatapp did not write for it. Give another folder."
        )


def refuse_own_data(source: Path, index: Path) -> None:
    if any(is_inside(source, folder) for folder in _data_folders(index)):
        raise InputError(f"{source}: this belongs to {index}, and would be deleted with it. Give another folder.")


@contextmanager
def _built(chunks: Chunks, index: Path, staging: Staging, warn: Warn) -> Iterator[Path]:
    with failures_naming(index), scratch_beside(index.with_name(f"{index.name}.levels")) as scratch:
        (built := scratch / "built").mkdir()
        pyramid, data = Pyramid(chunks, scratch), built / f"splats-{secrets.token_hex(4)}"
        if index.name == STREAMED:
            content = write_streamed(pyramid, data, chunks.progress)
            (built / _PAGE).write_bytes(page(chunks.sample, staging, STREAMED))
        else:
            content = write_tiles(pyramid, data, staging.on_earth, chunks.progress, warn)
        (built / index.name).write_bytes(content)
        yield built


def _data_folders(index: Path) -> list[Path]:
    """Those of ours that an index names."""
    names = re.findall(rb'"(splats-[0-9a-f]{8})/', index.read_bytes()) if index.is_file() else []
    return [index.with_name(name.decode()) for name in set(names)]


def _size(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())
