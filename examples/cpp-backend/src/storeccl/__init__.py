"""Importing this makes `init_process_group("storeccl")` work."""

import torch.distributed as dist

from storeccl._C import create_backend

dist.Backend.register_backend("storeccl", create_backend, devices=["cpu"])
