"""From the files that users bring to volumes and splits."""
