"""What this machine offers: GPUs and Slurm."""
