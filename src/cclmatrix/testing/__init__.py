"""The parts of the pytest plugin. `pytest_plugin.py`, one folder up, holds its hooks.

Start with `runner.py`. It runs in the pytest process, and starts a world for each test that has the
marker (`marker.py`). Each rank runs that one test in a pytest session of its own (`rank.py`), and
sends back its reports, which `reports.py` merges. That session gets the user's options from
`invocation.py`, collects only its test with `collection.py`, and measures with `rank_coverage.py`.

Inside a job, `in_job.py` gives each pytest run `shards.py` and `outcome_log.py`, with or without
the marker. `stable_ids.py` names a test the same way in every shard.
"""
