"""Runs in a rank: try the cases that the suite would skip."""

import contextlib

from cclmatrix.smoke.cases import select
from cclmatrix.smoke.limits import KnownLimits, Platform
from cclmatrix.smoke.operands import GuardedOperands, default_group
from cclmatrix.smoke.operations import OPERATIONS, finish


def accepted_cases(world):
    limits = KnownLimits(Platform.of(world.setup))
    # Gloo refuses the last only after the send is on its way, which spoils the group.
    cases = select("full", ["world"], ["large", "huge", "recv_any_source-empty"])
    skipped = [case for case in cases if limits.reason_not_to_try(case)]
    accepted = []
    for case in skipped:
        with contextlib.suppress(RuntimeError, ValueError, AttributeError):
            operands = GuardedOperands(case, default_group(world), device=world.device, seed=0)
            finish(OPERATIONS[case.operation](operands))
            accepted.append(case.id)
    return len(skipped), accepted
