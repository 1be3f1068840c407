"""Execute generated workflows with act, in a network namespace that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.clones import Clone
from support.projects import NOXFILE, REPOSITORY

from cclmatrix.workflows.pins import BUILTIN_PINS

_STAND_INS = REPOSITORY / "tests/e2e/stand-ins"
_OFFLINE = (
    "--action-offline-mode --no-cache-server --cache-server-addr 127.0.0.1 "
    "--artifact-server-addr 127.0.0.1 --container-daemon-socket - --secret GITHUB_TOKEN=dummy"
)


@dataclass(frozen=True)
class ActRun:
    status: int
    output: str
    artifacts: Path

    def report(self, job, name):
        return json.loads((self.artifacts / job / job / name).read_text())


def run_workflows(root, wheelhouse, *flags, labels=("ubuntu-24.04",)):
    clone = Clone(root)
    clone.cclmatrix("generate", status=0)
    clone.commit("Generate the workflows", {"noxfile.py": NOXFILE})
    scratch = root.parent / "act"
    store = scratch / "artifacts"
    store.mkdir(parents=True)
    command = ["act", "push", *_OFFLINE.split(), *flags, f"--env=STAND_IN_STORE={store}"]
    command.append("--concurrent-jobs=1")  # act's own maps are not safe for jobs side by side
    command += [f"--env=STAND_INS={_STAND_INS}", f"--env=STAND_IN_CACHE={scratch / 'saved'}"]
    command += [f"--platform={label}=-self-hosted" for label in labels]
    command += [f"--local-repository={mapping}" for mapping in _stand_ins(scratch)]
    env = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "ACT_DISABLE_VERSION_CHECK": "1",
        "XDG_CACHE_HOME": str(scratch / "cache"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheelhouse),
    }
    result = subprocess.run(
        ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command],
        cwd=root,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    print(result.stdout)  # pytest shows it on a failure
    return ActRun(result.returncode, result.stdout, store)


def _stand_ins(scratch):
    for name in ("upload-artifact", "download-artifact"):
        (scratch / name).mkdir()
        shutil.copy(_STAND_INS / f"{name}.yml", scratch / name / "action.yml")
        for ref in (BUILTIN_PINS[f"actions/{name}"].commit, "stand-in"):
            yield f"actions/{name}@{ref}={scratch / name}"
    for name in ("restore", "save"):
        (scratch / "actions-cache" / name).mkdir(parents=True)
        shutil.copy(
            _STAND_INS / f"cache-{name}.yml", scratch / "actions-cache" / name / "action.yml"
        )
    yield f"actions/cache@{BUILTIN_PINS['actions/cache'].commit}={scratch / 'actions-cache'}"
    workflows = scratch / "test-infra/.github/workflows"
    workflows.mkdir(parents=True)
    for version in ("v2", "v3"):
        text = (_STAND_INS / "linux_job.yml").read_text().replace("VERSION", version)
        (workflows / f"linux_job_{version}.yml").write_text(text)
    yield f"pytorch/test-infra@{BUILTIN_PINS['pytorch/test-infra'].commit}={scratch / 'test-infra'}"
