"""Run a job's commands, log their output, and stop every process that they started.

Start with `shell.py`, which runs each script as a step through `step.bash`. A script that names a
`shell` goes to `github_steps.py` instead. `supervisor.py` holds the deadline, `reaper.py` cleans up
even if we are killed, and `transcript.py` writes job.log.
"""
