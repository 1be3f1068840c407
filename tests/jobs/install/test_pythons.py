import os
import sys

import pytest
from support.job_project import write_program

from cclmatrix.jobs.install import pythons
from cclmatrix.retry import RetryPolicy

# No machine has a Python 3.99, so one that is found is the one that the test put there.
FAKE_PYTHON = f"""\
exec '{sys._base_executable}' -S -c '
import collections, runpy, sys
sys.executable = sys._base_executable = sys.argv.pop(1)
Version = collections.namedtuple("Version", "major minor micro releaselevel serial")
sys.version_info = Version(3, 99, 1, "final", 0)
sys.argv[:] = [word for word in sys.argv[1:] if not word.startswith("-")]
runpy.run_path(sys.argv[0], run_name="__main__")' "$0" "$@\""""


@pytest.fixture
def env(tmp_path):
    return {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": str(tmp_path)}


@pytest.mark.parametrize(
    "place",
    [
        "bin/python3.99",
        ".pyenv/versions/3.99.1/bin/python3",
        "cache/Python/3.99.1/x64/bin/python3",
        ".local/share/uv/python/cpython-3.99.1-linux/bin/python",
    ],
)
def test_a_python_is_found_where_tools_keep_it(tmp_path, env, place):
    write_program(tmp_path / "bin/python3.99t", "exit 127")  # a shim with nothing behind it
    write_program(tmp_path / place, FAKE_PYTHON)
    env["RUNNER_TOOL_CACHE"] = str(tmp_path / "cache")
    python = pythons.find_python("3.99", env, tmp_path)
    assert python.executable == str(tmp_path / place)
    assert [python.satisfies(request) for request in ("3.99.1", "3.9", "3.99.10", "3.99t")] == [
        *(True, False, False, False)
    ]


def test_a_missing_python_is_supplied_and_its_download_retried(tmp_path, env, shell, capsys):
    write_program(tmp_path / "python3", FAKE_PYTHON)
    write_program(
        tmp_path / "bin/uv",
        f"""\
        [ -e tried ] || {{ touch tried; echo 'Caused by: connection reset'; exit 2; }}
        mkdir -p "$UV_PYTHON_INSTALL_DIR/cpython-$3.1/bin"
        cp '{tmp_path}/python3' "$UV_PYTHON_INSTALL_DIR/cpython-$3.1/bin"
        """,
    )
    shell.env = env
    python = pythons.supply_python("3.99", shell, tmp_path, RetryPolicy(delay=0.001))
    assert python.executable.startswith(str(tmp_path / "pythons"))
    assert "attempt 1 of 4" in capsys.readouterr().err


def test_a_python_that_nothing_supplies_is_refused_with_what_is_here(tmp_path, env, shell):
    write_program(tmp_path / "bin/uv", "echo 'error: No download found'; exit 2")
    shell.env = env
    ours = ".".join(map(str, sys.version_info[:3]))
    with pytest.raises(pythons.NoSuchPython, match=f"needs Python 3.99; found {ours}.*No download"):
        pythons.supply_python("3.99", shell, tmp_path, RetryPolicy())


def test_preinstalled_needs_a_torch_on_path(tmp_path):
    write_program(tmp_path / "python3", FAKE_PYTHON)
    with pytest.raises(pythons.NoSuchPython, match="on PATH that has torch"):
        pythons.python_with_torch(None, {**os.environ, "PATH": str(tmp_path)})
