import os
import subprocess

import pytest

from cclmatrix.jobs.state.paths import JobPaths, make_state_folder
from cclmatrix.jobs.state.results import mask_results, stage_results
from cclmatrix.jobs.state.secrets import Secrets

TEST = "test-ci-none"


def test_linked_folders_are_copied_and_masked_and_what_is_left_out_is_named(tmp_path, capsys):
    paths, secrets = JobPaths(state=tmp_path / "state", job_id="job"), Secrets()
    make_state_folder(paths.state)
    paths.private.mkdir()
    paths.clear()
    secrets.add(["hunter2"])
    logs = tmp_path / "logs"
    logs.mkdir()
    (logs / "rank0").write_text("a hunter2")
    (logs / "again").symlink_to(logs)
    for name, target in {"logs": logs, "all": "/", "gone": "nothing", "loop": "loop"}.items():
        (paths.output / name).symlink_to(target)
    os.mkfifo(paths.output / "pipe")

    mask_results(paths, secrets)
    stage_results(paths, tmp_path / "out", secrets)

    [copy] = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert (copy, copy.read_text()) == (tmp_path / "out/job/output/logs/rank0", "a ***")
    assert (logs / "rank0").read_text() == "a hunter2"
    named = [line.split()[1] for line in capsys.readouterr().err.splitlines()]
    assert named == [f"output/{name}" for name in ("gone", "loop", "pipe", "all", "logs/again")]


def test_a_read_only_folder_is_masked_and_does_not_block_the_next_run(project):
    if os.geteuid() == 0:
        project.prefix = ("setpriv", "--bounding-set", "-dac_override,-dac_read_search,-fowner")
    project.write("""
        targets: [{runner: cpu, torch: none}]
        prepare:
          - |
            token=$(echo 9876543210_fh | rev); echo "before the export: $token"
            export HF_TOKEN=$token
            cd "$CCL_OUTPUT"; mkdir logs closed; echo "$token" > logs/f; touch closed/f
            chmod -R a-w logs; chmod 0 closed
            false
        stages: {test: {run: ls}}
    """)
    for _ in range(2):
        output = project.run(TEST, "--results=out", status=1)
    assert "output/closed is left out of the results: Permission denied" in output
    results = project.root / "out" / TEST
    assert (results / "output/logs/f").read_text() == "***\n"
    assert "before the export: ***" in (results / "job.log").read_text()


@pytest.mark.parametrize("ending", ["", "|| true"], ids=["fails", "goes on"])
def test_a_disk_that_fills_is_named_in_the_verdict_and_the_lock(project, tmp_path, ending):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f'mount -t tmpfs -o size=2m none "{disk}" && exec "$@"'
    project.prefix = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh")
    if subprocess.run([*project.prefix, "true"]).returncode:
        pytest.skip("cannot mount a small disk here")
    project.write(f"""
        targets: [{{runner: cpu, torch: none}}]
        prepare: export A=1; cat /dev/zero > "$CCL_OUTPUT/core" {ending}
        stages: {{test: {{run: ls}}}}
    """)
    output = project.run(TEST, "--results=out", env={"CCLMATRIX_STATE": str(disk)}, status=1)
    assert "Traceback" not in output
    for text in (output, (project.root / "out" / TEST / "lock.json").read_text()):
        assert f"No space left on the disk that holds {disk}" in text
