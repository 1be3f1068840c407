"""Run a finished job again as it ran then, or with other versions of torch."""
