"""The fitted surface on simulated searches, whose curves do not come from the model's own assumptions."""

import numpy as np
import pytest

from ad2a.evaluation.surface_model import BAND, SurfaceModel
from benchmarks.surface import inverse_distance

NUMBERS = [False, False]


def grid(side):
    return np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)


def curves(places, rng, seeds=3):
    """[stage, configuration, seed]: a hill and a cliff that grow with training, on seeds that lie far apart."""
    hill = np.exp(-np.square(places - rng.random(2)).sum(1) / 0.2)
    cliff = 1 / (1 + np.exp(-12 * (places[:, rng.integers(2)] - 0.8)))
    effect = rng.uniform(0.02, 0.08) * hill - rng.uniform(0, 0.1) * cliff
    noise = rng.normal(0, 0.006, (3, len(places), seeds)).cumsum(0)
    levels = rng.normal(0, 0.04, seeds) + rng.normal(0, 0.01, (3, 1, seeds))
    return 0.7 + levels + np.array([0.3, 0.6, 1])[:, None, None] * effect[:, None] + noise


def halved(scores, rng):
    """A third go on from each stage, by a score that only partly follows the one that is drawn."""
    seen, alive = scores.copy(), np.arange(scores.shape[1])
    for stage in (0, 1):
        objective = scores[stage, alive].mean(1) + rng.normal(0, 0.01, len(alive))
        alive = alive[np.argsort(-objective)[: max(2, len(alive) // 3)]]
        seen[stage + 1, np.setdiff1d(np.arange(scores.shape[1]), alive)] = np.nan
    return seen, alive


@pytest.mark.parametrize("seeds", [1, 3])
def test_it_beats_interpolation_on_withheld_points_and_its_bands_cover(seeds):
    nodes, found = grid(5), []
    for draw in range(40):
        rng = np.random.default_rng(draw)
        scores, tried = curves(nodes, rng, seeds), rng.permutation(25)[:18]
        seen, complete = halved(scores[:, tried], rng)
        truth, known = scores[-1].mean(1), tried[complete]
        mean, deviation = SurfaceModel(nodes[tried], nodes, NUMBERS, tiles=True).predict(seen)
        assert mean[known] == pytest.approx(truth[known]) and not deviation[known].any()
        between = inverse_distance(nodes, nodes[known], truth[known])
        found.append(np.delete([mean - truth, between - truth, BAND * deviation], known, axis=1))
    fitted, interpolated, band = np.concatenate(found, axis=1)
    error, former = np.sqrt(np.mean([fitted**2, interpolated**2], axis=1))
    assert error < 0.85 * former
    assert np.mean(np.abs(fitted) <= band) >= 0.9 and band.mean() < 4 * error


def test_thousands_of_trials_give_a_close_surface_from_few_places():
    rng, nodes = np.random.default_rng(0), grid(17)
    places = rng.random((2500, 2))
    scores = curves(np.concatenate([places, nodes]), rng, seeds=2)
    model = SurfaceModel(places, nodes, NUMBERS, tiles=False)
    mean, deviation = model.predict(
        np.where(rng.random(2500)[:, None] < [[[1]], [[0.3]], [[0.1]]], scores[:, :2500], np.nan)
    )
    errors = mean - scores[-1, 2500:].mean(1)
    assert errors.std() < 0.009  # the noise alone gives 0.0073
    assert 0.9 < np.mean(np.abs(errors) <= BAND * deviation) < 0.995


def test_seeds_levels_units_and_the_order_of_categories_change_nothing():
    rng, nodes = np.random.default_rng(1), grid(4)
    seen, _ = halved(curves(nodes, rng), rng)

    def predict(places, scores):
        return np.array(SurfaceModel(places, places, [False, True], tiles=True).predict(scores))

    usual = predict(nodes, seen)
    np.testing.assert_allclose(predict(nodes, seen + np.array([0.2, -0.3, 0.1])), usual, atol=1e-7)
    np.testing.assert_allclose(predict(nodes, -1000 * seen), usual * [[-1000], [1000]], rtol=1e-6)
    shuffled = np.column_stack([nodes[:, 0], (nodes[:, 1] * 3 + 2) % 4 / 3])
    np.testing.assert_allclose(predict(shuffled, seen), usual, atol=1e-7)


@pytest.mark.parametrize("score", [0.0, 1.0])
def test_equal_scores_and_one_complete_point_give_a_flat_surface(score):
    nodes, scores = np.linspace(0, 1, 5)[:, None], np.full((2, 3, 1), score)
    scores[1, 1:] = np.nan
    mean, deviation = SurfaceModel(nodes[:3], nodes, [False], tiles=True).predict(scores)
    assert mean == pytest.approx(score) and deviation.max() < 1e-4
