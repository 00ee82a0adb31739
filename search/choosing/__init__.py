"""What to try next: the trial queue, and Optuna. Nothing here knows where a job runs."""
