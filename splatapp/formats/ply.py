"""Writes the standard 3DGS PLY."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from splatapp.core.gaussians import Gaussians
from splatapp.core.table import sh_count
from splatapp.formats.atomic import atomic_file


def write_ply(
    path: Path, parts: Iterable[Gaussians], count: int, sh_degree: int, origin: Sequence[float], antialiased: bool
) -> None:
    """Stream `count` Gaussians to `path`. Their means plus `origin` are the capture's coordinates."""
    names = [
        *("x", "y", "z", "nx", "ny", "nz"),
        *(f"f_dc_{i}" for i in range(3)),
        *(f"f_rest_{i}" for i in range(3 * (sh_count(sh_degree) - 1))),
        "opacity",
        *(f"scale_{i}" for i in range(3)),
        *(f"rot_{i}" for i in range(4)),
    ]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment SplatRenderMode: {'mip' if antialiased else 'default'}",
    ]
    if any(origin):
        header.append("comment origin " + " ".join(repr(float(value)) for value in origin))
    header += [f"element vertex {count}", *(f"property float {name}" for name in names), "end_header", ""]
    with atomic_file(path) as file:
        file.write("\n".join(header).encode("ascii"))
        written = 0
        for part in parts:
            by_channel = part.sh[:, 1:].transpose(1, 2).flatten(1)
            columns = [part.means, torch.zeros_like(part.means), part.sh[:, 0], by_channel]
            # Unit quaternions, because some viewers do not normalise them.
            quats = torch.nn.functional.normalize(part.quats.double()).to(part.quats.dtype)
            columns += [part.logit_opacities[:, None], part.log_scales, quats]
            file.write(torch.cat(columns, dim=1).cpu().numpy().astype("<f4").tobytes())
            written += len(part)
        if written != count:
            raise ValueError(f"the header promises {count} Gaussians, but {written} came")
