"""From a symptom back to its cause: an error that was caught, or where the ranks diverged."""

from __future__ import annotations

import itertools
import linecache
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from cclmatrix.ranks.diagnosis.matching import MatchingCalls, RankCall
from cclmatrix.ranks.diagnosis.rank_state import RankState
from cclmatrix.ranks.diagnosis.state import WorldState
from cclmatrix.ranks.diagnosis.verdict import Verdict, sides
from cclmatrix.ranks.diagnosis.wording import RankNames, line_of, short_name
from cclmatrix.ranks.watch.calls import Call
from cclmatrix.ranks.watch.failures import RankError
from cclmatrix.ranks.watch.sites import Site

_SYMPTOMS = ("hang", "mismatch", "exit", "deadline")  # kinds that may have an earlier cause
_MOST_WARNINGS = 3

_Pairs = dict[Hashable, dict[Hashable, MatchingCalls]]  # one line, another, and where they met


def trace_back(verdict: Verdict, world: WorldState, names: RankNames) -> Verdict:
    if verdict.kind not in _SYMPTOMS or not verdict.culprits:
        return verdict
    if found := _test_error(verdict, world, names) or _error_being_handled(verdict, world, names):
        return found
    return _with_shared_group_note(_with_first_divergence(verdict, world, names))


def _test_error(verdict: Verdict, world: WorldState, names: RankNames) -> Verdict | None:
    """A test that ended early on some ranks, which then went on without their peers."""
    by_test: dict[str, dict[int, RankError]] = defaultdict(dict)
    failures = set()
    for state in world.ranks:
        for test, error, is_failure in state.test_errors:
            by_test[test].setdefault(state.rank, error)
            if is_failure:
                failures.add(test)
    is_over = verdict.kind == "exit" and all(world.ranks[r].exit_code for r in verdict.culprits)
    # The test that others are still in is the likeliest cause.
    for test in sorted(by_test, key=lambda test: all(s.label != test for s in world.ranks)):
        errors = by_test[test]
        others = [state for state in world.ranks if state.rank not in errors]
        if is_over:
            is_cause = test in failures
        else:
            is_cause = bool(others) and (
                any(state.label == test for state in others)
                or (test in failures and errors.keys() <= set(verdict.culprits))
            )
        if is_cause:
            return replace(_blame_errors(verdict, errors, names, is_over=is_over), label=test)
    return None


def _error_being_handled(verdict: Verdict, world: WorldState, names: RankNames) -> Verdict | None:
    """An error that is propagating through `finally: barrier()`, which the peers never reach."""
    calls = {
        state.rank: op.call
        for state in world.ranks
        if (op := verdict.matching.get(state.rank) or _last_call(state, world))
    }
    errors = {rank: call.handling for rank, call in calls.items() if call.handling}
    if not errors or len(errors) == len(world.ranks):  # the program may run inside an `except`
        return None
    signatures = {rank: op.call.signature for rank, op in verdict.matching.items()}
    if not (errors.keys() <= set(verdict.culprits) or sorted(errors) in sides(signatures)):
        return None
    return _blame_errors(verdict, errors, names)


def _last_call(state: RankState, world: WorldState) -> RankCall | None:
    last = state.recent[-1] if state.recent and (state.has_left or state.ended) else None
    return next(iter(world.current_calls(state)), last)


def _blame_errors(
    symptom: Verdict, errors: dict[int, RankError], names: RankNames, *, is_over: bool = False
) -> Verdict:
    first = errors[min(errors)]
    culprits = sorted(rank for rank, error in errors.items() if error.type_name == first.type_name)
    return replace(
        symptom,
        kind="exception",
        culprits=culprits,
        tie=False,
        summary=f"{names(culprits)} raised {first.error}",
        errors=errors,
        notes=() if is_over else (f"that led to this: {symptom.summary}",),
    )


def _with_first_divergence(verdict: Verdict, world: WorldState, names: RankNames) -> Verdict:
    """Add the first call that matched although it came from another line on the culprits.

    A branch by rank is legal, so we prefer a call that shows ranks out of step. There, one side's
    line is a line that the other side also calls from, at another time.
    """
    candidates = []
    for matching in _divergences(world):
        groups = sides({rank: op.call.path for rank, op in matching.items()})
        odd = next((side for side in groups[::-1] if set(side) <= set(verdict.culprits)), [])
        if odd and (usual := next(side for side in groups if side is not odd)):
            theirs, rest = matching[odd[0]], matching[usual[0]]
            has_one_more = rest.call.path in _paths(world.ranks[odd[0]])
            has_one_less = theirs.call.path in _paths(world.ranks[usual[0]])
            candidates.append((odd, theirs, rest, has_one_more, has_one_less))
    if not candidates:
        return verdict
    odd, theirs, rest, has_one_more, has_one_less = max(candidates, key=lambda c: c[3] or c[4])
    if not (lines := _differing_lines(theirs, rest)):
        return verdict
    note = (
        f"{names(odd)} first made a call from another line at {short_name(theirs)}: "
        f"{line_of(lines[0])}, where the rest were at {line_of(lines[1])}"
    )
    if has_one_more and has_one_less:  # both lines are in one loop: see who left it first
        latest = verdict.matching.get(odd[0]) or _last_call(world.ranks[odd[0]], world)
        usual_paths = set().union(*(_paths(s) for s in world.ranks if s.rank not in odd))
        has_one_more = bool(latest and latest.call.path in usual_paths)
    # The faulty line is the call too many, or else the call that was left out.
    site = lines[0] if has_one_more else lines[1] if has_one_less else None
    return replace(verdict, notes=(*verdict.notes, note), site=None if verdict.tie else site)


def _divergences(world: WorldState) -> list[MatchingCalls]:
    """Calls from Python are in both matchers. The wrappers' describes them in more detail."""
    known = {_first(calls).place: calls for calls in world.native_matcher.divergences.values()}
    known |= {_first(calls).place: calls for calls in world.matcher.divergences.values()}
    return sorted(known.values(), key=lambda calls: _first(calls).position)


def _first(matching: MatchingCalls) -> RankCall:
    return next(iter(matching.values()))


def _paths(state: RankState) -> set[Hashable]:
    return {call.path for call in state.calls.values()} | state.native_paths


def _differing_lines(one: RankCall, other: RankCall) -> tuple[Site, Site] | None:
    """The innermost lines that differ: two calls may go through the same helper."""
    first, second = one.call.site, other.call.site
    if not first or not second:
        return None
    pairs = zip((first, *first.callers), (second, *second.callers), strict=False)
    return next(((a, b) for a, b in pairs if not a.is_line_of(b)), None)


def _with_shared_group_note(verdict: Verdict) -> Verdict:
    threads = {op.call.thread for op in verdict.matching.values()}
    if len(threads) < 2 or None not in threads or not verdict.op:
        return verdict
    note = (
        f"two threads of a rank use the {verdict.op.call.group}, so their calls race: "
        "give the side thread a group of its own"
    )
    return replace(verdict, notes=(*verdict.notes, note))


def warnings_about(world: WorldState, names: RankNames) -> tuple[str, ...]:
    """What is legal for torch, and so no reason to fail a run, but is probably a mistake."""
    by_channel: dict[str, str] = {}
    # The branches of `if rank == 0` may hold the same statements on different lines.
    for identify in (lambda call: call.path, _statements):
        for matching in _out_of_order(world, identify):
            if text := _order_warning(matching, names):
                by_channel.setdefault(_first(matching).call.channel, text)
    return (*world.warnings, *list(dict.fromkeys(by_channel.values()))[:_MOST_WARNINGS])


def _statements(call: Call) -> Hashable:
    return tuple(linecache.getline(*line).strip() or line for line in call.path)


def _out_of_order(
    world: WorldState, identify: Callable[[Call], Hashable]
) -> Iterator[MatchingCalls]:
    """Where ranks began to make the same calls from the same lines, but in another order.

    Each divergence pairs one rank's line with another rank's. Lines that are only different make
    chains of such pairs. The same lines in another order make a cycle.
    """
    graphs: dict[Hashable, _Pairs] = defaultdict(dict)
    for matching in _divergences(world):
        call = _first(matching).call
        if call.name.endswith("barrier"):  # it carries no data, so its order cannot matter
            continue
        lines = {rank: identify(op.call) for rank, op in matching.items()}
        for one, other in itertools.combinations(sorted(side[0] for side in sides(lines)), 2):
            # Ranks may take turns to be the root, each from the root's own line.
            pairs = graphs[call.channel, call.root, one, other]
            pairs.setdefault(lines[one], {}).setdefault(lines[other], matching)
            if cycle := _route(pairs, lines[other], lines[one]):
                yield min([matching, *cycle], key=lambda calls: calls[one].position)


def _route(pairs: _Pairs, start: Hashable, goal: Hashable) -> list[MatchingCalls] | None:
    routes: dict[Hashable, list[MatchingCalls]] = {start: []}
    queue = [start]
    for line in queue:
        for following, matching in pairs.get(line, {}).items():
            if following not in routes:
                routes[following] = [*routes[line], matching]
                queue.append(following)
    return routes.get(goal)


def _order_warning(matching: MatchingCalls, names: RankNames) -> str | None:
    usual, odd, *_ = sides({rank: op.call.path for rank, op in matching.items()})
    op = matching[odd[0]]
    if not (lines := _differing_lines(op, matching[usual[0]])):
        return None
    return (
        "The same calls were made in another order, so unrelated tensors were combined: "
        f"{short_name(op)} ({op.call.group}) came from {line_of(lines[0])} on {names(odd)}, "
        f"and from {line_of(lines[1])} on {names(usual)}."
    )
