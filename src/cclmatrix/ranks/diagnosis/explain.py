"""Write a verdict in about fifteen lines: the summary, then a row for each set of similar ranks."""

from __future__ import annotations

import signal
from collections.abc import Collection, Iterator, Mapping, Sequence

from cclmatrix.ranks.diagnosis.causes import trace_back
from cclmatrix.ranks.diagnosis.matching import RankCall
from cclmatrix.ranks.diagnosis.rank_state import RankState
from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.diagnosis.verdict import Verdict
from cclmatrix.ranks.diagnosis.wording import (
    RankNames,
    arguments,
    at,
    full_name,
    line_of,
    short_name,
    shown_path,
    size,
    where_called,
)
from cclmatrix.ranks.job import command_to_reproduce
from cclmatrix.ranks.outcome import Diagnosis
from cclmatrix.ranks.processes import signal_name
from cclmatrix.ranks.spec import Node
from cclmatrix.ranks.watch.calls import RENDEZVOUS, UNNUMBERED
from cclmatrix.ranks.watch.sites import Site

_MOST_ROWS = 10
_MOST_HELPERS = 3
_MOST_SUMMARY_CHARACTERS = 400


def explain(
    verdict: Verdict, world: WorldState, nodes: Sequence[Node], unreachable: Collection[int] = ()
) -> Diagnosis:
    verdict = trace_back(verdict, world, RankNames(nodes))
    rows = _rows(verdict, world, unreachable)
    if not verdict.culprits:
        return assemble(verdict, nodes, rows)
    first = world.ranks[verdict.culprits[0]]
    mismatched = verdict.matching.get(first.rank)
    error = verdict.errors.get(first.rank) or (None if world.is_victim(first) else first.raised)
    sites = [
        verdict.site,
        error and error.site,
        mismatched and mismatched.call.site,
        *(helper.site for helper in first.helpers if not world.current_calls(first)),
        _location(first, world),
    ]
    return assemble(
        verdict,
        nodes,
        rows,
        label=verdict.label or (mismatched and mismatched.label) or first.label,
        site=next(filter(None, sites), None),
        traceback=error.traceback if error else None,
    )


def describe_idle_world(world: WorldState, nodes: Sequence[Node], seconds: float) -> str:
    """Where each rank is. No call has timed out, so this is a notice and not a diagnosis."""
    summary = f"no rank has moved or used the CPU for {seconds:g} s; the run goes on"
    notice = Verdict(kind="hang", culprits=[], summary=summary)
    return "\n".join([summary, *_table(_rows(notice, world, ()), notice, RankNames(nodes))])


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
    lines += [f"  {note}" for note in verdict.notes]
    if command := command_to_reproduce():
        lines.append(f"  reproduce: {command}")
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
    return [
        f"  {'' if number else who:<{width}}   {line}"
        for who, text in cells
        for number, line in enumerate(text.splitlines())
    ]


def _rows(verdict: Verdict, world: WorldState, unreachable: Collection[int]) -> dict[int, str]:
    return {
        state.rank: "no contact"
        if state.rank in unreachable
        else "\n".join([_row(state, verdict, world), *_details(state, verdict, world)])
        for state in world.ranks
    }


def _details(state: RankState, verdict: Verdict, world: WorldState) -> Iterator[str]:
    """The lines below a rank's row."""
    if state.rank in verdict.culprits and verdict.kind in ("hang", "mismatch"):
        op = verdict.matching.get(state.rank)
        site = (op and op.call.site) or _location(state, world)
        if site and site.callers:  # the `if rank == 0` is often a few frames up
            yield "called from " + ", from ".join(map(line_of, site.callers))
    if not state.ended and (state.rank in verdict.culprits or not verdict.culprits):
        for helper in state.helpers[:_MOST_HELPERS]:
            yield f"its {helper.title} is{at(helper.site) or ' running'}"


def _memory(state: RankState) -> str:
    """SIGKILL is how the kernel, a scheduler or a container engine enforces a memory limit."""
    if state.signal != signal.SIGKILL:
        return ""
    held = f"; it last held {size(state.memory)} of memory" if state.memory else ""
    if state.oom_kills is None:
        return f"{held}; the OOM killer sends this signal"
    if state.oom_kills:
        return f"{held}, and the kernel's OOM killer struck on that machine during this run"
    return f"{held}, but the kernel counts no OOM kill"


def _row(state: RankState, verdict: Verdict, world: WorldState) -> str:
    if error := verdict.errors.get(state.rank):
        return f"raised {error.type_name}{at(error.site)}\nthen {_doing(state, verdict, world)}"
    return _doing(state, verdict, world)


def _doing(state: RankState, verdict: Verdict, world: WorldState) -> str:
    if op := verdict.matching.get(state.rank):
        return _called(op, state, world)
    site = at(_location(state, world))
    if verdict.kind == "shared-gpu" and state.gpu:
        return f"on GPU {state.gpu.number}{site}"
    if world.is_victim(state):
        failed_in = next(iter(world.current_calls(state)), None)
        return f"failed because of a peer{_inside(failed_in, verdict)}{site}"
    if state.raised:
        return f"raised {state.raised.type_name}{at(state.raised.site)}"
    ops = world.current_calls(state, any_thread=state.rank not in verdict.culprits or verdict.tie)
    if state.signal:
        last = state.last_finished if not state.site else None
        when = (
            f" inside {short_name(ops[0])}" if ops else f" after {short_name(last)}" if last else ""
        )
        return f"killed by {signal_name(state.signal)}{when}{site}{_memory(state)}"
    if state.ended:
        return f"{_progress(state, verdict)}exited with status {state.exit_code}{at(state.site)}"
    if state.is_computing and not ops:
        return f"{_queued(state.unstarted[0], state, verdict)}; its GPU is at earlier work"
    if ops:
        return _waiting(ops[0], state, verdict)
    if state.is_exiting:
        return "its program has ended, but a thread keeps it from exiting"
    doing = "stopped" if state.stopped else "now" if state.now_at else "running"
    return f"{_progress(state, verdict)}{doing}{at(state.now_at)}"


def _called(op: RankCall, state: RankState, world: WorldState) -> str:
    details = ", ".join(arguments(op.call) + _shares(op))
    row = f"called {short_name(op)}{f' ({details})' * bool(details)}"
    if op.call.site and op.call.site.is_line_of(state.now_at) and not op.call.thread:
        return row + at(state.now_at)  # the recorder's stacks lack the names of classes
    if op.call.site or op.call.thread:
        return row + where_called(op.call)
    # From C++. The rank is still at that line if it has made no call since, and is stuck or dead.
    has_gone_on = state.issued_up_to.get(op.call.channel, 0) > op.position
    if not has_gone_on and (state.stalls or state.failed_at) and not op.call.queued:
        return row + at(state.now_at)
    return f"{row} from C++" + (f"; now{at(state.now_at)}" if state.now_at else "")


def _waiting(op: RankCall, state: RankState, verdict: Verdict) -> str:
    now_at = state.now_at
    is_elsewhere = now_at is not None and not now_at.is_line_of(op.call.site)
    if is_elsewhere and state.is_on_device(op):
        return _queued(op, state, verdict)
    row = f"{'stopped' if state.stopped else 'waiting'}{_inside(op, verdict)}"
    if op.call.thread:
        return f"{row}{where_called(op.call)}\nits main thread is{at(now_at) or ' running'}"
    if op.call.site and is_elsewhere:  # in wait(), or in a backend that is written in Python
        return f"{row}{at(op.call.site)}, now{at(now_at)}"
    return row + at(op.call.site or now_at)


def _queued(op: RankCall, state: RankState, verdict: Verdict) -> str:
    what = _inside(op, verdict).removeprefix(" in ") or "it"
    row = f"queued {what}{where_called(op.call) or ' from C++'}"
    if not (host := state.now_at):
        return row
    return f"{row}; {'blocked' if host.is_line_of(state.stalled_at) else 'now'}{at(host)}"


def _location(state: RankState, world: WorldState) -> Site | None:
    ops = world.current_calls(state) or state.unstarted
    known = [*(op.call.site for op in ops), state.now_at]
    if state.last_finished and state.ended:
        known.append(state.last_finished.call.site)
    return next(filter(None, known), None)


def _inside(op: RankCall | None, verdict: Verdict) -> str:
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


def _outcome(returned: RankCall, state: RankState) -> str:
    """A call on a GPU returns when it is queued. Only the rank can tell that it has finished."""
    return "queued" if returned.call.queued and not state.queue_is_empty else "finished"


def _shares(op: RankCall) -> list[str]:
    def shown(shares: tuple[int, ...]) -> str:
        if len(set(shares)) == 1:
            return f"{shares[0]} each"
        return str(list(shares)) if len(shares) <= 8 else f"{sum(shares)} in all"

    sends, receives = op.call.sends, op.call.receives
    return [f"sends {shown(sends)}", f"expects {shown(receives)}"] if sends and receives else []
