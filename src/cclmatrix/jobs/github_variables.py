"""Give a local run the variables that scripts written for GitHub, or for test-infra, rely on."""

from __future__ import annotations

import platform
from pathlib import Path

from cclmatrix import git
from cclmatrix.expressions.evaluate import interpolate
from cclmatrix.expressions.values import as_text
from cclmatrix.gha.step_files import DEFAULT_VARIABLES
from cclmatrix.jobs.process.github_steps import contexts_from
from cclmatrix.jobs.state.artifacts import runner_artifact_folder
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.variables import is_known_locally
from cclmatrix.matrix.plan import GitHubValue
from cclmatrix.report import console


def github_variables(context: RunContext) -> dict[str, str]:
    """None on GitHub, which has them all."""
    job, paths, variables = context.job, context.paths, context.variables
    on_test_infra = job.runner.executor != "plain"
    has_steps = on_test_infra or any(script.shell or script.condition for script in job.scripts)
    unset = {
        name: value.in_braces
        for name, value in job.env.items()
        if isinstance(value, GitHubValue)
        and is_known_locally(value)
        and name not in variables.public
    }
    if console.on_github() or not (has_steps or unset):
        return {}
    defaults = _default_variables(context.root, paths.scratch / "temp", paths.output)
    if on_test_infra:
        folders = {
            "RUNNER_ARTIFACT_DIR": runner_artifact_folder(context),
            "RUNNER_TEST_RESULTS_DIR": paths.output / "test-results",
            "RUNNER_DOCS_DIR": paths.output / "docs",
        }
        for name, folder in folders.items():
            folder.mkdir(parents=True, exist_ok=True)
            defaults[name] = str(folder)
    contexts = contexts_from(defaults)
    values = {name: str(as_text(interpolate(text, contexts))) for name, text in unset.items()}
    return {**(defaults if has_steps else {}), **values}


def _default_variables(root: Path, temporary: Path, output: Path) -> dict[str, str]:
    temporary.mkdir(exist_ok=True)
    ref = git.ask(root, "symbolic-ref", "--quiet", "HEAD") or ""
    repository = git.origin_repository(root) or ""
    return {
        **dict.fromkeys(DEFAULT_VARIABLES.values(), ""),
        "GITHUB_WORKSPACE": str(root),
        "GITHUB_SHA": git.head_commit(root) or "",
        "GITHUB_REF": ref,
        "GITHUB_REF_NAME": ref.removeprefix("refs/heads/"),
        "GITHUB_REF_TYPE": "branch",
        "GITHUB_REPOSITORY": repository,
        "GITHUB_REPOSITORY_OWNER": repository.partition("/")[0],
        "GITHUB_SERVER_URL": "https://github.com",
        **dict.fromkeys(("GITHUB_RUN_ID", "GITHUB_RUN_NUMBER", "GITHUB_RUN_ATTEMPT"), "1"),
        "GITHUB_STEP_SUMMARY": str(output / "summary.md"),
        "RUNNER_TEMP": str(temporary),
        "RUNNER_NAME": "local",
        "RUNNER_OS": platform.system().replace("Darwin", "macOS"),
        "RUNNER_ARCH": "X64" if platform.machine() == "x86_64" else "ARM64",
    }
