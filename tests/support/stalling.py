"""`--import support.stalling` keeps a world busy, so that a test can break it mid-run."""

import os
import time
from pathlib import Path

import torch.distributed as dist

_join = dist.init_process_group


def keep_busy(*arguments, **options):
    _join(*arguments, **options)
    dist.barrier()
    Path(os.environ["READY_FOLDER"], f"rank-{dist.get_rank()}").touch()
    while True:
        time.sleep(999 if os.environ.get("SLEEPING_RANK") == str(dist.get_rank()) else 0.01)
        dist.barrier()


dist.init_process_group = keep_busy
