"""Training steps under DistributedDataParallel, against one process that sees every batch."""

from __future__ import annotations

import torch
from torch import nn

from cclmatrix.smoke.operands import RankGroup, wrong_elements
from cclmatrix.smoke.results import Fault

_WIDTH = 16
_BATCH = 4
_STEPS = 3  # DDP rebuilds its buckets after the first
_LEARNING_RATE = 0.1
# DDP averages in floating point. This is far above rounding and far below one rank's share.
_TOLERANCE = 1e-5


def check_ddp_step(group: RankGroup, device: torch.device, seed: int) -> Fault | None:
    # Each rank starts from its own weights, so DDP's first broadcast is checked too.
    replica = nn.parallel.DistributedDataParallel(
        _model(seed + group.rank).to(device), process_group=group.process_group
    )
    reference = _model(seed)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(_STEPS):
        batches = torch.randn(group.size, _BATCH, _WIDTH, generator=generator)
        _step(replica, batches[group.rank].to(device))
        _step(reference, batches.flatten(0, 1))

    got, expected = (
        nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
        for model in (replica, reference)
    )
    wrong = wrong_elements(got, expected, _TOLERANCE).nonzero().flatten()
    if not len(wrong):
        return None
    first = int(wrong[0])
    return Fault(
        kind="values",
        wrong=len(wrong),
        first=first,
        message=f"{len(wrong)} of {len(got)} weights differ from one process's;"
        f" first at [{first}]: got {got[first]:.7g}, expected {expected[first]:.7g}",
    )


class _Linear(nn.Linear):
    """Avoids a matrix product, which a GPU may compute with the lower precision of TF32."""

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return (batch.unsqueeze(1) * self.weight).sum(2) + self.bias


def _model(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(_Linear(_WIDTH, _WIDTH), nn.Tanh(), _Linear(_WIDTH, 1))


def _step(model: nn.Module, batch: torch.Tensor) -> None:
    model.zero_grad()
    (model(batch) - batch[:, :1]).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            assert parameter.grad is not None
            parameter.sub_(parameter.grad, alpha=_LEARNING_RATE)
