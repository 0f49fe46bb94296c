"""Fits an export to a size in bytes."""

import re
from collections.abc import Callable

from splatapp.core.errors import InputError
from splatapp.export.choices import most_visible
from splatapp.export.chunks import Chunks

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_AIM, _CLOSE_ENOUGH, _TRIES = 0.985, 0.95, 3


def parse_size(name: str, text: str) -> int:
    """It needs a unit, since a bare 20 could mean anything."""
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg]i?)?b", text.strip().lower())):
        raise InputError(f"{name} {text}: give a number and a unit, such as 20MB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def fitted_to(chunks: Chunks, limit: int, size_of: Callable[[Chunks], int]) -> Chunks:
    """As many of the most visible Gaussians as fit. Compressed sizes are only known by trying."""
    if (size := size_of(chunks)) <= limit:
        return chunks
    if (least := size_of(best := most_visible(chunks, 1))) > limit:
        raise InputError(f"this format takes {least:,} bytes for one Gaussian, which is over the size asked for.")
    fits, too_large, tries = (1, least), (chunks.count, size), 0
    while too_large[0] - fits[0] > 1 and (tries < _TRIES or fits[0] == 1) and fits[1] < _CLOSE_ENOUGH * limit:
        share = _AIM ** (tries := tries + 1) * (limit - fits[1]) / (too_large[1] - fits[1])
        count = fits[0] + max(1, int(share * (too_large[0] - fits[0])))
        if (size := size_of(trial := most_visible(chunks, count))) <= limit:
            fits, best = (count, size), trial
        else:
            too_large = count, size
    return best
