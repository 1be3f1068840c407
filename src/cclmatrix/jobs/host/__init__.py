"""The machine that a job runs on.

Start with `machine.py`, which finds its GPUs, shared memory and container engine.
`requirements.py` compares them with what a job needs, and `doctor.py` shows both. `slurm.py`
gets other machines from Slurm.
"""
