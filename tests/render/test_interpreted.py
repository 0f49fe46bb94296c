"""Our GPU kernels in Triton's interpreter, on the smaller cases of the tests that every engine passes.

With SPLATAPP_INTERPRET=1, `test_adam.py` and `test_agreement.py` run all of their cases on them.
"""

import pytest

from tests.render import test_adam as adam
from tests.render import test_agreement as every_engine
from tests.support import named_engine

test_a_shut_gate_changes_nothing = every_engine.test_a_shut_gate_changes_nothing
test_adam_is_torchs_on_the_given_rows_and_columns = adam.test_adam_is_torchs_on_the_given_rows_and_columns
test_paces_and_own_axes_are_the_references = adam.test_paces_and_own_axes_are_the_references
test_a_mean_takes_long_strides_along_a_long_axis = adam.test_a_mean_takes_long_strides_along_a_long_axis
test_densify_stats = every_engine.test_densify_stats
test_nothing_visible = every_engine.test_nothing_visible
test_odd_sizes = every_engine.test_odd_sizes
test_nearly_opaque = every_engine.test_the_gradient_of_an_opacity_that_rounds_to_nearly_one


@pytest.fixture(scope="module")
def engine():
    with named_engine("interpreted") as chosen:
        yield chosen


@pytest.mark.parametrize(
    ("kind", "sh_degree"), [("plain", 0), ("surrounding", 1), ("huge", 2), ("opaque", 3), ("clones", 3)]
)
def test_random_scenes(engine, kind, sh_degree):
    every_engine.test_random_scenes.hypothesis.inner_test(engine, kind, sh_degree, 36, 19, 17, sh_degree)


@pytest.mark.parametrize("test", [every_engine.test_antialiased, every_engine.test_needles_to_their_own_bound])
def test_other_scenes(engine, test):
    test.hypothesis.inner_test(engine, 0, 12)


@pytest.mark.parametrize("size", [(1, 1), (12, 35)])
def test_loss(engine, size):
    every_engine.test_loss.hypothesis.inner_test(engine, 0, *size)
