"""What other trainers and editors add to the standard splat PLY."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import torch

from splatapp.core.progress import Warn
from splatapp.formats.guards import SMALLEST_LOG_SCALE, warn_of_unused
from splatapp.formats.ply.layout import Header

FILTER_3D = "filter_3D"
# Normals are zeros or follow from the rotation. Plain colours beside f_dc repeat it, for point-cloud viewers.
_REDUNDANT = ("nx", "ny", "nz", "red", "green", "blue", "alpha")
_CLOUDCOMPARE_PREFIX = re.compile(r"\A(?:scalar_|scal_)+(?=.)")


def with_plain_names(header: Header) -> Header:
    """The header without the prefixes that CloudCompare gives to a vertex's properties. A name that is taken stays."""
    vertices = header.elements.get("vertex")
    if vertices is None or vertices.row is None:
        return header
    fields, taken = [], set(vertices.names)
    for name in vertices.names:
        plain = _CLOUDCOMPARE_PREFIX.sub("", name)
        fields.append((name if plain in taken else plain, vertices.row[name]))
        taken.add(plain)
    return replace(header, elements=header.elements | {"vertex": replace(vertices, row=np.dtype(fields))})


def warn_of_unread(header: Header, read: Mapping[str, Collection[str]], warn: Warn) -> None:
    """Warn of the elements and properties that are not among those `read`. Higher SH bands have their own warning."""
    unread = []
    for key, element in header.elements.items():
        if key in read:
            known = {*read[key], *_REDUNDANT}
            unread += [name for name in element.names if name not in known and not name.startswith("f_rest_")]
        elif element.count:
            unread.append(f"the element {key}")
    warn_of_unused(unread, header.path, warn)


def apply_filter_3d(log_scales: np.ndarray, logits: np.ndarray, filters: np.ndarray) -> None:  # [N, 2 or 3], [N], [N]
    """Fold in Mip-Splatting's smoothing filter, in place: each Gaussian widens by it, and fades to keep its mass."""
    before = torch.from_numpy(log_scales).double().clamp(min=SMALLEST_LOG_SCALE)
    after = torch.logaddexp(2 * before, 2 * torch.from_numpy(filters).double().abs().log()[:, None]) / 2
    log_opacities = torch.nn.functional.logsigmoid(torch.from_numpy(logits).double()) + (before - after).sum(1)
    rows = filters != 0  # the others keep their values exactly
    log_scales[rows] = after.numpy()[rows]
    logits[rows] = (log_opacities - (-log_opacities.expm1()).log()).numpy()[rows]
