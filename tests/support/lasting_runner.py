"""A self-hosted runner that keeps its work folder from job to job, as GitHub's own does.

The runner is an ordinary user, and a job's container is a real one whose user is root. Before and
after a job the runner empties its temporary folder, and skips what it may not delete.
"""

import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager

from support.actions_service import ActionsService
from support.podman import podman_env

RUNNER_USER = 1234
_AS_RUNNER = ["setpriv", f"--reuid={RUNNER_USER}", f"--regid={RUNNER_USER}", "--clear-groups"]
# What each action does to the runner's files, as a script. Its inputs are variables.
_ACTIONS = {
    "actions/checkout": """
        [[ -z $submodules ]] || command -v git
        find . -mindepth 1 -delete
        tar -xf "$STORE/source.tar" --no-same-owner
    """,
    "actions/download-artifact": 'mkdir -p "$path" && tar -xf "$STORE/$name.tar" -C "$path" -o',
    "actions/upload-artifact": """
        [[ -d $path ]] || exit 0
        [[ $overwrite != true ]] || rm -f "$STORE/$name.tar"
        [[ ! -e $STORE/$name.tar ]]
        tar -cf "$STORE/$name.tar" -C "$path" .
    """,
}


class LastingRunner(ActionsService):
    """`env` is for every step. `folder` must be one that every user can reach."""

    def __init__(self, text, source, folder, *, env):
        super().__init__(text, folder)
        self.work, self.store = folder / "_work", folder / "store"
        self._env = env
        self._podman_env = {**os.environ, **podman_env()}
        for name in ("_work/_temp", "_work/repo/repo", "home", "store"):
            (folder / name).mkdir(parents=True)
        shutil.make_archive(self.store / "source", "tar", source)
        subprocess.run(["chown", "-R", f"{RUNNER_USER}:{RUNNER_USER}", folder], check=True)
        self.dies_after = None  # a step's name: the runner loses power when that step ends

    def _take_outcome(self, run, name, job, context):
        run.ran.append(name)
        self._empty_temp()
        with self._container(job) if "container" in job else self._host() as (start, work):
            variables = {
                "CI": "true",
                "GITHUB_ACTIONS": "true",
                "GITHUB_EVENT_NAME": run.github["event_name"],
                "GITHUB_RUN_ATTEMPT": str(run.attempt),
                "GITHUB_WORKSPACE": f"{work}/repo/repo",
                "RUNNER_WORKSPACE": f"{work}/repo",
                "RUNNER_TEMP": f"{work}/_temp",
                "STORE": str(self.store),
            }
            context = {**context, "runner": {"temp": variables["RUNNER_TEMP"]}, "steps": {}}
            failed = False
            for step in job["steps"]:
                status = {"success": not failed, "failure": failed, "cancelled": False}
                if not self._holds(step.get("if"), status, run, context):
                    continue
                passed = self._run_step(run, step, start, variables, context)
                context["steps"][step.get("id", "")] = {
                    "outcome": "success" if passed else "failure"
                }
                failed |= not passed
                if self.dies_after and step.get("name") == self.dies_after:
                    return "failure"
        self._empty_temp()
        return "failure" if failed else "success"

    def _run_step(self, run, step, start, variables, context):
        script = step.get("run") or _ACTIONS[step["uses"].partition("@")[0]]
        given = self._mapping({**step.get("with", {}), **step.get("env", {})}, run, context)
        assignments = [f"{name}={value}" for name, value in {**variables, **given}.items()]
        command = [*start, "env", f"--chdir={variables['GITHUB_WORKSPACE']}", *assignments]
        result = subprocess.run(
            [*command, "bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
            env=self._podman_env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        run.log += result.stdout
        print(result.stdout, end="")  # pytest shows it on a failure
        return result.returncode == 0

    @contextmanager
    def _host(self):
        env = {"PATH": "/usr/bin", "HOME": self._folder / "home", **self._env}
        yield [*_AS_RUNNER, "env", "-i", *(f"{name}={env[name]}" for name in env)], self.work

    @contextmanager
    def _container(self, job):
        home = self.work / "_temp/_github_home"
        subprocess.run([*_AS_RUNNER, "mkdir", "-p", home], check=True)
        mounts = {self.work: "/__w", home: "/github/home", self.store: self.store}
        env = {"HOME": "/github/home", **self._env}
        command = ["podman", "run", "--detach", *shlex.split(job["container"]["options"])]
        command += [f"--volume={outside}:{inside}" for outside, inside in mounts.items()]
        command += [f"--env={name}={value}" for name, value in env.items()]
        command += [job["container"]["image"], "sleep", "3600"]
        name = subprocess.check_output(command, env=self._podman_env, text=True).strip()
        try:
            yield ["podman", "exec", name], "/__w"
        finally:
            remove = ["podman", "rm", "--force", "--time=0", name]
            subprocess.run(remove, env=self._podman_env, check=True, capture_output=True)

    def _empty_temp(self):
        command = [*_AS_RUNNER, "find", self.work / "_temp", "-mindepth", "1", "-delete"]
        subprocess.run(command, cwd=self._folder)
