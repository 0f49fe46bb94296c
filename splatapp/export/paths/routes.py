"""Orders places into a short open route, in time and memory that grow about linearly with their number."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_MOST_AT_ONCE = 500  # places whose distances from each other are all held
_THINNING = 3  # the places for each landmark
_WINDOW = 100  # places along a longer route that are reordered together


def short_route(places: np.ndarray) -> np.ndarray:  # [V, D] -> [V]
    """A short way to visit every place. Its ends are free."""
    if len(places) <= _MOST_AT_ONCE:
        return _whole_route(places)
    # A k-d tree cannot split equal places, so they are visited together.
    distinct, owners = np.unique(places, axis=0, return_inverse=True)
    ranks = _multilevel_route(distinct).argsort()
    return ranks[owners.ravel()].argsort(kind="stable")


def route_length(places: np.ndarray) -> float:  # [V, D]
    return float(np.linalg.norm(np.diff(places, axis=0), axis=1).sum())


def _whole_route(places: np.ndarray) -> np.ndarray:  # [V, D] -> [V]
    """Go to the nearest place that is left, each time, and then untangle the route."""
    count = len(places)
    gaps = np.pad(cdist(places, places), (0, 1))  # a dummy place, at no distance from any, leaves the ends free
    tour, left = [count, 0], np.arange(1, count)
    while len(left):
        tour.append(left[gaps[tour[-1], left].argmin()])
        left = left[left != tour[-1]]
    return _untangled(np.array([*tour, count]), gaps)[1:-1]


def _multilevel_route(places: np.ndarray) -> np.ndarray:  # [V, D] -> [V]
    """Route a sample of landmarks, put each place by its nearest landmark, and untangle the route window by window."""
    if len(places) <= _MOST_AT_ONCE:
        return _whole_route(places)
    landmarks = np.random.default_rng(0).permutation(places)[::_THINNING]
    landmarks = landmarks[_multilevel_route(landmarks)]
    nearest = KDTree(landmarks).query(places)[1]
    along = ((places - landmarks[nearest]) * np.gradient(landmarks, axis=0)[nearest]).sum(1)
    route = np.lexsort((along, nearest))
    for start in range(0, len(route) - _WINDOW // 2, _WINDOW // 2):
        window = route[start : start + _WINDOW]
        window[:] = window[_untangled(np.arange(len(window)), cdist(places[window], places[window]))]
    return route


def _untangled(route: np.ndarray, gaps: np.ndarray) -> np.ndarray:  # [K], [V, V] -> [K]
    """2-opt, in place: reverse any stretch whose ends then meet their neighbours better. The route's ends stay."""
    shortened = True
    while shortened:
        shortened = False
        for i in range(1, len(route) - 2):
            before, first, lasts, afters = route[i - 1], route[i], route[i + 1 : -1], route[i + 2 :]
            gains = gaps[before, first] + gaps[lasts, afters] - gaps[before, lasts] - gaps[first, afters]
            if gains.max() > 1e-9:
                end = i + 2 + gains.argmax()
                route[i:end], shortened = route[i:end][::-1].copy(), True
    return route
