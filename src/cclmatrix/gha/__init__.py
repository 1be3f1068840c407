"""Read a GitHub workflow as GitHub does.

Start with `model`, which holds jobs and steps. `events` lists the kinds of run and the jobs that
each reaches, `rows` expands `strategy.matrix`, `contexts` builds `env` and `inputs`, `callees`
finds what `uses` names, and `scopes` reads `permissions`. `event_file` is for use during a run.
"""
