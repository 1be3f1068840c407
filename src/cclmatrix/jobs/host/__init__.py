"""The machine that a job runs on.

Start with `machine.py`, which finds its shared memory, container engine and GPUs (`gpus.py`).
`requirements.py` compares them with what a job needs, and `doctor.py` shows both. `preflight.py`
warns of a full disk or busy GPUs when a job starts. `slurm.py` gets other machines from Slurm.
"""
