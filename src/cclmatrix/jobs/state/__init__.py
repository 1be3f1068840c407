"""What a run reads, and what it leaves on disk.

Start with `context.py`: a `RunContext` holds a run's `options`, `variables` and `paths`.
`lock.py` is the format of lock.json. `artifacts.py` passes a build's files to the jobs that need
them, `leftovers.py` keeps earlier builds' files out of those, and `freshness.py` decides whether
the build is still up to date.
"""
