"""Exact t-SNE (van der Maaten and Hinton, 2008), for up to a few hundred points.

At this size scikit-learn's takes many times longer, and the page is built at the end of every run.
"""

import numpy as np

STEPS, EXAGGERATED = 300, 80


def _squared_distances(points: np.ndarray) -> np.ndarray:
    norms = (points * points).sum(1)
    return norms[:, None] + norms - 2 * points @ points.T


def _affinities(features: np.ndarray) -> np.ndarray:
    """Gaussian neighbourhoods, each with a width that bisection fits to the perplexity."""
    distances = _squared_distances(features).clip(0)
    distances /= distances.mean() or 1
    np.fill_diagonal(distances, 1e9)
    distances -= distances.min(1, keepdims=True)
    entropy = np.log(min(30, (len(features) - 1) / 3))
    low, high = np.full((2, len(features), 1), [[[-8.0]], [[16.0]]])
    for _ in range(14):
        middle = (low + high) / 2
        energy = np.minimum(distances * np.exp(middle), 60)
        total = (weights := np.exp(-energy)).sum(1, keepdims=True)
        wide = np.log(total) + (weights * energy).sum(1, keepdims=True) / total > entropy
        low, high = np.where(wide, middle, low), np.where(wide, high, middle)
    return (weights / total + (weights / total).T) / (2 * len(features))


def tsne(features: np.ndarray) -> np.ndarray:
    """[point, 2]. The same features give the same picture."""
    wanted = _affinities(features - features.mean(0, dtype=float)).astype(np.float32)
    points = np.random.default_rng(0).normal(0, 1e-2, (len(features), 2)).astype(np.float32)
    velocity, gains = np.zeros_like(points), np.ones_like(points)
    for step in range(STEPS):
        early = step < EXAGGERATED
        kernel = 1 / (1 + _squared_distances(points))
        np.fill_diagonal(kernel, 0)
        forces = ((4 * wanted if early else wanted) - kernel / kernel.sum()) * kernel
        gradient = forces.sum(1, keepdims=True) * points - forces @ points
        gains = np.maximum(np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8), 0.01)
        velocity = (0.5 if early else 0.8) * velocity - len(points) / 4 * gains * gradient
        points += velocity
    return points
