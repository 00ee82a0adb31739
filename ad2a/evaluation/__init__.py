"""Metrics, selectors and statistics."""
