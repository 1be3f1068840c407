"""What the fork server's children run. These modules may import torch.

`rank.py` runs a `script.py`, or a function that is given a `world.py`. `probe.py` inspects the
machine, and `store.py` hosts a world's store.
"""
