"""For programs that run on the GPU rig and on real GPUs alike. It imports only torch."""

import torch

_CLOCK_HERTZ = 2e9  # the rig's. A real GPU's is between 1.2 and 3 GHz.


def long_kernel(seconds):
    """Keep the current stream busy for about this long. The host does not wait."""
    torch.cuda._sleep(int(seconds * _CLOCK_HERTZ))
