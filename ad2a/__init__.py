"""Domain adaptation on multi-site brain MRI: data, models, training, evaluation and reports."""
