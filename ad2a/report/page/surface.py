"""Scores over two parameters, as a rule the weights of two losses: measured at some nodes, and fitted at all."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from ad2a.evaluation.surface_model import BAND, SurfaceModel
from ad2a.report.page.axes import Axis
from ad2a.report.page.encode import rounded
from ad2a.report.page.points import ALL_FOLDS
from ad2a.report.page.run import Run
from ad2a.report.page.stages import score_names, stage_scores
from ad2a.runs.parameter_columns import column_of

FEWEST = 3  # configurations with a score, below which nothing is fitted
MOST_PAIRS = 10  # which five parameters make. Each adds a fit to the page.
Fits = dict[str, np.ndarray]  # by score: [the mean or the band's half width, node]


class Plane:
    """The nodes of one or two axes, row by row of the second."""

    def __init__(self, axes: list[Axis]) -> None:
        self.axes, self.tiles = axes, all(axis.listed for axis in axes)
        self.nodes = np.stack(np.meshgrid(*(axis.share(axis.nodes) for axis in axes)), -1).reshape(
            -1, len(axes)
        )

    def places(self, points: pd.DataFrame) -> np.ndarray:
        return np.column_stack([axis.share(points[axis.name]) for axis in self.axes])

    def on_tiles(self, points: pd.DataFrame) -> np.ndarray:
        """[node, point]. On a continuous axis a point is a dot, and fills no tile."""
        if not self.tiles:
            return np.zeros((len(self.nodes), 0), bool)
        return np.isclose(self.nodes[:, None], self.places(points), rtol=0, atol=1e-9).all(-1)

    def in_rows(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, len(self.axes[0].nodes))


def surface(run: Run) -> dict[str, Any]:
    names = {variant: _planes(run, variant) for variant in run.study.variants}
    lanes = []
    for (group, variant), points in run.points.groupby(["group", "variant"]):
        planes = [Plane([run.axes[variant][name] for name in own]) for own in names[variant]]
        folds = {fold: own for fold, own in points.groupby("fold") if planes}
        fits = _fits(run, planes, folds, len(run.groups[group].settings))
        for fold, own in folds.items():
            layers = [_layers(run, own, plane, fits[at].get(fold, {})) for at, plane in enumerate(planes)]
            lanes.append({"group": group, "fold": fold, "variant": variant, "layers": layers})
    return {"planes": names, "lanes": lanes}


def _planes(run: Run, variant: str) -> list[list[str]]:
    """Each pair of varied parameters, or of many the first with each other.

    A weight that varies alone is drawn with a second.
    """
    varied, shown = run.varied[variant], list(run.axes[variant])
    if len(varied) > 1:
        pairs = [list(pair) for pair in itertools.combinations(varied, 2)]
        return pairs if len(pairs) <= MOST_PAIRS else pairs[: len(varied) - 1]
    if set(varied) - set(map(column_of, run.results.variants[variant].losses)):
        return [varied]
    drawn = list(dict.fromkeys([*varied, *shown]))[:2]
    return [sorted(drawn, key=shown.index)] if drawn else []


def _layers(run: Run, points: pd.DataFrame, plane: Plane, fits: Fits) -> dict[str, Any]:
    kind = run.results.kind
    scores = {name: points[name] for name in (*score_names(run.results), f"early_{kind.headline}")}
    scores |= {f"{name}_width": points[f"{name}_high"] - points[f"{name}_low"] for name in kind.metrics}
    found: dict[str, Any] = {}
    on_tiles = plane.on_tiles(points)
    for name, own in scores.items():
        if (known := own.notna().to_numpy()).any():
            found[name] = {}
            if plane.tiles:
                with np.errstate(invalid="ignore"):
                    means = on_tiles[:, known] @ own[known].to_numpy() / on_tiles[:, known].sum(1)
                found[name]["measured"] = plane.in_rows(means)
            if name in fits and np.nanmax(fits[name][1]) > 0:
                mean, band = map(plane.in_rows, fits[name])
                found[name] |= {"fitted": rounded(mean, 5), "band": rounded(band, 3)}
    return found


def _fits(run: Run, planes: list[Plane], folds: dict[int, pd.DataFrame], count: int) -> list[dict[int, Fits]]:
    """For each plane, by fold. Of `count` folds, each has its own model, and their mean is the mean of the models."""
    apart = {fold: own for fold, own in folds.items() if fold != ALL_FOLDS}
    # Where one weight is varied at a time, nothing was meant to be known between the axes.
    one_at_a_time = run.results.info.command == "ablate" and run.study.ablate.points == "axes"
    if one_at_a_time or all(_is_measured(plane, own) for plane in planes for own in apart.values()):
        return [{} for _ in planes]
    scores = {fold: stage_scores(run.results, own) for fold, own in apart.items()}
    found = [{fold: _fit(run, plane, own, scores[fold]) for fold, own in apart.items()} for plane in planes]
    for fits in found:
        each = list(fits.values())
        shared = [name for name in each[0] if sum(name in own for own in each) == count]
        fits[ALL_FOLDS] = {name: np.mean([own[name] for own in each], axis=0) for name in shared}
    return found


def _is_measured(plane: Plane, points: pd.DataFrame) -> bool:
    return bool((points["state"] == "complete").all() and plane.on_tiles(points).any(1).all())


def _fit(run: Run, plane: Plane, points: pd.DataFrame, scores: np.ndarray) -> Fits:
    kind, failed = run.results.kind, (points["state"] == "failed").to_numpy()
    if failed.all():
        return {}
    categorical = [axis.categorical for axis in plane.axes]
    model = SurfaceModel(plane.places(points[~failed]), plane.nodes, categorical, plane.tiles)
    # Where all that was tried has failed, there is no score to expect.
    hopeless = plane.on_tiles(points[failed]).any(1) & ~plane.on_tiles(points[~failed]).any(1)
    found = {}
    for name, own in zip(score_names(run.results), scores[:, :, ~failed], strict=True):
        known = np.isfinite(own).all(-1)
        if known[0].sum() >= FEWEST and known.all(0).any():
            mean, deviation = model.predict(own)
            limits = kind.limits.get(name, kind.limits[kind.headline])
            found[name] = np.where(hopeless, np.nan, [mean.clip(*limits), BAND * deviation])
    return found
