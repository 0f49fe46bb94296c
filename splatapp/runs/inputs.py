"""inputs.json: digests of a run's plugins and `init` file, whose paths in its config do not show that they changed."""

import hashlib
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from splatapp.core.version import __version__
from splatapp.formats.checkpoint import MANIFEST
from splatapp.runs.folder import RunFolder
from splatapp.system.atomic import write_atomically

_NAME_DIGITS = 12


@dataclass(frozen=True)
class Input:
    """The content of what the option `loss`, `strategy` or `init` names."""

    label: str  # what a message calls it
    sha256: str
    code: Mapping[str, bytes]  # a plugin's files, by their paths from its folder
    modified: float = 0.0  # when the newest of those was last written

    @classmethod
    def of_code(cls, label: str, code: Mapping[str, bytes], modified: float = 0.0) -> "Input":
        return cls(label, _code_digest(code), code, modified)


class _Version(BaseModel):
    sha256: str
    copy_in: str | None = None  # the folder, in the run, that holds a plugin's files
    from_step: int = 0


class _Record(BaseModel):
    splatapp_version: str
    inputs: dict[str, list[_Version]]  # by option: each version that the run has trained with, oldest first


def init_input(init: Path | None) -> dict[str, Input]:
    """Empty if there is no such file, since a run that has a checkpoint no longer needs it."""
    for path in (init, init / MANIFEST, RunFolder(init).splats) if init else ():
        with suppress(OSError), path.open("rb") as file:
            return {"init": Input(str(init), hashlib.file_digest(file, "sha256").hexdigest(), {})}
    return {}


def recorded_digests(folder: RunFolder) -> dict[str, str]:
    """By option. Empty for a run without plugins or `init`, and for one from before runs recorded them."""
    return {option: versions[-1].sha256 for option, versions in _read(folder).items() if versions}


def changed_inputs(folder: RunFolder, inputs: Mapping[str, Input]) -> list[str]:
    """The labels of those that are not what the run trained with."""
    recorded = recorded_digests(folder)
    return [each.label for option, each in inputs.items() if recorded.get(option, each.sha256) != each.sha256]


def doubtful_inputs(folder: RunFolder, inputs: Mapping[str, Input]) -> list[str]:
    """A warning for each plugin that the run has no digest of, and whose file is newer than the run."""
    recorded, began = recorded_digests(folder), folder.config.stat().st_mtime
    return [
        f"{each.label}: this is newer than {folder.path}, which kept no copy of it. The run may be of other code."
        for option, each in inputs.items()
        if option not in recorded and each.modified > began
    ]


def record_inputs(folder: RunFolder, inputs: Mapping[str, Input], step: int) -> None:
    """Keeps the code and the digests that the run goes on with from `step`."""
    earlier = _read(folder) if step else {}
    versions = dict(earlier)
    for option, each in inputs.items():
        known = earlier.get(option, [])
        if (known and known[-1].sha256 == each.sha256) or (step and option == "init"):  # only step 0 reads `init`
            continue
        copy = folder.plugins / each.sha256[:_NAME_DIGITS]
        for name, content in each.code.items():
            if not (copy / name).exists():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(copy / name, content)
        place = copy.relative_to(folder.path).as_posix() if each.code else None
        versions[option] = [*known, _Version(sha256=each.sha256, copy_in=place, from_step=step)]
    if versions and versions != earlier:
        record = _Record(splatapp_version=__version__, inputs=versions)
        write_atomically(folder.inputs, record.model_dump_json(indent=2).encode() + b"\n")
    elif not versions and _read(folder):
        folder.inputs.unlink()
    if not step:
        _remove_copies(folder, keep={each.sha256 for each in inputs.values()})


def _read(folder: RunFolder) -> dict[str, list[_Version]]:
    with suppress(OSError, ValueError):
        return _Record.model_validate_json(folder.inputs.read_bytes()).inputs
    return {}


def _remove_copies(folder: RunFolder, keep: set[str]) -> None:
    """A copy is named after its digest, so one that the user has edited or added to no longer counts as ours."""
    for copy in folder.plugins.glob("*"):
        if re.fullmatch(rf"[0-9a-f]{{{_NAME_DIGITS}}}", copy.name):
            files = [path for path in copy.rglob("*") if path.is_file() and path.suffix != ".pyc"]
            digest = _code_digest({path.relative_to(copy).as_posix(): path.read_bytes() for path in files})
            if digest.startswith(copy.name) and digest not in keep:
                shutil.rmtree(copy, ignore_errors=True)


def _code_digest(code: Mapping[str, bytes]) -> str:
    """Line endings do not count, since git changes them between systems."""
    return hashlib.sha256(repr(sorted((name, text.splitlines()) for name, text in code.items())).encode()).hexdigest()
