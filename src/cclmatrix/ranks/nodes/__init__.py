"""A world over several machines, each with its own supervisor.

`placement.py` reads this process's place from torchrun's or Slurm's variables, `rendezvous.py`
connects the supervisors, and `cluster.py` carries their messages afterwards.
"""
