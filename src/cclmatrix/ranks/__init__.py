"""Start, watch and diagnose ranks.

The supervisor (`launcher`, `supervisor`, `diagnosis`) needs only the standard library and runs in
the caller's process. Torch is imported by the fork `server`, which may be another Python.
"""
