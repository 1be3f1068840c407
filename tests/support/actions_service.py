"""A stand-in for what github.com does with a workflow: events, queues, `needs`, re-runs, artifacts.

The scripts of the gate and of `inspect` really run. A matrix job only takes the outcome that the
test gives it. Where GitHub's behaviour is not certain, this takes the worse one for us.
"""

import fnmatch
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from support.loopback import json_answer

from cclmatrix.expressions.evaluate import interpolate
from cclmatrix.expressions.functions import from_data
from cclmatrix.expressions.values import as_text

_STATUS_FUNCTION = re.compile(r"\b(always|success|failure|cancelled)\(\)")
_OUR_OWN_JOBS = ("gate-", "inspect-", "cclmatrix-")


def our_evaluator(texts, context):
    values = from_data(context)
    return [str(as_text(interpolate(text, values))) if "${{" in text else text for text in texts]


@contextmanager
def githubs_evaluator():
    """Yields a function like `our_evaluator`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["github-evaluator"], text=True, **pipes) as process:

        def evaluate(texts, context):
            request = {"evaluate": texts, "context": context}
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield evaluate


def pull_request(
    action="synchronize", *, sha="a", label=None, labels=(), draft=False, fork=False, author="dev"
):
    details = {
        "number": 1,
        "head": {"sha": sha, "repo": {"full_name": "them/repo" if fork else "us/repo"}},
        "labels": [{"name": name} for name in labels],
        "draft": draft,
        "user": {"login": author},
    }
    event = {"action": action, "pull_request": details, "label": label and {"name": label}}
    return {
        "event_name": "pull_request",
        "sha": sha,
        "ref": "refs/pull/1/merge",
        "base_ref": "main",
        "event": event,
    }


def event(name, ref="refs/heads/main", *, sha="a", **payload):
    return {"event_name": name, "sha": sha, "ref": ref, "event": payload}


def merge_queue(sha="a"):
    ref = "refs/heads/gh-readonly-queue/main/pr-1"
    return event("merge_group", ref, sha=sha, merge_group={"base_ref": "refs/heads/main"})


@dataclass
class WorkflowRun:
    id: int
    github: dict
    outcomes: dict  # by job name: "failure", or "cancelled" as after a timeout; else it passes
    # A shard may also be "empty": it passes without having run a test.
    changed: bool  # what the path filter finds
    group: str = ""
    title: str = ""
    attempt: int = 1
    started: int = 0
    conclusion: str | None = None
    needs: dict = field(default_factory=dict)  # the `needs` context, of every job so far
    checks: dict = field(default_factory=dict)  # each job's real conclusion, by the name shown
    ran: list = field(default_factory=list)  # the matrix's jobs that took a runner in this attempt
    artifacts: dict = field(default_factory=dict)  # by name: the attempt, and whether it passed
    files: dict = field(default_factory=dict)  # by an artifact's name: the one file in it
    received: dict = field(default_factory=dict)  # by job name: the artifacts that it downloaded
    log: str = ""


class ActionsService:
    def __init__(self, text, folder, *, evaluate=our_evaluator, api=None):
        self.workflow = yaml.safe_load(text)
        self.runs = []
        self._folder, self._evaluate, self._api = folder, evaluate, api
        self._queue = []  # the first of each concurrency group is in progress
        self._clock = 0

    def fire(self, github, outcomes=None, *, changed=True):
        """The run that the event starts, if any. It stays in progress until `finish`."""
        events = self.workflow[True]  # YAML 1.1 reads `on` so
        if github["event_name"] not in events:
            return None
        if github["event_name"] == "pull_request":
            settings = events["pull_request"] or {}
            types = settings.get("types", ["opened", "synchronize", "reopened"])
            if github["event"]["action"] not in types:
                return None
        run = WorkflowRun(len(self.runs) + 1, github, outcomes or {}, changed)
        self.runs.append(run)
        self._enqueue(run)
        return run

    def finish(self):
        while self._queue:
            self._execute(self._queue.pop(0))

    def cancel(self, run, after=0):
        """`after` that many of the matrix's jobs have ended."""
        is_pending = run is not next(each for each in self._queue if each.group == run.group)
        self._queue.remove(run)
        if is_pending:
            run.conclusion = "cancelled"
        else:
            self._execute(run, cancel_after=after)

    def rerun(self, run, outcomes=None, *, everything=False):
        """ "Re-run failed jobs", which takes the jobs after them along, or "Re-run all jobs"."""
        jobs = self.workflow["jobs"]
        failed = {
            key for key, job in run.needs.items() if job["result"] in ("failure", "cancelled")
        }
        for key in jobs:
            if everything or failed & {key, *self._ancestors(key)}:
                run.needs.pop(key, None)
        run.attempt, run.outcomes, run.ran, run.log = run.attempt + 1, outcomes or {}, [], ""
        self._enqueue(run)

    def required_check(self, name, sha="a"):
        """What a branch rule sees. Only the newest run of the commit counts."""
        return [run for run in self.runs if run.github["sha"] == sha][-1].checks.get(name)

    def _enqueue(self, run):
        concurrency = self.workflow["concurrency"]
        texts = [concurrency["group"], concurrency["cancel-in-progress"]]
        run.group, cancels, title = self._values([*texts, self.workflow.get("run-name", "")], run)
        self._clock += 1
        run.title, run.started, run.conclusion = title or "A change", self._clock, None
        # A group holds one run in progress and one that is pending.
        others = [each for each in self._queue if each.group == run.group]
        for other in reversed(others if cancels == "true" else others[1:]):
            self.cancel(other)
        self._queue.append(run)

    def _execute(self, run, cancel_after=None):
        jobs, cancelled = self.workflow["jobs"], False
        while waiting := [key for key in jobs if key not in run.needs]:
            key = next(key for key in waiting if set(self._needs(key)) <= set(run.needs))
            cancelled = cancel_after is not None and len(run.ran) >= cancel_after
            self._run_job(run, key, cancelled)
        failed = any(job["result"] in ("failure", "cancelled") for job in run.needs.values())
        run.conclusion = "cancelled" if cancelled else "failure" if failed else "success"

    def _needs(self, key):
        needs = self.workflow["jobs"][key].get("needs", [])
        return [needs] if isinstance(needs, str) else needs

    def _ancestors(self, key):
        return {each for need in self._needs(key) for each in (need, *self._ancestors(need))}

    def _run_job(self, run, key, cancelled):
        job = self.workflow["jobs"][key]
        context = {"needs": {need: run.needs[need] for need in self._needs(key)}}
        # The status functions look at every job before this one, and not only at its own needs.
        earlier = {run.needs[each]["result"] for each in self._ancestors(key)}
        status = {
            "success": earlier <= {"success"} and not cancelled,
            "failure": "failure" in earlier,
            "cancelled": cancelled,
        }
        name = job.get("name", key)
        if not self._holds(job.get("if"), status, run, context):
            stopped = cancelled and not earlier  # a job that was still waiting is only skipped
            result, outputs = "cancelled" if stopped else "skipped", {}
            run.checks[name] = result  # the name of a job that never starts is not evaluated
        else:
            (name,) = self._values([name], run, context)
            if key.startswith(_OUR_OWN_JOBS):
                result, context["steps"] = self._run_steps(run, job["steps"], context)
            else:
                result = self._take_outcome(run, name, job, context)
            context["job"] = {"status": result}
            outputs = self._mapping(job.get("outputs", {}), run, context)
            run.checks[name] = result
            if result == "failure" and job.get("with", job).get("continue-on-error"):
                result = "success"
        run.needs[key] = {"result": result, "outputs": outputs}

    def _take_outcome(self, run, name, job, context):
        run.ran.append(name)
        result = run.outcomes.get(name, "success")
        is_empty, result = result == "empty", result.replace("empty", "success")
        downloads, uploads = _artifact_inputs(job)
        downloads = [each for each in downloads if self._holds(each.get("if"), {}, run, context)]
        wanted = filter(None, self._values([each["name"] for each in downloads], run, context))
        run.received[name] = [run.artifacts.get(each, (None, False)) for each in wanted]
        if not all(passed for _, passed in run.received[name]):
            result = "failure"
        for upload in uploads:
            (artifact,) = self._values([upload["name"]], run, context)
            if artifact in run.artifacts and not upload.get("overwrite"):
                return "failure"  # 409 Conflict
            run.artifacts[artifact] = (run.attempt, result == "success")
            run.files[artifact] = f"{name}/{'output/empty-shard' if is_empty else 'lock.json'}"
        return result

    def _run_steps(self, run, steps, context):
        done, failed = {}, False
        for inputs in (step["with"] for step in steps if "pattern" in step.get("with", ())):
            (folder,) = self._values([inputs["path"]], run)
            for name in fnmatch.filter(run.files, inputs["pattern"]):
                path = Path(folder, name, run.files[name])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        for step in (step for step in steps if "run" in step):
            context = {**context, "steps": done}
            status = {"success": not failed, "failure": failed, "cancelled": False}
            if not self._holds(step.get("if"), status, run, context):
                continue
            if step.get("id") in ("paths", "trees"):  # these have tests in a real repository
                passed, outputs = True, {"changed": str(run.changed).lower()}
            else:
                passed, outputs = self._run_script(run, step, context)
            done[step.get("id", "")] = {"outputs": outputs}
            failed |= not passed and not step.get("continue-on-error")
        return "failure" if failed else "success", done

    def _run_script(self, run, step, context):
        outputs = self._folder / "step-outputs"
        outputs.write_text("")
        env = {
            "PATH": os.environ["PATH"],
            "GITHUB_OUTPUT": outputs,
            "GITHUB_STEP_SUMMARY": os.devnull,
            "GITHUB_REPOSITORY": "us/repo",
            "GITHUB_RUN_ID": str(run.id),
            **self._mapping(step.get("env", {}), run, context),
        }
        if self._api:
            env["GITHUB_API_URL"] = self._api.url
            self._publish()
        is_python = step.get("shell", "").startswith("python")
        shell = [sys.executable, "-S"] if is_python else ["bash", "--norc", "-eo", "pipefail"]
        result = subprocess.run(
            [*shell, "-c", step["run"]], env=env, capture_output=True, text=True, timeout=120
        )
        run.log += result.stdout + result.stderr
        pairs = (line.split("=", 1) for line in outputs.read_text().splitlines())
        return result.returncode == 0, dict(pairs)

    def _publish(self):
        base, records = "/repos/us/repo/actions", []
        for run in reversed(self.runs):
            record = {
                "id": run.id,
                "workflow_id": 7,
                "event": run.github["event_name"],
                "head_sha": run.github["sha"],
                "display_title": run.title,
                "conclusion": run.conclusion,
                "run_started_at": f"2026-01-01T00:00:{run.started:02}Z",
                "html_url": f"https://github.invalid/runs/{run.id}",
            }
            records.append(record)
            jobs = [{"name": name, "conclusion": result} for name, result in run.checks.items()]
            self._api.routes[f"{base}/runs/{run.id}"] = json_answer(record)
            self._api.routes[f"{base}/runs/{run.id}/jobs"] = json_answer({"jobs": jobs})

        def listing(request):
            filters = {key: request.query[key] for key in {"event", "head_sha"} & {*request.query}}
            found = [record for record in records if filters.items() <= record.items()]
            return json_answer({"workflow_runs": found})

        self._api.routes[f"{base}/workflows/7/runs"] = listing

    def _holds(self, condition, status, run, context):
        code = re.sub(r"^\$\{\{(.*)}}$", r"\1", str(condition or "true").strip(), flags=re.DOTALL)
        if not _STATUS_FUNCTION.search(code):
            code = f"success() && ({code})"
        code = _STATUS_FUNCTION.sub(lambda found: json.dumps(status.get(found[1], True)), code)
        return self._values([f"${{{{ !!({code}) }}}}"], run, context) == ["true"]

    def _mapping(self, mapping, run, context):
        return dict(zip(mapping, self._values(mapping.values(), run, context), strict=True))

    def _values(self, texts, run, context=None):
        github = {
            "repository": "us/repo",
            "workflow": self.workflow["name"],
            "token": "not-a-token",
            "run_id": str(run.id),
            "run_attempt": str(run.attempt),
            **run.github,
        }
        context = {"github": github, "vars": {"SET": "yes"}, "inputs": {}, **(context or {})}
        context.setdefault("runner", {"temp": str(self._folder)})
        texts = [json.dumps(text) if isinstance(text, bool) else str(text) for text in texts]
        return self._evaluate(texts, context)


def _artifact_inputs(job):
    """The inputs of the job's downloads, and of its uploads."""
    for action in ("download-artifact", "upload-artifact"):
        steps = [step for step in job.get("steps", ()) if action in step.get("uses", "")]
        steps = [{**step["with"], "if": step.get("if")} for step in steps]
        yield [{"name": job["with"][action]}] if action in job.get("with", ()) else steps
