"""One matrix for NCCL, RCCL and Gloo CI."""

__version__ = "0.1.0"
