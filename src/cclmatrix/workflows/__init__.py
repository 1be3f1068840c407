"""Turn a `Plan` into GitHub workflow files.

Start at `render.py`, which returns the text of every generated file. `compose.py` builds one
workflow from the Jinja templates, with its `if` expressions from `conditions.py` and each job's
template variables from `jobview.py`. `generate.py`, `pin_updates.py` and `listing.py` do the work
of the commands `generate`, `pin` and `list`.
"""
