"""Figures, tables and the page, from the records of a run."""
