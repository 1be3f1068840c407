"""The collective suite and the benchmark.

`cases`, `catalogue`, `limits`, `results` and `sweep` are plain records that need no torch.
The rest runs inside a rank.
"""
