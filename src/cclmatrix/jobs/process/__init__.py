"""Run a job's commands, log their output, and stop all that they started."""
