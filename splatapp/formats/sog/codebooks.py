"""Fits SOG's codebooks. Each Gaussian counts by its weight, so that what is seen most is kept best."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

LEVELS = 256
_BINS, _SCALAR_ROUNDS, _ROUNDS = 4096, 30, 8
_PROBES, _ROWS_AT_ONCE, _PER_CENTROID = 3, 16_384, 200


@dataclass(frozen=True)
class Codebook:
    values: np.ndarray  # [LEVELS] ascending

    @staticmethod
    def fitted(values: np.ndarray, weights: np.ndarray) -> "Codebook":  # [N, C], [N]
        """Lloyd's rounds on a histogram, from the spacing that is best for fine steps: the cube root of the density."""
        low, high = float(values.min()), float(values.max())
        span = low, max(high, low + 1e-3 * max(1.0, abs(low)))
        masses, edges = np.histogram(
            values.astype(float), _BINS, span, weights=np.broadcast_to(weights[:, None], values.shape)
        )
        centres, density = (edges[1:] + edges[:-1]) / 2, np.cbrt(masses) + 1e-9
        levels = np.interp((np.arange(LEVELS) + 0.5) / LEVELS, np.append(0, density.cumsum()) / density.sum(), edges)
        for _ in range(_SCALAR_ROUNDS):
            nearest = Codebook(levels).indices(centres)
            sums, totals = (np.bincount(nearest, x, LEVELS) for x in (masses * centres, masses))
            levels = np.divide(sums, totals, out=levels, where=totals > 0)
        return Codebook(np.sort(levels).astype(np.float32))

    def indices(self, values: np.ndarray) -> np.ndarray:  # [...] -> [...] uint8
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, values).astype(np.uint8)


@dataclass(frozen=True)
class Palette:
    """Vectors in groups round coarse centres. A search of a few groups costs a hundredth of a search of all."""

    coarse: Tensor  # [G, D]
    groups: list[Tensor]  # [k, D] each

    @staticmethod
    def fitted(vectors: Tensor, weights: Tensor, size: int) -> "Palette":  # [N, D], [N]
        """It has at most `size` entries. A group gets more of them the more error it holds."""
        generator, count = torch.Generator().manual_seed(0), max(1, math.isqrt(size))
        few = slice(None, None, 1 + len(vectors) // (_PER_CENTROID * count))
        coarse = _k_means(vectors[few], weights[few], count, generator)
        owners = _nearest(vectors, coarse, 1)[1][:, 0]
        errors = torch.zeros(len(coarse)).index_add_(0, owners, weights * (vectors - coarse[owners]).norm(dim=1))
        shares = 1 + ((size - len(coarse)) * errors.double() / max(float(errors.double().sum()), 1e-30)).long()
        groups = [
            _k_means(vectors[rows], weights[rows], int(share), generator) if len(rows) else centre[None]
            for centre, share, rows in zip(coarse, shares, _members(owners, len(coarse)), strict=True)
        ]
        return Palette(coarse, groups)

    @property
    def entries(self) -> Tensor:  # [K, D]
        return torch.cat(self.groups)

    def labels(self, vectors: Tensor) -> Tensor:  # [N, D] -> [N]
        probes = min(_PROBES, len(self.coarse))
        probed, first = _nearest(vectors, self.coarse, probes)[1].flatten(), 0
        scores, labels = torch.empty(len(probed)), torch.empty_like(probed)
        for group, places in zip(self.groups, _members(probed, len(self.groups)), strict=True):
            score, label = _nearest(vectors[places // probes], group, 1)
            scores[places], labels[places] = score[:, 0], first + label[:, 0]
            first += len(group)
        return labels.view(-1, probes).gather(1, scores.view(-1, probes).argmax(1, keepdim=True))[:, 0]


def _members(owners: Tensor, count: int) -> tuple[Tensor, ...]:  # [N] -> the rows of each
    return owners.argsort(stable=True).split(owners.bincount(minlength=count).tolist())


def _nearest(
    vectors: Tensor, centres: Tensor, count: int
) -> tuple[Tensor, Tensor]:  # [N, D], [K, D] -> [N, count] each
    """Scores, which are higher for nearer centres, and those centres' rows."""
    offsets = -0.5 * centres.square().sum(1)
    products = (torch.addmm(offsets, part, centres.T) for part in vectors.split(_ROWS_AT_ONCE))
    found = [x.max(1, keepdim=True) if count == 1 else x.topk(count) for x in products]
    return torch.cat([x[0] for x in found]), torch.cat([x[1] for x in found])


def _k_means(
    vectors: Tensor, weights: Tensor, count: int, generator: torch.Generator
) -> Tensor:  # [N, D], [N] -> [k, D]
    if len(vectors) <= count:
        return vectors
    centres = vectors[torch.multinomial(weights, count, generator=generator)]
    weighted = vectors * weights[:, None]
    for _ in range(_ROUNDS):
        owners = _nearest(vectors, centres, 1)[1][:, 0]
        totals = torch.zeros(count).index_add_(0, owners, weights)[:, None]
        centres = torch.where(totals > 0, torch.zeros_like(centres).index_add_(0, owners, weighted) / totals, centres)
    return centres
