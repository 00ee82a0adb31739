"""The final score over a plane of parameters, predicted from configurations that were mostly stopped early.

A search scores its configurations at a few stages: each epoch of pruning, and the end. Those that reach a stage have
passed all earlier ones, so the model is fitted one stage at a time (autoregressive Gaussian processes):

    score = the seed's level + carry × the score at the stage before + a smooth function of the place + noise

All configurations have the same seeds. Their mean over seeds is what is predicted, and the differences between seeds
are further samples of the noise and the carry. Two or three complete configurations cannot settle the model's own
constants, so the prediction is the mean over a grid of them, each weighted by its posterior probability.

The model reads test scores. It is for drawing, and nothing that chooses may import it.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import softmax

LENGTHS = (0.25, 0.6, 1.5)  # over which the smooth function changes, where an axis has length 1
RATIOS = np.array([0.1, 0.7, 4, 20, 100])  # of its variance to the noise's
CARRIES = np.array([0, 0.5, 1, 1.5, 2.5])
CARRY_PRIOR = np.array([0.1, 0.2, 0.45, 0.2, 0.05])
# Configurations are expected to differ at a stage by this share of how far they all moved since the last.
SHARE_OF_MOVE = 0.5
# The configurations that go on are the alike ones, and say little of how an unlike one would fare. So the further its
# score lies outside their range, the less sure its next. This is the standard deviation of the carry out there.
CARRY_DOUBT = 2.5
MOST_PLACES = 144  # beyond which neighbours are taken to lie at one place, so that the cost stops growing
BAND = 1.96  # standard deviations on each side, for 95%


class Prediction(NamedTuple):
    mean: np.ndarray
    deviation: np.ndarray


def _correlations(first: np.ndarray, second: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """[choice of lengths, first, second]: an effect of each axis (Matérn 5/2), and one of both together."""
    each = []
    for axis, unordered in enumerate(categorical):
        gaps = np.abs(first[:, None, axis] - second[:, axis])
        scaled = np.sqrt(5) * (gaps > 1e-9 if unordered else gaps) / np.array(LENGTHS)[:, None, None]
        each.append((1 + scaled + scaled**2 / 3) * np.exp(-scaled))
    if len(each) == 1:
        return each[0]
    return np.stack([(one + other + one * other) / 3 for one, other in itertools.product(*each)])


class _Stage:
    """What follows from where the configurations at a stage lie, whatever their scores.

    Scores are taken as differences from their mean, which removes each seed's level.
    """

    def __init__(self, places: np.ndarray, nodes: np.ndarray, categorical: np.ndarray) -> None:
        self.count = len(places)
        keys = places
        if len(np.unique(places, axis=0)) > MOST_PLACES:
            keys = np.where(
                categorical, places, np.round(places * (MOST_PLACES ** (1 / len(categorical)) - 1))
            )
        _, group, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        members = group == np.arange(len(sizes))[:, None]
        centres, shares, roots = members @ places / sizes[:, None], sizes / self.count, np.sqrt(sizes)
        self.sums = members / roots[:, None]

        among, across = (_correlations(own, centres, categorical) for own in (centres, nodes))
        with_mean, nodes_with_mean = among @ shares, across @ shares
        of_mean = (with_mean @ shares)[:, None]
        among = among - with_mean[:, :, None] - (with_mean - of_mean)[:, None]
        across = across - nodes_with_mean[:, :, None] - (with_mean - of_mean)[:, None]
        values, self.vectors = np.linalg.eigh(among * roots * roots[:, None])
        # From here on, arrays begin with [choice of lengths, ratio].
        self.signal = RATIOS[:, None] * values.clip(0)[:, None]
        self.across = across * roots @ self.vectors
        self.gains = RATIOS[:, None] / (1 + self.signal)
        explained = RATIOS[:, None] * (self.gains @ np.square(self.across).mT)
        prior = RATIOS[:, None] * (1 - 2 * nodes_with_mean + of_mean)[:, None]
        self.variance = (
            (prior - explained).clip(0) + 1 + 1 / self.count
        )  # at each node, in units of the noise's

    def _rotated(self, columns: np.ndarray) -> np.ndarray:
        return self.vectors.mT @ (self.sums @ columns)

    def smoothed(self, centred: np.ndarray) -> np.ndarray:
        """[lengths, ratio, node]."""
        return (self.gains * self._rotated(centred[:, None]).mT) @ self.across.mT

    def misfit(self, centred: np.ndarray) -> np.ndarray:
        """[lengths, ratio]: the quadratic term of the likelihood of independent columns."""
        rotated = np.square(self._rotated(centred)).sum(-1)[:, None]
        return (np.square(centred).sum() - (rotated * self.signal / (1 + self.signal)).sum(-1)).clip(0)

    def posterior(self, now: np.ndarray, before: np.ndarray, guess: float) -> tuple[np.ndarray, np.ndarray]:
        """[lengths, ratio, carry]: the probability of each, and that times the noise's variance in a mean over seeds.

        Scores are centred, [configuration, seed]. `guess` is their expected variance, and counts as one observation.
        """
        seeds = now.shape[1]
        rotation = helmert(
            seeds, full=True
        ).T  # to the mean, and then to independent differences between seeds
        left = [(now - carry * before) @ rotation for carry in CARRIES]
        of_mean = np.stack([self.misfit(own[:, :1]) for own in left], -1)
        of_seeds = np.stack([self.misfit(own[:, 1:]) for own in left], -1)
        # [lengths, ratio of the mean, ratio of the differences, carry]. The mean holds all that the seeds differ in.
        allowed = np.tril(np.ones((len(RATIOS), len(RATIOS))))
        prior_squares = guess / (1 + RATIOS)[:, None, None]
        squares = prior_squares + of_mean[:, :, None] + of_seeds[:, None]
        freedom = 3 + (self.count - 1) * seeds  # the variance has an inverse gamma prior, with 3 of them
        volume = np.log1p(self.signal).sum(-1)[..., None]
        evidence = 3 * np.log(prior_squares) - freedom * np.log(squares)
        evidence = (evidence - volume[:, :, None] - (seeds - 1) * volume[:, None]) / 2
        with np.errstate(divide="ignore"):
            prior = np.log((allowed / allowed.sum(1, keepdims=True))[..., None] * CARRY_PRIOR)
        weights = softmax(evidence + prior)
        return weights.sum(2), (weights * squares).sum(2) / (freedom - 2) / seeds


class SurfaceModel:
    """`places` [configuration, axis] and `nodes` [node, axis] run from 0 to 1 along each of one or two axes.

    On `tiles`, each configuration lies on a node, and such a node stands for the mean of its own configurations.
    Any other node stands for a new configuration.
    """

    def __init__(self, places: np.ndarray, nodes: np.ndarray, categorical: list[bool], tiles: bool) -> None:
        self.places, self.nodes, self.categorical = places, nodes, np.array(categorical)
        self._stages: dict[bytes, _Stage] = {}  # which several metrics share
        # What is predicted: the configurations on tiles, and then the nodes without any.
        own = np.abs(places[:, None] - nodes).sum(-1).argmin(1) if tiles else np.zeros(0, int)
        self._on_tiles = len(own)
        self._node = np.concatenate([own, np.setdiff1d(np.arange(len(nodes)), own)])

    def _stage(self, reached: np.ndarray) -> _Stage:
        if (key := reached.tobytes()) not in self._stages:
            self._stages[key] = _Stage(self.places[reached], self.nodes, self.categorical)
        return self._stages[key]

    def predict(self, scores: np.ndarray) -> Prediction:
        """Each node's mean over these seeds at the last stage, from `scores` [stage, configuration, seed].

        A score that was not measured is NaN. Some configuration must have all of its scores.
        """
        reached = np.logical_and.accumulate(np.isfinite(scores).all(-1))
        mean, variance = np.zeros((2, len(self._node)))
        least = (1e-6 * (np.abs(scores[reached]).max() or 1)) ** 2  # for scores that are all equal
        for at, own in enumerate(reached):
            stage, now = self._stage(own), scores[at, own]
            before = scores[at - 1, own] if at else np.zeros_like(now)
            spread = scores[max(at - 1, 0), reached[max(at - 1, 0)]].var(0).mean()
            moved = np.square(SHARE_OF_MOVE * (now - before)).mean() if at else 0
            start, level = before.mean(), now.mean()
            now, before = now - now.mean(0), before - before.mean(0)
            weights, noise = stage.posterior(now, before, spread + moved + least)

            smooth_now, smooth_before = (
                stage.smoothed(one.mean(1))[..., self._node] for one in (now, before)
            )
            means = smooth_now[:, :, None] + CARRIES[:, None] * (mean - start - smooth_before)[:, :, None]
            beyond = mean - start - np.clip(mean - start, before.mean(1).min(), before.mean(1).max())
            mean = np.tensordot(weights, means, 3)
            variance = (
                (weights * CARRIES**2).sum() * variance
                + np.square(CARRY_DOUBT * beyond)
                + np.tensordot(noise.sum(-1), stage.variance, 2)[self._node]
                + np.tensordot(weights, np.square(means - mean), 3)
            )
            mean += level
            measured = np.flatnonzero(own[: self._on_tiles])
            mean[measured], variance[measured] = scores[at, measured].mean(-1), 0
        # Errors on one tile go together, so the mean of their deviations is the safe bound.
        counts = np.bincount(self._node)
        return Prediction(*(np.bincount(self._node, own) / counts for own in (mean, np.sqrt(variance))))
