"""What a run reads, and what it leaves on disk.

Start with `context.py`: a `RunContext` holds a run's `options.py`, `variables.py` and `paths.py`,
and its commit from `source.py`.

- Results: `lock.py` is the format of lock.json, and `pytest_runs.py` reads the tests' outcomes.
  `results.py` copies everything for the upload, after `secrets.py` has masked it.
- Builds: `artifacts.py` passes a build's files to the jobs that need them, `leftovers.py` keeps
  earlier builds' files out of those, and `freshness.py` decides whether a build is up to date.
  `folder_caches.py` empties a cached folder when its key changes, and keeps a container's.
"""
