"""Ray Tune and Optuna: the trial queue, pruning, cluster start-up and SLURM."""
