"""Read `matrix/*.yaml` into a `Plan`: the frozen jobs that are rendered and run.

Start with `plan.py`, the result, and `load.py`, which drives the two steps:

1. The `*_model.py` files list the keys. `section.py` and `values.py` validate them, and `raw.py`
   checks what is written in GitHub's own syntax.
2. `expand.py` makes a job of each stage on each target. Where it runs: `targets.py`, `runners.py`
   and `testinfra.py`. What it runs: `stages.py` and `layers.py`. When it runs: `conditions.py`,
   `needs.py` and `due.py`. What it is called: `ids.py`.
"""
