"""The samplers alone, on made-up scores."""

import numpy as np
import pytest

from ad2a.errors import InputError
from ad2a.study_tables import SAMPLERS
from ad2a.study_values import Range, WholeRange
from search.choosing.sampling import Sampler, generation_of
from search.choosing.space import distributions


def drawn(kind, space, count, score, seed=0):
    defaults = dict.fromkeys(space, -1)
    sampler, points = Sampler(kind, (seed, "lane"), distributions(space), defaults), []

    def value_of(number):
        assert number < generation_of(len(points)).start
        return score(points[number])

    for number in range(count):
        points.append(sampler.draw(number, value_of))
        sampler.add(number, points[-1])
    return points


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_space_is_used_up_without_a_repeat(kind):
    space = {"a": (1, 0.5, 0), "b": ("x", "y"), "c": WholeRange(low=1, high=3), "d": (False, True), "e": (7,)}
    points = drawn(kind, space, 36, lambda point: point["a"])
    assert len({tuple(point.values()) for point in points}) == 36


def test_tpe_closes_in_on_the_best_of_listed_numbers_in_whatever_order_they_are_listed():
    values = np.random.default_rng(0).permutation(40).tolist()

    def distance(point):
        return abs(point["a"] - 30) + abs(point["b"] - 8)

    def late_distance(kind, listed):
        space = {"a": tuple(listed), "b": tuple(listed)}
        searches = [drawn(kind, space, 27, lambda point: -distance(point), seed) for seed in range(8)]
        return np.mean([distance(point) for points in searches for point in points[18:]])

    assert late_distance("tpe", values) == late_distance("tpe", sorted(values))
    assert late_distance("tpe", values) < 0.75 * late_distance("random", values)


def test_a_range_with_too_few_numbers_is_refused():
    with pytest.raises(InputError, match="too narrow"):
        drawn("random", {"a": Range(low=1.0, high=float(np.nextafter(1, 2)))}, 3, lambda _: 0)
