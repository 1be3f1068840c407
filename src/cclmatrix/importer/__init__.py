"""`cclmatrix import`: turn GitHub workflows into a matrix that behaves as they did.

Start with `migrate`, which runs these steps for each workflow:

1. `source` reads it into the records of `model`, and inlines local workflows and actions.
2. `rows` expands each job's `strategy.matrix`, even one that a small script computes (`computed`).
3. `drafts` makes each row a target and a stage's keys, with `machines`, `steps`, `variables`,
   `conditions` and `transfers`.
4. `layout` arranges those as one matrix file. `shared` moves what files share to project.yaml.
5. `compare` renders the result, and checks it against the old workflow in each of the `runs`.

A job that cannot be a stage raises `NotImportable`, and is then kept as a raw job.
`rewrite` and `shelltext` work on expressions and on scripts, and `writing` prints YAML.
"""
