"""Run a `Job`: the same code on a CI runner and on a laptop.

Start with `runner.py`, which schedules a job after its needs, and then `execution.py`, which
runs one job's phases in order. `lock_writer.py` records the run, and `outcome.py` reports it.
`compiler_cache.py` sends its compilations through ccache or sccache.

    install/   the job's Python, torch and wheels
    process/   running its commands, and stopping them
    host/      what this machine has: GPUs, containers, Slurm
    state/     what a run reads and leaves on disk
"""
