import numpy as np

from splatapp.core.tensors.rng import uniform


def test_draws_depend_on_the_key_alone():
    ids = np.arange(20_000)
    draws = uniform(1, 2, ids)
    assert np.array_equal(uniform(1, 2, ids[::-7].astype(np.int32)), draws[::-7])
    assert np.histogram(draws, 10, (0, 1))[0].min() > 1800
    for other in (uniform(2, 2, ids), uniform(1, 3, ids), uniform(2, 1, ids), uniform(1, 2, ids, stream=1)):
        assert abs(np.corrcoef(draws, other)[0, 1]) < 0.03
