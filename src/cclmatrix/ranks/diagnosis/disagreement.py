"""Blame ranks whose calls, or nodes whose versions, differ from the rest."""

from __future__ import annotations

from collections.abc import Sequence

from cclmatrix.ranks.diagnosis.finding import Finding, minority, sides
from cclmatrix.ranks.diagnosis.ledger import Turn, unequal_shares
from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.diagnosis.wording import Names, full_name, short_name, verb
from cclmatrix.ranks.spec import Node
from cclmatrix.ranks.watch.calls import Terms


def first_dispute(world: WorldState) -> Turn | None:
    """Later ones follow from it."""
    for ledger in (world.ledger, world.native_ledger):
        for turn in ledger.disputes.values():
            return turn
    return None


def late_ranks(world: WorldState, turn: Turn) -> list[int]:
    """The members that may still take a side."""
    members = next(iter(turn.values())).call.members
    return [rank for rank in members if rank not in turn and not world.ranks[rank].ended]


def is_decided(turn: Turn, late: Sequence[int]) -> bool:
    largest, *others = sides({rank: visit.call.terms for rank, visit in turn.items()})
    return not late or not others or len(largest) > len(others[0]) + len(late)


def blame_mismatch(turn: Turn, names: Names) -> Finding:
    terms = {rank: visit.call.terms for rank, visit in turn.items()}
    if len(set(terms.values())) == 1:
        return _blame_shares(turn, names)
    culprits, tie = minority(terms)
    usual, odd, *_ = sides(terms)
    visit = turn[usual[0]]
    # The first of the terms that differs is the one to name.
    term, usual_value, odd_value = next(
        difference
        for difference in zip(Terms._fields, terms[usual[0]], terms[odd[0]], strict=True)
        if difference[1] != difference[2]
    )
    if term == "operation":
        what = f"{names(odd)} called {short_name(turn[odd[0]])} where {names(usual)} called"
        summary = f"mismatch: {what} {full_name(visit)}"
    else:
        summary = (
            f"mismatch in {short_name(visit)} ({visit.call.group}): {names(odd)} passed "
            f"{term.replace('_', ' ')} {odd_value} where {names(usual)} passed {usual_value}"
        )
    return Finding(
        kind="mismatch", culprits=culprits, tie=tie, summary=summary, visit=visit, turn=dict(turn)
    )


def _blame_shares(turn: Turn, names: Names) -> Finding:
    pairs = unequal_shares(turn)
    in_every_pair = set.intersection(*map(set, pairs))
    tie = len(in_every_pair) != 1
    sender, receiver = next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
    visit = turn[receiver]
    index = visit.call.members.index
    sent = (turn[sender].call.sends or ())[index(receiver)]
    expected = (visit.call.receives or ())[index(sender)]
    return Finding(
        kind="mismatch",
        culprits=sorted({rank for pair in pairs for rank in pair} if tie else in_every_pair),
        tie=tie,
        summary=f"mismatch in {short_name(visit)} ({visit.call.group}): {names([sender])} sends "
        f"{sent} elements to {names([receiver])}, which expects {expected}",
        visit=visit,
        turn=dict(turn),
    )


def versions_of(node: Node) -> str:
    environment = node.environment
    parts = (f"torch {environment.torch}", environment.toolkit, environment.library, node.backend)
    return ", ".join(filter(None, parts))


def blame_versions(nodes: Sequence[Node]) -> Finding | None:
    by_rank = {rank: versions_of(node) for node in nodes for rank in node.ranks}
    if len(set(by_rank.values())) == 1:
        return None
    culprits, tie = minority(by_rank)
    usual, odd, *_ = sides(by_rank)
    names = Names(nodes)
    return Finding(
        kind="versions",
        culprits=culprits,
        tie=tie,
        summary=f"versions differ: {names(odd)} {verb(odd, 'has', 'have')} {by_rank[odd[0]]}; "
        f"{names(usual)} {verb(usual, 'has', 'have')} {by_rank[usual[0]]}",
    )
