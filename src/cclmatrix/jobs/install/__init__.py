"""Give a job its Python, its torch and the wheels that it needs.

Start with `installation.py`, which runs the phases in order. `pythons.py` finds an interpreter,
`environment.py` makes or reuses the virtual environment, `torch_install.py` and `wheels.py` fill
it, and `torch_check.py` checks the result.

They install through `pip.py`. `uv.py` does the same faster: `resolution.py` names the wheels that
it would take, and those that jobs share come from `cache.py`. `downloads.py` decides which errors
are worth a retry.

Three files run elsewhere: `probe.py` and `precompile.py` in the job's Python, where
`interpreter.py` starts them, and `tool.py` in the bootstrap.
"""
