import numpy as np
import pytest

from frameloom.metrics.intervals import half_width


def test_equal_shares_give_students_interval_of_the_sources_means():
    assert half_width(np.array([1.0, 3.0]), np.array([0, 1])) == pytest.approx(12.706, abs=1e-3)
    values, sources = np.array([0.0, 2, 2, 2, 1, 5, 3, 5]), np.repeat([7, 3, 9, 4], 2)
    assert half_width(values, sources) == pytest.approx(3.1824 * np.std([1, 2, 3, 4], ddof=1) / 2, abs=1e-3)


def test_one_source_has_no_interval():
    assert half_width(np.arange(50.0), np.zeros(50, int)) is None


@pytest.mark.parametrize("between", [0, 1])
@pytest.mark.parametrize("clips", [[1] * 4, [20] * 2, [16] * 4, [3] * 30, [40, 10, 5, 1, 1], [60] + [2] * 10])
def test_the_interval_holds_the_true_mean_95_times_in_100(clips, between):
    rng, sources = np.random.default_rng(0), np.repeat(np.arange(len(clips)), clips)
    draws = between * rng.normal(size=(2000, len(clips)))[:, sources] + 0.3 * rng.normal(size=(2000, len(sources)))
    covered = np.mean([abs(values.mean()) <= half_width(values, sources) for values in draws])
    assert covered >= 0.935
    assert covered <= 0.965 or len(set(clips)) > 1  # very unequal shares err on the wide side
