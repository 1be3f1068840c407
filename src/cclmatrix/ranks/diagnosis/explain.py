"""Write a verdict in about fifteen lines: the summary, then a row for each set of similar ranks."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

from cclmatrix.ranks.diagnosis.matching import Operation
from cclmatrix.ranks.diagnosis.state import RankState, Wait, WorldState
from cclmatrix.ranks.diagnosis.verdict import Verdict
from cclmatrix.ranks.diagnosis.wording import (
    UNNUMBERED,
    RankNames,
    arguments,
    at,
    full_name,
    short_name,
    shown_path,
)
from cclmatrix.ranks.outcome import Diagnosis
from cclmatrix.ranks.processes import signal_name
from cclmatrix.ranks.spec import Node
from cclmatrix.ranks.watch.calls import RENDEZVOUS, Site

_MOST_ROWS = 10
_MOST_SUMMARY_CHARACTERS = 400


def explain(
    verdict: Verdict, world: WorldState, nodes: Sequence[Node], unreachable: Collection[int] = ()
) -> Diagnosis:
    rows = {
        state.rank: "no contact" if state.rank in unreachable else _row(state, verdict, world)
        for state in world.ranks
    }
    if not verdict.culprits:
        return assemble(verdict, nodes, rows)
    first = world.ranks[verdict.culprits[0]]
    mismatched = verdict.matching.get(first.rank)
    return assemble(
        verdict,
        nodes,
        rows,
        label=(mismatched and mismatched.label) or first.label,
        site=(mismatched and mismatched.call.site) or _location(first, world),
        traceback=first.raised.traceback if first.raised and not world.is_victim(first) else None,
    )


def assemble(
    verdict: Verdict,
    nodes: Sequence[Node],
    rows: Mapping[int, str],
    *,
    label: str | None = None,
    site: Site | None = None,
    traceback: str | None = None,
) -> Diagnosis:
    names = RankNames(nodes)
    summary = verdict.summary
    if len(summary) > _MOST_SUMMARY_CHARACTERS:
        summary = f"{summary[:_MOST_SUMMARY_CHARACTERS]}..."
    if verdict.tie:
        summary += f"; a tie: any of {names(verdict.culprits)} may be at fault"
    lines = [summary, *([f"  during {label}"] if label else []), *_table(rows, verdict, names)]
    if job := os.environ.get("CCL_JOB"):
        lines.append(f"  reproduce: nox -s {job}")
    at_fault = [node for node in nodes if not set(node.ranks).isdisjoint(verdict.culprits)]
    return Diagnosis(
        kind=verdict.kind,
        culprits=tuple(verdict.culprits),
        tie=verdict.tie,
        summary=summary,
        text="\n".join(lines),
        operation=verdict.op.call.via or verdict.op.call.name if verdict.op else None,
        hosts=tuple(dict.fromkeys(node.host for node in at_fault)),
        label=label,
        file=shown_path(site.file) if site else None,
        line=site.line if site else None,
        traceback=traceback,
    )


def _table(rows: Mapping[int, str], verdict: Verdict, names: RankNames) -> list[str]:
    folded: dict[tuple[bool, str], list[int]] = {}
    for rank, text in rows.items():
        is_culprit = rank in verdict.culprits and not verdict.tie
        folded.setdefault((is_culprit, text), []).append(rank)
    # Culprits and large groups keep their rows; culprits are printed last, nearest the prompt.
    by_interest = sorted(folded, key=lambda key: (not key[0], -len(folded[key])))
    shown = sorted(by_interest[:_MOST_ROWS], key=lambda key: key[0])
    cells = [(names(folded[key]), key[1]) for key in shown]
    if rest := [rank for key in by_interest[_MOST_ROWS:] for rank in folded[key]]:
        cells.insert(0, (f"{len(rest)} more", "elsewhere; see their stacks"))
    width = max((len(who) for who, _ in cells), default=0)
    return [f"  {who:<{width}}   {text}" for who, text in cells]


def _row(state: RankState, verdict: Verdict, world: WorldState) -> str:
    if op := verdict.matching.get(state.rank):
        details = ", ".join(arguments(op.call) + _shares(op))
        row = f"called {short_name(op)}{f' ({details})' * bool(details)}"
        return row + at(op.call.site or _location(state, world))
    waits = world.waits(state)
    site = at(_location(state, world))
    if verdict.kind == "shared-gpu" and state.gpu:
        return f"on GPU {state.gpu.number}{site}"
    if world.is_victim(state):
        failed_in = next(iter(world.current_calls(state)), None)
        return f"failed because of a peer{_inside(failed_in, verdict)}{site}"
    if state.raised:
        return f"raised {state.raised.error.partition(':')[0]}{site}"
    if state.signal:
        killed = f"killed by {signal_name(state.signal)}"
        if waits:
            return f"{killed} inside {short_name(waits[0].op)}{site}"
        last = state.last_finished
        if last and not state.site:
            return f"{killed} after {short_name(last)}{site}"
        return killed + site
    if state.ended:
        return f"{_progress(state, verdict)}exited with status {state.exit_code}{at(state.site)}"
    if state.is_computing:
        return f"{_queued(state.unstarted[0], state, verdict)}; its GPU is at earlier work"
    if waits and waits[0].op.call.queued and not state.stopped and _has_moved_on(state, waits[0]):
        return _queued(waits[0].op, state, verdict)
    if waits:
        doing = "stopped" if state.stopped else "waiting"
        deeper = at(state.site) if state.site and at(state.site) != site else ""  # in a backend
        return f"{doing}{_inside(waits[0].op, verdict)}{site}{deeper and ', now' + deeper}"
    doing = "stopped" if state.stopped else "now" if state.site else "running"
    return f"{_progress(state, verdict)}{doing}{at(state.site)}"


def _has_moved_on(state: RankState, wait: Wait) -> bool:
    """Whether the host has left the call, which waits on the GPU alone."""
    return wait in state.stalls and state.site != wait.op.call.site


def _queued(op: Operation, state: RankState, verdict: Verdict) -> str:
    what = _inside(op, verdict).removeprefix(" in ") or "it"
    host = f"; {'blocked' if state.site == state.stalled_at else 'now'}{at(state.site)}"
    return f"queued {what}{at(op.call.site)}{host if state.site else ''}"


def _location(state: RankState, world: WorldState) -> Site | None:
    ops = world.current_calls(state) or state.unstarted
    known = [*(op.call.site for op in ops), state.site]
    if state.last_finished and state.ended:
        known.append(state.last_finished.call.site)
    return next(filter(None, known), None)


def _inside(op: Operation | None, verdict: Verdict) -> str:
    """Nothing where the summary has named the operation."""
    named = verdict.op if verdict.kind != "exception" else None
    if op is None or (named and op.place == named.place):
        return ""
    return f" in {full_name(op)}"


def _progress(state: RankState, verdict: Verdict) -> str:
    if not state.joined:
        return "not joined; "
    last, named = state.last_finished, verdict.op
    if not named or named.call.is_message or not state.reached.get(named.call.channel):
        if last is None or last.call.name == RENDEZVOUS:  # it may have done more since, in C++
            return "joined; "
        return f"last {_outcome(last, state)} {short_name(last)}; "
    if named.call.name in UNNUMBERED:
        return ""
    issued = state.reached[named.call.channel]
    if last and (last.call.channel, last.position) == (named.call.channel, issued):
        return f"last {_outcome(last, state)} #{issued}; "
    return f"last issued #{issued}; "


def _outcome(returned: Operation, state: RankState) -> str:
    """A call on a GPU returns when it is queued. Only the rank can tell that it has finished."""
    return "queued" if returned.call.queued and not state.queue_is_empty else "finished"


def _shares(op: Operation) -> list[str]:
    def shown(shares: tuple[int, ...]) -> str:
        if len(set(shares)) == 1:
            return f"{shares[0]} each"
        return str(list(shares)) if len(shares) <= 8 else f"{sum(shares)} in all"

    sends, receives = op.call.sends, op.call.receives
    return [f"sends {shown(sends)}", f"expects {shown(receives)}"] if sends and receives else []
