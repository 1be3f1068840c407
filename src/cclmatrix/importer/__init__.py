"""`cclmatrix import`: turn GitHub workflows into a matrix that behaves as they did.

Start with `migrate.py`, which chooses the workflows and takes each through these steps:

1. `source.py` reads it into the records of `model.py`, and inlines local workflows and actions.
2. `rows.py` expands each job's `strategy.matrix`, even one that a script computes (`computed.py`).
3. `translate.py` decides what each job becomes. `drafts.py` turns each row into a target and a
   stage's keys, with `machines.py`, `steps.py`, `variables.py`, `conditions.py` and `transfers.py`.
4. `layout.py` arranges those as one matrix file. `shared.py` moves what files share to
   project.yaml, and `writing.py` prints the YAML.
5. `compare.py` renders the result. In each sample run (`runs.py`), it checks that the old and the
   new job have the same `behaviour.py`.

A job that cannot be a stage raises `NotImportable`, and is then kept as a raw job. `command.py`
writes the files and prints the `report.py`. `rewrite.py` simplifies expressions, and `shelltext.py`
reads a script's quoting.
"""
