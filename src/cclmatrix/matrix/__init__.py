"""Read `matrix/*.yaml` into a `Plan`: the frozen jobs that are rendered and run.

Start with `plan.py`, the result, and `load.py`, which drives the two steps:

1. The `*_model.py` files list the keys. `section.py` and `values.py` validate them.
2. `expand.py` makes a job of each stage on each target, with `targets.py`, `stages.py`,
   `runners.py`, `conditions.py` (when it runs) and `layers.py` (its variables and scripts).
"""
