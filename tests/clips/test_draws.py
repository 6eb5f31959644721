import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from frameloom.clips.draws import shuffled, uniform


@given(st.integers(0, 2**32), st.integers(1, 3000), st.integers(0, 10**6))
def test_each_pass_is_a_permutation(seed, total, which):
    assert sorted(shuffled(seed, np.arange(total) + which * total, total)) == list(range(total))


def test_passes_and_seeds_differ_and_are_well_mixed():
    places = np.arange(20000)
    orders = [shuffled(0, places, 20000), shuffled(0, places + 20000, 20000), shuffled(1, places, 20000), places]
    assert np.abs(np.corrcoef([*orders, np.roll(orders[0], 1)]) - np.eye(5)).max() < 0.03


def test_draws_are_uniform_and_independent():
    draws = uniform(3, np.arange(20000), 4)
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] / 8000 - 1).max() < 0.05
    assert np.abs(np.corrcoef([*draws.T, np.roll(draws[:, 0], 1)]) - np.eye(5)).max() < 0.03


def test_the_numbers_never_change():
    """A run must resume on the same clips under a later release."""
    assert shuffled(7, np.arange(6), 10**9).tolist() == [
        962858795,
        244553732,
        32513177,
        510452557,
        427298279,
        651915200,
    ]
    assert (uniform(7, np.array([5]), 2) * 2**32).tolist() == [[2429289127, 549024689]]
