"""Fixed grids and the presets of the papers."""
