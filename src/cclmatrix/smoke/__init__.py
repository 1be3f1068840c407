"""The collective suite (`smoke`) and the benchmark (`bench`).

Start with `suite.py`, which each rank runs. It takes its cases from `cases.py`, and skips those
that `limits.py` lists. `operations.py` makes each call, on tensors from `operands.py` that are
filled from `values.py`. `objects.py` and `ddp.py` check the cases that are not one call on
tensors. `benchmark.py` times the same operations at the sizes in `sweep.py`.

`cases`, `limits`, `results` and `sweep` do not import torch, so the command line uses them too.
"""
