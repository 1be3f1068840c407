"""Turn a `Plan` into GitHub workflow files.

Start at `render.py`, which returns the text of every generated file. `compose.py` builds one
workflow from the Jinja templates. Their variables come from `triggers.py` for the top of the file,
`jobview.py` for a job and `gate.py` for the gate. A job's `if` comes from `conditions.py` and
`results.py`. `limits.py` refuses what GitHub would, and `pitfalls.py` warns. `generate.py`,
`pin_updates.py` and `listing.py` do the work of the commands `generate`, `pin` and `list`.
"""
