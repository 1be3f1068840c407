"""The GPU rig: torch's real CUDA wheel over a stand-in for NVIDIA's libraries. It is no GPU.

docs/rig.md says what it shows and how to use it.

- `build.py` makes a rig, which is a virtual environment. `libraries.py` compiles for it.
- `native/` is the stand-in for the CUDA runtime and for NCCL.
- `kernels.py` runs torch's CUDA operators on the CPU.
- `nvidia_smi.py` is the rig's `nvidia-smi`.
"""
