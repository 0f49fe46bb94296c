"""The route through thousands of cameras: how short it is, and what it costs."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from splatapp.export.paths import routes
from splatapp.export.paths.routes import route_length, short_route
from splatapp.export.paths.tour import through_cameras
from tests.export.models import ball, ring


def circle(count):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(
    ("places", "longest"),
    [
        (circle(2000), 2 * np.pi),
        (circle(20).repeat(100, axis=0), 2 * np.pi),
        (np.indices((40, 40)).reshape(2, -1).T.astype(float), 1.2 * 1599),
        (np.zeros((600, 2)), 0),
    ],
    ids=["one lap", "a tripod at 20 spots", "a drone's grid", "one spot"],
)
def test_many_shuffled_places_are_each_visited_once_on_a_short_route(places, longest):
    places = np.random.default_rng(0).permutation(places)
    route = short_route(places)
    assert sorted(route) == list(range(len(places))) and route_length(places[route]) <= longest


def test_ten_times_the_cameras_take_ten_times_the_distances_and_the_memory(monkeypatch):
    def cost(count):
        model, distances = ball(views=ring(count), up=(0.0, 0.0, 1.0)), []
        monkeypatch.setattr(routes, "cdist", lambda a, b: distances.append(len(a) * len(b)) or cdist(a, b))
        tracemalloc.start()
        try:
            through_cameras(model)
            return np.array([sum(distances), tracemalloc.get_traced_memory()[1]])
        finally:
            tracemalloc.stop()

    few, many = cost(600), cost(6000)
    assert (few > 0).all() and (many < 12 * few).all()
