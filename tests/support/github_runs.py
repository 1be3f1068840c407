"""Workflow runs for the loopback GitHub: attempts, jobs, logs, artifacts and pull requests."""

import hashlib
import io
import zipfile
from datetime import datetime, timedelta, timezone

from support.github import refusal
from support.loopback import Answer, json_answer

HEAD = "a" * 40


def zipped(files):
    """`files` maps names, or ZipInfos, to their content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class FakeActions:
    def __init__(self, repository):
        self.repository, self.github = repository, repository.github
        self.runs = []
        self._now = datetime(2026, 12, 1, tzinfo=timezone.utc)
        repository.route("/actions/runs", self._list_runs)

    def add_run(self, *, head=HEAD, workflow=1, conclusion="failure", fork=None):
        self.runs.insert(0, FakeRun(self, head, workflow, conclusion, fork))
        return self.runs[0]

    def add_pull_request(self, number, head=HEAD):
        self.repository.route(f"/pulls/{number}", json_answer({"head": {"sha": head}}))
        return f"{self.repository.url}/pull/{number}"

    def add_commit(self, commit, parents):
        body = {"sha": commit, "parents": [{"sha": parent} for parent in parents]}
        self.repository.route(f"/git/commits/{commit}", json_answer(body))

    def later(self):
        self._now += timedelta(minutes=10)
        return self._now.strftime("%Y-%m-%dT%H:%M:%SZ")

    def store(self, path, content):
        """Serve `content` as GitHub serves logs and archives: signed in, and by a redirect."""
        storage = self.github.storage
        storage.routes[path] = lambda request: (
            Answer(400) if "Authorization" in request.headers else Answer(200, content)
        )
        self.repository.route(
            path,
            lambda request: (
                Answer(302, headers={"Location": f"{storage.url}{path}?sig=signed"})
                if "Authorization" in request.headers
                else refusal(401, "Requires authentication")
            ),
        )

    def _list_runs(self, request):
        runs = [run.json for run in self.runs if run.json["head_sha"] == request.query["head_sha"]]
        return self.github.page(request, runs, "workflow_runs")


class FakeRun:
    def __init__(self, actions, head, workflow, conclusion, fork):
        self._actions, self._github = actions, actions.github
        self._route = actions.repository.route
        self.id = next(self._github.ids)
        self.url = f"{actions.repository.url}/actions/runs/{self.id}"
        self.artifacts = []
        self.json = {
            "id": self.id,
            "workflow_id": workflow,
            "run_attempt": 0,
            "path": ".github/workflows/gloo.yml",
            "event": "pull_request" if fork else "push",
            "head_sha": head,
            "actor": {"login": "contributor"},
            "repository": actions.repository.json,
            "head_repository": {"full_name": fork} if fork else actions.repository.json,
        }
        self._route(f"/actions/runs/{self.id}", lambda _: json_answer(self.json))
        self._route(f"/actions/runs/{self.id}/artifacts", self._list_artifacts)
        self.next_attempt(conclusion)

    def next_attempt(self, conclusion):
        attempt = self.json["run_attempt"] + 1
        status = "completed" if conclusion else "in_progress"
        self.json |= {"run_attempt": attempt, "status": status, "conclusion": conclusion}
        jobs = self._jobs = []
        path = f"/actions/runs/{self.id}/attempts/{attempt}"
        self._route(path, json_answer(self.json))
        self._route(f"{path}/jobs", lambda request: self._github.page(request, jobs, "jobs"))

    def add_job(self, name, conclusion="failure", *, files=None, log="", errors=(), runner="r1"):
        """Returns its URL. `files` become its artifact."""
        job_id, started = next(self._github.ids), self._actions.later()
        if files is not None:
            attempt = self.json["run_attempt"]
            suffix = f"-attempt{attempt}" * (attempt > 1)
            self.add_artifact(name.partition(" / ")[0] + suffix, zipped(files))
        job = {
            "id": job_id,
            "run_id": self.id,
            "run_attempt": self.json["run_attempt"],
            "name": name,
            "status": "completed" if conclusion else "queued",
            "conclusion": conclusion,
            "labels": ["self-hosted", "rocm"],
            "runner_name": runner,
            "started_at": started,
            "completed_at": self._actions.later() if conclusion else None,
            "html_url": f"{self.url}/job/{job_id}",
        }
        self._jobs.append(job)
        self._route(f"/actions/jobs/{job_id}", json_answer(job))
        notes = [{"annotation_level": "failure", "message": error} for error in errors]
        self._route(f"/check-runs/{job_id}/annotations", json_answer(notes))
        if runner:
            lines = (f"2026-12-01T00:00:00.1234567Z {line}\n" for line in log.splitlines())
            self._actions.store(f"/actions/jobs/{job_id}/logs", "".join(lines).encode("utf-8-sig"))
        return job["html_url"]

    def add_artifact(self, name, archive):
        artifact = {
            "id": next(self._github.ids),
            "name": name,
            "size_in_bytes": len(archive),
            "expired": False,
            "created_at": self._actions.later(),
            "digest": f"sha256:{hashlib.sha256(archive).hexdigest()}",
        }
        self.artifacts.insert(0, artifact)
        self._actions.store(self.path_of(artifact), archive)
        return artifact

    def expire(self, artifact):
        """Only the download says so, as when it expires after it was listed."""
        self._route(self.path_of(artifact), refusal(410, "Artifact has expired"))

    def path_of(self, artifact):
        return f"/actions/artifacts/{artifact['id']}/zip"

    def _list_artifacts(self, request):
        name = request.query.get("name")
        named = [artifact for artifact in self.artifacts if name in (None, artifact["name"])]
        return self._github.page(request, named, "artifacts")
