"""For any matrix and event, the gate is green only if each due job passed or was excused aloud.

Which jobs are due is worked out here from the manual's rules, and not from the generated file.
To search further, set GATE_PROPERTY_SEEDS to a larger number.
"""

import os
import random
import re

import pytest
import yaml
from support.actions_service import ActionsService, event, merge_queue, pull_request
from support.projects import plan_of

from cclmatrix.errors import BadFile
from cclmatrix.workflows.render import render

EVENTS = {
    "pr": pull_request(),
    "labelled": pull_request(labels=["gpu"]),
    "draft": pull_request(draft=True),
    "fork": pull_request(fork=True),
    "main": event("push"),
    "tag": event("push", "refs/tags/v1"),
    "queue": merge_queue(),
}
PULL_REQUESTS = {"pr", "labelled", "draft", "fork"}
# Each with the events on which it holds.
CONDITIONS = [
    *[({}, set(EVENTS))] * 6,
    ({"events": "push"}, {"main", "tag"}),
    ({"when": [{"label": "gpu"}, {"branch": "main"}]}, {"labelled", "main"}),
    ({"when": {"tag": "v*"}}, {"tag"}),
    ({"unless": {"label": "gpu"}}, set(EVENTS) - {"labelled"}),
    ({"when": {"if": "github.base_ref"}}, PULL_REQUESTS),
]
RAW_CONDITIONS = [
    *[({}, set(EVENTS))] * 2,
    ({"if": "github.event_name == 'push'"}, {"main", "tag"}),
    ({"if": "${{ success() && github.base_ref }}"}, PULL_REQUESTS),
]


class RandomMatrix:
    def __init__(self, chance):
        self._chance = chance
        self.holds_on = {}  # by the name of a target's variant, a stage or a raw job
        runners = [{"runner": name} for name in ("cpu", "box", "h100")]
        runners += [{"runner": name, "rocm": "7.2"} for name in ("lab", "mi350")]
        targets = [
            {"variant": name, "torch": "none", **chance.choice(runners), **self._choices(name)}
            for name in "abc"[: chance.randint(1, 3)]
        ]
        raw = {"runs-on": "ubuntu-24.04", "steps": [{"run": "true"}]}
        jobs = {"lint": {**raw, **self._raw_choices("lint")}}
        stages = {
            "build": {"artifacts": "out", **self._maybe(runner="cpu"), **self._maybe(needs="lint")},
            "test": {"needs": "build", **self._maybe(shards=2)},
        }
        if chance.random() < 0.5:
            stages["more"] = {"needs": "test", **self._if_needs()}
        for name in ("report", "last")[: chance.randint(0, 2)]:
            needs = chance.sample(sorted(stages), chance.randint(1, 2))
            stages[name] = {"once": True, "runner": "cpu", "needs": needs, **self._if_needs()}
        for name, stage in stages.items():
            stage |= {"run": "make", **self._choices(name)}
        needs = chance.choice([["lint"], [chance.choice(sorted(stages))]])
        jobs["docs"] = {**raw, "needs": needs, **self._raw_choices("docs")}
        self.spec = {
            "backend": "gloo",
            "on": {
                "pull_request": self._maybe(paths="src/**") or None,
                "push": None,
                "merge_group": None,
            },
            "targets": targets,
            "stages": stages,
            "jobs": jobs,
            **self._maybe(drafts="skip"),
            **self._maybe(forks="fail"),
        }

    def due_if_all_pass(self, jobs, name):
        """The names of the jobs that must run on the event `name`. A fork changes nothing here."""
        due = {"lint"} if name in self.holds_on["lint"] else set()
        for job in jobs:
            stage = self.spec["stages"][job.stage]
            needs = [stage.get("needs")] if not job.once else stage["needs"]
            earlier = (each for each in jobs if job.once or each.variant == job.variant)
            ran = due & {"lint"} | {each.stage for each in earlier if each.id in due}
            enough = any if job.once and "if-needs" in stage else all
            holds = all(name in self.holds_on[key] for key in (job.stage, job.variant) if key)
            is_wanted = holds and not job.disabled and stage.get("if-needs") != "failed"
            if is_wanted and enough(need in ran for need in needs if need):
                due.add(job.id)
        ran = due | {job.stage for job in jobs if job.id in due}
        if name in self.holds_on["docs"] and self.spec["jobs"]["docs"]["needs"][0] in ran:
            due.add("docs")
        return due

    def _maybe(self, odds=0.3, **keys):
        return keys if self._chance.random() < odds else {}

    def _if_needs(self):
        return self._maybe(**{"if-needs": self._chance.choice(["failed", "finished"])})

    def _choices(self, name):
        keys, self.holds_on[name] = self._chance.choice(CONDITIONS)
        return (
            keys
            | self._maybe(0.15, **{"allow-failure": "flaky"})
            | self._maybe(0.05, disabled="old")
        )

    def _raw_choices(self, name):
        keys, self.holds_on[name] = self._chance.choice(RAW_CONDITIONS)
        return keys | self._maybe(0.2, **{"continue-on-error": True})


def accepted_matrix(chance, root):
    for _ in range(20):
        matrix = RandomMatrix(chance)
        try:
            plan = plan_of(root, x=yaml.safe_dump(matrix.spec, sort_keys=False))
            return matrix, plan, render(plan).files[".github/workflows/x.yml"]
        except BadFile as error:
            print(error)
    raise AssertionError("every matrix was refused")


def excused_aloud(log):
    excused = set(re.findall(r"^::warning::(\S+): \w+, which is allowed", log, re.MULTILINE))
    if re.search("^::warning::.* untested", log, re.MULTILINE):
        excused |= set(re.findall(r"^(\S+): untested", log, re.MULTILINE))
    return excused


@pytest.mark.parametrize("seed", range(int(os.environ.get("GATE_PROPERTY_SEEDS", 8))))
def test_a_green_gate_means_that_the_due_jobs_passed(tmp_path, seed):
    chance = random.Random(seed)
    matrix, plan, text = accepted_matrix(chance, tmp_path)
    print(yaml.safe_dump(matrix.spec, sort_keys=False))  # pytest shows it on a failure
    jobs = list(plan.jobs.values())
    names = [*plan.jobs, "lint", "docs"]
    for name in EVENTS:
        changed = chance.random() < 0.9
        is_filtered = not changed and matrix.spec["on"]["pull_request"]
        is_skipped = is_filtered or (name == "draft" and "drafts" in matrix.spec)
        due = set() if is_skipped else matrix.due_if_all_pass(jobs, name)
        for trouble in ("none", "failure", "cancelled", "the run is cancelled"):
            troubled = chance.sample(names, 2) if trouble in ("failure", "cancelled") else []
            service = ActionsService(text, tmp_path)
            run = service.fire(EVENTS[name], dict.fromkeys(troubled, trouble), changed=changed)
            if trouble == "the run is cancelled":
                service.cancel(run, after=chance.randrange(len(due) + 1))
            service.finish()

            story = f"{name}, {trouble} {troubled}: {run.checks}\n{run.log}"
            passed = {job for job in run.ran if run.checks[job] == "success"}
            is_green = run.needs["gate-x"]["result"] == "success"
            if trouble == "none" and name != "fork":
                assert (passed, is_green) == (due, True), story
            excused = excused_aloud(run.log)
            unexcused = {*due, *run.ran} - passed - excused
            # A raw job is not due when what it needs never ran. The gate has said why that is.
            if excused and "docs" not in run.ran:
                unexcused.discard("docs")
            assert not (is_green and unexcused), story
