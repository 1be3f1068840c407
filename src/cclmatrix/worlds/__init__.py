"""The commands that run a world of ranks, and their reports: `smoke`, `bench` and `launch`.

Start with `session.py`, which starts the ranks and writes the reports for all of them. Each
command is then a module of its own name. `ranks/` does the starting, watching and diagnosing.
"""
