"""Domain adaptation on multi-site brain MRI: data, models, training, evaluation and reports."""

__version__ = "0.4.0"
