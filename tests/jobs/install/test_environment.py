import signal
import subprocess
import sys

from support.job_project import read_until, write_program
from support.wheel_index import make_wheel, torch_files


def test_torch_comes_from_its_index_and_stays_and_a_second_run_installs_nothing(
    project, pypi, torch_index
):
    torch_index.add_torch("2.13.0+cpu", requires=["sympy", "triton"])
    torch_index.add("triton", "3.0")
    pypi.add_torch("2.14.0")
    pypi.add("sympy", "1.0")
    pypi.add("library", "1.0", requires=["torch"])
    project.write(f"""
        targets: [{{runner: cpu, torch: stable, index: ["{torch_index.url}", default]}}]
        setup: pip install --upgrade --upgrade-strategy=eager -r requirements.txt
        stages: {{test: {{run: 'python -c "import library, sympy, torch, triton"'}}}}
    """)
    (project.root / "requirements.txt").write_text("library\n")
    project.run("test-ci", env={"PIP_EXTRA_INDEX_URL": pypi.url})
    lock = project.lock("test-ci-stable")
    assert (lock["torch"]["version"], lock["torch"]["index"]) == ("2.13.0+cpu", torch_index.url)
    assert {"library": "1.0", "sympy": "1.0", "triton": "3.0"}.items() <= lock["packages"].items()
    assert not any(name.startswith("torch") for name in pypi.downloads)

    downloads = pypi.downloads + torch_index.downloads
    torch_index.add_torch("2.14.0+cpu")
    output = project.run("test-ci", cwd=project.root / "matrix")
    assert "--refresh looks for a newer one" in output
    assert pypi.downloads + torch_index.downloads == downloads
    assert project.lock("test-ci-stable")["torch"] == lock["torch"]


def test_an_environment_is_made_anew_when_its_inputs_change_or_its_install_was_cut_off(project):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        setup: echo >> notes.txt; source ci/setup.sh
        stages: {test: {run: "true"}}
    """)
    write_program(project.root / "ci/setup.sh", '[ -z "${HANG-}" ] || { echo hanging; sleep 600; }')
    assert "the environment is new" in project.run("test-ci")
    with project.start("test-ci", env={"HANG": "1"}) as killed:
        assert "the environment is reused" in read_until(killed, "hanging")
        with project.start("test-ci") as rival:
            read_until(rival, "waiting for another run of test-ci-none to end")
            killed.send_signal(signal.SIGKILL)
            assert "the environment is new" in rival.communicate()[0]
    assert rival.returncode == 0
    write_program(project.root / "ci/setup.sh", "true")
    assert "the environment is new" in project.run("test-ci")


def test_an_environment_that_prepare_activates_is_the_jobs_even_without_pip(project, pypi):
    pypi.add_torch("2.13.0", cuda="13.0")
    project.write(f"""
        targets: [{{runner: cpu, torch: 2.13.0, index: default}}]
        prepare: |
          '{sys.executable}' -m venv --without-pip own
          source own/bin/activate
        stages: {{test: {{run: python -c "import torch; print(torch.__file__)"}}}}
    """)
    assert f"{project.root}/own/lib/" in project.run("test-ci")
    assert not list(project.root.glob(".cclmatrix/**/pyvenv.cfg"))


def test_preinstalled_sees_a_virtual_environment_and_never_changes_it(project, pypi, tmp_path):
    base = tmp_path / "image"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", base], check=True)
    [site] = base.glob("lib/*/site-packages")
    files = torch_files("2.9.0a0+nv25", cuda="13.0")
    for name, content in (
        make_wheel("torch", "2.9.0a0+nv25", files=files),
        make_wheel("six", "1.0"),
    ):
        (tmp_path / name).write_bytes(content)
        subprocess.run([sys.executable, "-m", "zipfile", "-e", tmp_path / name, site], check=True)
    tool = base / "bin/tool"
    tool.write_text(f"#!{base}/bin/python\nimport six, sys\nsys.exit(print(six.__version__))\n")
    tool.chmod(0o755)
    pypi.add("six", "2.0")
    project.write("""
        targets: [{runner: cpu, torch: preinstalled}]
        setup: pip install --upgrade six
        stages: {test: {run: 'test "$(tool)" = 2.0'}}
    """)

    def contents():
        return {path for path in base.rglob("*") if "__pycache__" not in path.parts}

    before = contents()
    project.run("test-ci", env={"PATH": f"/usr/bin:/bin:{base}/bin"})
    assert contents() == before
    torch = project.lock("test-ci-preinstalled")["torch"]
    assert (torch["version"], torch["index"], torch["toolkit"]) == (
        "2.9.0a0+nv25",
        None,
        "CUDA 13.0",
    )


def test_unmanaged_scripts_keep_their_python_in_ci_and_get_an_environment_elsewhere(project):
    project.write("""
        targets: [{runner: cpu, torch: unmanaged}]
        stages:
          test:
            run: echo "<$(command -v python3)|${VIRTUAL_ENV-}|$PIP_CONSTRAINT${PYTEST_PLUGINS-}>"
    """)
    write_program(project.root / "old/python3", "exit 1")
    env = {"PATH": f"{project.root}/old:/usr/bin:/bin", "VIRTUAL_ENV": "theirs"}
    in_ci = project.run("test-ci", env=env | {"GITHUB_ACTIONS": "true"})
    assert f"<{project.root}/old/python3|theirs|>" in in_ci
    venv = project.root / ".cclmatrix/work/test-ci-unmanaged/host/venv"
    assert f"<{venv}/bin/python3|{venv}|>" in project.run("test-ci", env=env)


def test_an_xpu_job_leaves_ccl_backend_to_oneccl(project, pypi):
    pypi.add_torch("2.13.0+xpu", xpu="20250301")
    project.write("""
        targets: [{runner: cpu, xpu: true, torch: 2.13.0, index: default}]
        stages: {test: {run: 'echo "<${CCL_BACKEND-}|$CCLMATRIX_BACKEND>"'}}
    """)
    assert "<|gloo>" in project.run("test-ci")
    assert project.lock("test-ci-xpu-2.13.0")["torch"]["toolkit"] == "XPU 20250301"
