"""Refining a model in place: a run whose `init` is among the files of the run that it replaces.

The model is first copied to `init-SOURCE-DIGEST.ply`, which becomes the new run's `init`. It also stands as splats.ply
until the new run has finished, so the folder holds a model at every moment.
"""

import hashlib
import re
import shutil
from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.formats.ply.standard import encode_ply
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model
from splatapp.system.atomic import PARTIAL_SUFFIX, atomic_path, sync_folder


def source_name(folder: RunFolder, init: Path | None) -> str | None:
    """`run`, `splats` or `step-N` if replacing the run would remove `init`, and otherwise None."""
    if init is None:
        return None
    path, run = init.resolve(), RunFolder(folder.path.resolve())
    if path.parent in (run.checkpoints.resolve(), run.snapshots.resolve()) and re.fullmatch(r"step-\d+", path.stem):
        return path.stem
    return {run.path: "run", run.splats.resolve(): "splats"}.get(path)


def keep_init(folder: RunFolder, init: Path, source: str, warn: Warn) -> Path:
    """Copies the model. If a refinement that was cut short has removed it, the copy that it made stands for it."""
    earlier = [path for path in folder.kept_inits() if path.name.startswith(f"init-{source}-")]
    if not init.exists():
        if not earlier:
            raise InputError(f"{init}: no such file.")
        return max(earlier, key=lambda path: path.stat().st_mtime_ns)
    unnamed = folder.path / f"init{PARTIAL_SUFFIX}"
    with atomic_path(unnamed) as partial:
        if source == "splats":
            shutil.copyfile(init, partial)
        else:
            with partial.open("wb") as file:
                file.writelines(encode_ply(open_model(init, warn), warn))
    with unnamed.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    copy = unnamed.replace(folder.path / f"init-{source}-{digest[:8]}.ply")
    sync_folder(folder.path)
    return copy
