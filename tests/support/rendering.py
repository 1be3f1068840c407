"""Render a small project, and run the shell steps of its own jobs as GitHub would."""

import os
import subprocess

import yaml
from support.projects import PROJECT, plan_of

from cclmatrix.workflows.render import render


def text_of(root, matrix, project=PROJECT):
    return render(plan_of(root, project, x=matrix)).files[".github/workflows/x.yml"]


def jobs_of(root, matrix, project=PROJECT):
    """The workflow's jobs, by the name that GitHub shows."""
    return {
        job["name"]: job for job in yaml.safe_load(text_of(root, matrix, project))["jobs"].values()
    }


def run_step(step, env, cwd):
    files = {name: cwd / f".{name}" for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
    env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": cwd, **files, **env}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    env = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in env.items()
    }
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=60)
