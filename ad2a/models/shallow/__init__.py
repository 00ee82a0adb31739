"""The baselines on ROI features: a map of each side's features, then logistic regression."""

from ad2a.models.shallow.methods import METHODS, fit_predict

__all__ = ["METHODS", "fit_predict"]
