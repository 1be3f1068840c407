"""Turn a `Plan` into GitHub workflow files.

Start at `render.py`, which returns the text of every generated file. `compose.py` builds one
workflow from the Jinja templates (`templates.py`), with a `rendered_job.py` for each of its jobs.

- The templates' variables come from `triggers.py` for the top of the file, `jobview.py` for a job
  and `gate.py` for the gate. `yamltext.py` quotes them, and `pins.py` gives each action its commit.
- A job's `if` comes from `conditions.py` and `results.py`. `shard_checks.py` adds the job that
  follows a target's shards.
- What the user wrote in GitHub's own syntax goes through `raw_jobs.py`, `overrides.py` (the
  `github` key) and `grants.py` (the `permissions` key).
- `limits.py` refuses what GitHub would refuse, and `pitfalls.py` warns of likely mistakes.
- `generate.py`, `pin_updates.py` and `listing.py` are the commands `generate`, `pin` and `list`.
"""
