"""Run a finished job again (`repro`), and find the torch that broke it (`bisect`).

Start with `reproduce.py` or `bisection.py`. `ci_jobs.py` and `original.py` lead from a URL to a
lock, `pinning.py` from the lock to a run's options, and `causes.py` reads the log of a job that
left no lock.
"""
