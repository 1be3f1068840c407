"""Blame ranks whose calls, or nodes whose versions, differ from the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cclmatrix.ranks.diagnosis.matching import MatchingCalls, RankCall, unequal_shares
from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.diagnosis.verdict import Verdict, minority, sides
from cclmatrix.ranks.diagnosis.wording import RankNames, full_name, short_name, verb
from cclmatrix.ranks.spec import Node
from cclmatrix.ranks.watch.calls import Signature


def first_mismatch(world: WorldState) -> MatchingCalls | None:
    """Later mismatches are consequences of the first."""
    for matching in world.matcher.mismatches.values():
        # Some ranks may have made their call from C++, and so be in the other matcher alone.
        some = next(iter(matching.values()))
        fuller = (
            native
            for native in world.native_matcher.mismatches.values()
            if len(native) > len(matching)
            and next(iter(native.values())).place[:2] == some.place[:2]
        )
        return next((_with_sites(world, native) for native in fuller), matching)
    for matching in world.native_matcher.mismatches.values():
        return _with_sites(world, matching)
    return None


def _with_sites(world: WorldState, native: MatchingCalls) -> MatchingCalls:
    """The Flight Recorder's calls, with what the wrappers know of those that came from Python."""
    calls = dict(native)
    for rank, op in native.items():
        if python := world.ranks[rank].python_call(op):
            call = python.call
            call = replace(
                op.call, via=call.via, site=call.site, thread=call.thread, handling=call.handling
            )
            calls[rank] = RankCall(call, op.position, python.label)
    return calls


def late_ranks(world: WorldState, matching: MatchingCalls) -> list[int]:
    """The members that have not made their call yet, and so could change the vote."""
    members = next(iter(matching.values())).call.members
    return [rank for rank in members if rank not in matching and not world.ranks[rank].ended]


def is_decided(matching: MatchingCalls, late: Sequence[int]) -> bool:
    largest, *others = sides({rank: op.call.signature for rank, op in matching.items()})
    return not late or not others or len(largest) > len(others[0]) + len(late)


def blame_mismatch(matching: MatchingCalls, names: RankNames) -> Verdict:
    signature = {rank: op.call.signature for rank, op in matching.items()}
    if len(set(signature.values())) == 1:
        return _blame_shares(matching, names)
    culprits, tie = minority(signature)
    usual, odd, *_ = sides(signature)
    op = matching[usual[0]]
    # The first field that differs is the one to name.
    field, usual_value, odd_value = next(
        difference
        for difference in zip(
            Signature._fields, signature[usual[0]], signature[odd[0]], strict=True
        )
        if difference[1] != difference[2]
    )
    if field == "operation":
        what = f"{names(odd)} called {short_name(matching[odd[0]])} where {names(usual)} called"
        summary = f"mismatch: {what} {full_name(op)}"
    elif field == "ranks":
        odd_list, usual_list = (list(matching[side[0]].call.ranks or ()) for side in (odd, usual))
        summary = (
            f"mismatch in {op.call.name}: {names(odd)} passed {odd_list} where {names(usual)} "
            f"passed {usual_list}; every rank must make every group, in the same order"
        )
    else:
        summary = (
            f"mismatch in {short_name(op)} ({op.call.group}): {names(odd)} passed "
            f"{field.replace('_', ' ')} {odd_value} where {names(usual)} passed {usual_value}"
        )
    return Verdict(
        kind="mismatch", culprits=culprits, tie=tie, summary=summary, op=op, matching=dict(matching)
    )


def _blame_shares(matching: MatchingCalls, names: RankNames) -> Verdict:
    pairs = unequal_shares(matching)
    in_every_pair = set.intersection(*map(set, pairs))
    tie = len(in_every_pair) != 1
    sender, receiver = next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
    op = matching[receiver]
    index = op.call.members.index
    sent = (matching[sender].call.sends or ())[index(receiver)]
    expected = (op.call.receives or ())[index(sender)]
    return Verdict(
        kind="mismatch",
        culprits=sorted({rank for pair in pairs for rank in pair} if tie else in_every_pair),
        tie=tie,
        summary=f"mismatch in {short_name(op)} ({op.call.group}): {names([sender])} sends "
        f"{sent} elements to {names([receiver])}, which expects {expected}",
        op=op,
        matching=dict(matching),
    )


def versions_of(node: Node) -> str:
    environment = node.environment
    parts = (f"torch {environment.torch}", environment.toolkit, environment.library, node.backend)
    return ", ".join(filter(None, parts))


def blame_versions(nodes: Sequence[Node]) -> Verdict | None:
    by_rank = {rank: versions_of(node) for node in nodes for rank in node.ranks}
    if len(set(by_rank.values())) == 1:
        return None
    culprits, tie = minority(by_rank)
    usual, odd, *_ = sides(by_rank)
    names = RankNames(nodes)
    return Verdict(
        kind="versions",
        culprits=culprits,
        tie=tie,
        summary=f"versions differ: {names(odd)} {verb(odd, 'has', 'have')} {by_rank[odd[0]]}; "
        f"{names(usual)} {verb(usual, 'has', 'have')} {by_rank[usual[0]]}",
    )
