"""Run a `Job`: the same code on a CI runner and on a laptop.

Start with `runner.py`, which schedules a job after its needs, and then `execution.py`, which
runs one job's phases in order. `lock_writer.py` records the run, and `outcome.py` reports it.
`shard_check.py` judges a target's shards together.
`command.py` and `dry_run.py` are the command `run`. For a job with an image, `container.py` starts
the container, and `inside.py` runs the phases in it.

`execution.py` calls one module for each optional feature: `always.py`, `compiler_cache/`,
`github_variables.py`, `pytest_results.py`, `repeat.py` and `watched_scripts.py`.

    install/   the job's Python, torch and wheels
    process/   running its commands, and stopping them
    host/      what this machine has: GPUs, containers, Slurm
    state/     what a run reads and leaves on disk
"""
