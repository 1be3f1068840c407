"""Let several ranks use one GPU, so that a workstation can run what CI ran on many.

Ranks go round robin over the visible GPUs. CUDA refuses a GPU that is listed twice in
CUDA_VISIBLE_DEVICES, so the ranks of one GPU get the same LOCAL_RANK instead. Then
`set_device(LOCAL_RANK)`, `.to(LOCAL_RANK)` and DDP's `device_ids` all work unchanged.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from cclmatrix.backends import Backend
from cclmatrix.errors import CannotRunHere
from cclmatrix.startup import SHARED_GPUS_VARIABLE

_FIRST_RELEASE = (2, 30)  # of NCCL, and of RCCL, which follows its numbers and has the same opt-in
_DEFAULTS = {
    "NCCL_NVLS_ENABLE": "0",  # NVLS cannot work with shared GPUs
    "NCCL_MAX_CTAS": "2",  # NCCL hangs unless the kernels of all ranks fit on the GPU together
}


def check_can_share(backend: Backend, library_version: str | None) -> None:
    """Raise unless `backend` lets ranks share a GPU. Gloo always does."""
    if backend.vendor is None:
        return
    if backend.torch_name != "nccl":
        raise CannotRunHere(f"ranks cannot share a GPU with {backend.title}. Use fewer ranks.")
    found = re.search(r"(\d+)\.(\d+)[.\d]*", library_version or "")
    if not found or (int(found[1]), int(found[2])) < _FIRST_RELEASE:
        raise CannotRunHere(
            f"ranks can share a GPU only from {backend.title} 2.30 on, and this torch has "
            f"{found[0] if found else 'an unknown version'}. Use a newer torch, or fewer ranks."
        )


def with_shared_gpus(env: Mapping[str, str], gpus: int) -> dict[str, str]:
    """`env` for ranks that share `gpus` GPUs. The user's own tuning is kept."""
    return {**_DEFAULTS, **env, "NCCL_MULTI_RANK_GPU_ENABLE": "1", SHARED_GPUS_VARIABLE: str(gpus)}
