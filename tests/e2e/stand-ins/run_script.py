"""Runs a test-infra job's script as the callee's container would. Needs its own mount namespace.

In both versions the script is root, the checkout is another user's, and conda's shell hook is
evaluated first. Version 2 also passes on few variables, and mounts few folders, at other paths.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

workspace, temp = Path(os.environ["GITHUB_WORKSPACE"]), Path(os.environ["RUNNER_TEMP"])
folders = {
    "CHECKOUT": workspace / "owner/project",
    "RUNNER_ARTIFACT_DIR": temp / "artifacts",
    "RUNNER_TEST_RESULTS_DIR": temp / "test-results",
    "RUNNER_DOCS_DIR": temp / "docs",
}
subprocess.run(["chown", "-R", "1000:1000", *folders.values()], check=True)
env = dict(os.environ)
if sys.argv[1] == "v2":
    of_the_image = ("PATH", "HOME", "PIP_")
    kept = ("GITHUB", "CI", "RUNNER", *of_the_image)
    env = {name: value for name, value in env.items() if name.startswith(kept)}
    subprocess.run(["mount", "--types=tmpfs", "none", "/mnt"], check=True)
    for name, folder in folders.items():
        folders[name] = Path("/mnt", folder.name)
        folders[name].mkdir()
        subprocess.run(["mount", "--bind", folder, folders[name]], check=True)
    for folder in (workspace, temp):
        subprocess.run(["mount", "--types=tmpfs", "--read-only", "none", folder], check=True)

secrets = json.loads(os.environ["ALL_SECRETS"])
for name in os.environ["WANTED_SECRETS"].split() or secrets:
    env[f"SECRET_{name.upper()}"] = secrets.get(name, "")
checkout = folders.pop("CHECKOUT")
env |= {name: str(folder) for name, folder in folders.items()}
env["PATH"] = os.pathsep.join([os.environ["STAND_IN_CONDA"] + "/bin", env["PATH"]])
# A container's steps run in its sh, and on Ubuntu that one's echo decodes backslashes.
shell = "bash" if sys.argv[1] == "v2" else "dash"
script = subprocess.check_output([shell, "-c", 'echo "$SCRIPT"'], text=True)
lines = ["set -euo pipefail", 'eval "$(conda shell.bash hook)"', "set -x", script]
sys.exit(subprocess.call(["bash", "-c", "\n".join(lines)], cwd=checkout, env=env))
