"""Writes a sweep's tables and plot, and keeps it from replacing files of those names that it did not write."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.experiments.compare.comparison import Comparison
from splatapp.experiments.compare.files import write_comparison
from splatapp.experiments.sweep.grid import EVERY_RUN, LOGS, PLOT, SUMMARY
from splatapp.runs.ownership import is_stored_config, set_aside
from splatapp.system.atomic import write_atomically

_DIGESTS = Path(LOGS, "results.sha256.json")


def is_sweep(out: Path) -> bool:
    """Whether a sweep has started a run or written its tables in this folder."""
    return (out / _DIGESTS).is_file() or any(map(is_stored_config, (out / LOGS).glob("*.yaml")))


def check_tables(out: Path) -> None:
    if (there := [name for name in (SUMMARY, EVERY_RUN, PLOT) if (out / name).exists()]) and not is_sweep(out):
        raise InputError(
            f"{out}: the sweep would replace {', '.join(there)}, which no sweep wrote. Choose another --out."
        )


def write_tables(out: Path, tables: Mapping[str, Comparison], warn: Warn) -> None:
    """`tables` is by file name. A file that has changed since a sweep wrote it is kept under another name."""
    written = {}
    with suppress(OSError, ValueError, TypeError):
        written = dict(json.loads((out / _DIGESTS).read_bytes()))
    for name, comparison in tables.items():
        path = out / name
        if path.exists() and _digest(path) != written.get(name):
            warn(f"{path} may hold changes of yours, so it is kept as {set_aside(path).name}.")
        write_comparison(path, comparison)
        written[name] = _digest(path)
    (out / LOGS).mkdir(exist_ok=True)
    write_atomically(out / _DIGESTS, json.dumps(written, indent=2).encode())


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
