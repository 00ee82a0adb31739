"""One training loop, its objective, checkpoints and device policy."""
