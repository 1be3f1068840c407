"""Put a finding into about fifteen lines: the summary, then like ranks folded together."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

from cclmatrix.ranks.diagnosis.finding import Finding
from cclmatrix.ranks.diagnosis.ledger import Visit
from cclmatrix.ranks.diagnosis.state import RankState, Wait, WorldState
from cclmatrix.ranks.diagnosis.wording import (
    UNNUMBERED,
    Names,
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
    finding: Finding, world: WorldState, nodes: Sequence[Node], unreachable: Collection[int] = ()
) -> Diagnosis:
    rows = {
        state.rank: "no contact" if state.rank in unreachable else _row(state, finding, world)
        for state in world.ranks
    }
    if not finding.culprits:
        return assemble(finding, nodes, rows)
    first = world.ranks[finding.culprits[0]]
    disputed = finding.turn.get(first.rank)
    return assemble(
        finding,
        nodes,
        rows,
        label=(disputed and disputed.label) or first.label,
        site=(disputed and disputed.call.site) or _whereabouts(first, world),
        traceback=first.raised.traceback if first.raised and not world.is_victim(first) else None,
    )


def assemble(
    finding: Finding,
    nodes: Sequence[Node],
    rows: Mapping[int, str],
    *,
    label: str | None = None,
    site: Site | None = None,
    traceback: str | None = None,
) -> Diagnosis:
    names = Names(nodes)
    summary = finding.summary
    if len(summary) > _MOST_SUMMARY_CHARACTERS:
        summary = f"{summary[:_MOST_SUMMARY_CHARACTERS]}..."
    if finding.tie:
        summary += f"; a tie: any of {names(finding.culprits)} may be at fault"
    lines = [summary, *([f"  during {label}"] if label else []), *_table(rows, finding, names)]
    if job := os.environ.get("CCL_JOB"):
        lines.append(f"  reproduce: nox -s {job}")
    at_fault = [node for node in nodes if not set(node.ranks).isdisjoint(finding.culprits)]
    return Diagnosis(
        kind=finding.kind,
        culprits=tuple(finding.culprits),
        tie=finding.tie,
        summary=summary,
        text="\n".join(lines),
        operation=finding.visit.call.via or finding.visit.call.name if finding.visit else None,
        hosts=tuple(dict.fromkeys(node.host for node in at_fault)),
        label=label,
        file=shown_path(site.file) if site else None,
        line=site.line if site else None,
        traceback=traceback,
    )


def _table(rows: Mapping[int, str], finding: Finding, names: Names) -> list[str]:
    folded: dict[tuple[bool, str], list[int]] = {}
    for rank, text in rows.items():
        is_culprit = rank in finding.culprits and not finding.tie
        folded.setdefault((is_culprit, text), []).append(rank)
    # Culprits and large groups keep their rows; culprits are printed last, nearest the prompt.
    by_interest = sorted(folded, key=lambda key: (not key[0], -len(folded[key])))
    shown = sorted(by_interest[:_MOST_ROWS], key=lambda key: key[0])
    cells = [(names(folded[key]), key[1]) for key in shown]
    if rest := [rank for key in by_interest[_MOST_ROWS:] for rank in folded[key]]:
        cells.insert(0, (f"{len(rest)} more", "elsewhere; see their stacks"))
    width = max((len(who) for who, _ in cells), default=0)
    return [f"  {who:<{width}}   {text}" for who, text in cells]


def _row(state: RankState, finding: Finding, world: WorldState) -> str:
    if visit := finding.turn.get(state.rank):
        details = ", ".join(arguments(visit.call) + _shares(visit))
        row = f"called {short_name(visit)}{f' ({details})' * bool(details)}"
        return row + at(visit.call.site or _whereabouts(state, world))
    waits = world.waits(state)
    site = at(_whereabouts(state, world))
    if finding.kind == "shared-gpu" and state.gpu:
        return f"on GPU {state.gpu.number}{site}"
    if world.is_victim(state):
        failed_in = next(iter(world.occupations(state)), None)
        return f"failed for want of a peer{_inside(failed_in, finding)}{site}"
    if state.raised:
        return f"raised {state.raised.error.partition(':')[0]}{site}"
    if state.signal:
        killed = f"killed by {signal_name(state.signal)}"
        if waits:
            return f"{killed} inside {short_name(waits[0].visit)}{site}"
        last = state.last_finished
        if last and not state.site:
            return f"{killed} after {short_name(last)}{site}"
        return killed + site
    if state.ended:
        return f"{_progress(state, finding)}exited with status {state.exit_code}{at(state.site)}"
    if state.is_computing:
        return f"{_queued(state.unstarted[0], state, finding)}; its GPU is at earlier work"
    if (
        waits
        and waits[0].visit.call.queued
        and not state.stopped
        and _has_moved_on(state, waits[0])
    ):
        return _queued(waits[0].visit, state, finding)
    if waits:
        doing = "stopped" if state.stopped else "waiting"
        deeper = at(state.site) if state.site and at(state.site) != site else ""  # in a backend
        return f"{doing}{_inside(waits[0].visit, finding)}{site}{deeper and ', now' + deeper}"
    doing = "stopped" if state.stopped else "now" if state.site else "running"
    return f"{_progress(state, finding)}{doing}{at(state.site)}"


def _has_moved_on(state: RankState, wait: Wait) -> bool:
    """Whether the host has left the call, which waits on the GPU alone."""
    return wait in state.stalls and state.site != wait.visit.call.site


def _queued(visit: Visit, state: RankState, finding: Finding) -> str:
    what = _inside(visit, finding).removeprefix(" in ") or "it"
    host = f"; {'blocked' if state.site == state.stalled_at else 'now'}{at(state.site)}"
    return f"queued {what}{at(visit.call.site)}{host if state.site else ''}"


def _whereabouts(state: RankState, world: WorldState) -> Site | None:
    visits = world.occupations(state) or state.unstarted
    known = [*(visit.call.site for visit in visits), state.site]
    if state.last_finished and state.ended:
        known.append(state.last_finished.call.site)
    return next(filter(None, known), None)


def _inside(visit: Visit | None, finding: Finding) -> str:
    """Nothing where the summary has named the operation."""
    named = finding.visit if finding.kind != "exception" else None
    if visit is None or (named and visit.place == named.place):
        return ""
    return f" in {full_name(visit)}"


def _progress(state: RankState, finding: Finding) -> str:
    if not state.joined:
        return "not joined; "
    last, named = state.last_finished, finding.visit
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


def _outcome(returned: Visit, state: RankState) -> str:
    """A call on a GPU returns when it is queued. Only the rank can tell that it has finished."""
    return "queued" if returned.call.queued and not state.queue_is_empty else "finished"


def _shares(visit: Visit) -> list[str]:
    def shown(shares: tuple[int, ...]) -> str:
        if len(set(shares)) == 1:
            return f"{shares[0]} each"
        return str(list(shares)) if len(shares) <= 8 else f"{sum(shares)} in all"

    sends, receives = visit.call.sends, visit.call.receives
    return [f"sends {shown(sends)}", f"expects {shown(receives)}"] if sends and receives else []
