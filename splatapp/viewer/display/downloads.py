"""The files that a tab may download."""

import re
from pathlib import PurePath

from splatapp.core.errors import InputError
from splatapp.core.model import selected
from splatapp.core.progress import Warn
from splatapp.export.edits import stood_upright
from splatapp.export.saved.opening import aligned
from splatapp.formats.splat_files import SUFFIXES, splat_file_bytes
from splatapp.runs.edits import Edits
from splatapp.viewer.display.shown import Shown
from splatapp.viewer.server.web import valid_unicode


def splat_download(shown: Shown, edits: Edits, suffix: str, warn: Warn) -> bytes:
    """What `splat export` would write."""
    if suffix not in SUFFIXES:
        raise InputError(f"The formats are {', '.join(SUFFIXES)}.")
    if not shown.count(edits):
        raise InputError("Nothing is left to download. Loosen the crop or the filters.")
    model = aligned(selected(shown.model, shown.kept(edits)), edits)
    return splat_file_bytes(stood_upright(model) if model.placement else model, suffix, warn)


def download_stem(title: str, step: int | None) -> str:
    """A download's file name, without its suffix."""
    if step is not None:
        title = f"{title}-step-{step}"
    elif title.lower().endswith(SUFFIXES):
        title = PurePath(title).stem.removesuffix(".compressed")
    return re.sub(r"[^\w.-]+", "_", valid_unicode(title))
