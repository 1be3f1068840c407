"""Give a job its Python, its torch and the wheels that it needs.

Start with `installation.py`, which runs the phases in order. `pythons.py` finds an interpreter,
`environment.py` makes or reuses the virtual environment, and `torch_install.py` and `wheels.py`
fill it through `pip.py`. `probe.py` is the only file that runs in the job's Python.
"""
