"""Give a job its Python, its torch and the wheels that it needs.

Start with `installation.py`, which runs the phases in order. `pythons.py` finds an interpreter,
`environment.py` makes or reuses the virtual environment, and `torch_install.py` and `wheels.py`
fill it. They call `pip.py`; `uv.py` does the same faster, with the packages that jobs share in
`cache.py`. `downloads.py` decides which errors are worth a retry.

Two files run elsewhere: `probe.py` in the job's Python, where `interpreter.py` starts it, and
`tool.py` in the bootstrap.
"""
