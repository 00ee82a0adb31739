"""Using a trained model: choosing it from a run, exporting it, and scoring new scans."""
