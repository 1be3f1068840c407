"""What the launcher's tests run on ranks."""

import gc

import torch
import torch.distributed as dist

from cclmatrix.ranks.world import safe_teardown

SKEW = 0.005


def churn(world, cycles, teardown):
    """Rank 1 is slow to connect, and rank 0 is done with each group at once."""
    world.restart(skew=SKEW * (world.rank == 1))
    for _ in range(cycles):
        group = world.new_group(range(world.size))
        if teardown == "world":
            world.destroy_group(group)
        elif teardown == "context manager":
            with safe_teardown(group):
                pass
        else:
            dist.destroy_process_group(group)
        del group
        gc.collect(0)
    return cycles


def restart(world, times):
    total = torch.zeros(1)
    for _ in range(times):
        world.restart()
        one = torch.ones(1, device=world.device)
        dist.all_reduce(one)
        total += one.cpu()
    return total.item()


def draw(world):
    world.send(torch.rand(1).item())


def disagree_in_second_case(world):
    for case in ("first", "second", "third"):
        world.label(case)
        dist.all_reduce(
            torch.ones(2).to(torch.int32 if (case, world.rank) == ("second", 1) else None)
        )


def leave_early(world):
    if world.rank == 1:
        raise SystemExit
