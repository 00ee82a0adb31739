"""Where work runs: Ray and Tune, the nodes and their slots, and SLURM."""
