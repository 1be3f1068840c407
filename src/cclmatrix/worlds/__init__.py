"""The commands that run a world of ranks, and their reports: `smoke`, `bench`, `launch`, `watch`.

Start with `session.py`, which starts the ranks and writes the reports for the first three. Each
command is then a module of its own name. `watch.py` starts no ranks: it runs the user's command
(`command.py`) below a watcher. `ranks/` does the starting, watching and diagnosing.

The commands share `options.py`, `signals.py` and `report.py`. `smoke_report.py`, `bench_report.py`
and `watch_report.py` format each command's own results, and `plot.py` draws the benchmark.
"""
