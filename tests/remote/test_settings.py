import json
import subprocess
import sys

import pytest

from cclmatrix.errors import BadInput
from cclmatrix.remote.settings import PipConfig

ASK_PIP = """
import json
from pip._internal.commands import create_command
options = create_command("install").parse_args([])[0]
names = "index_url no_index pre find_links timeout proxy cert".split()
print(json.dumps({name: getattr(options, name) for name in names}))
"""


@pytest.mark.parametrize("chosen", [False, True])
def test_files_and_variables_override_each_other_as_they_do_in_pip(tmp_path, chosen):
    files = {
        "xdg/pip/pip.conf": "[global]\nindex-url = http://system\ntimeout = 5\n[install]\npre = 1",
        ".pip/pip.conf": "[global]\nINDEX_URL = http://legacy\nproxy = http://100%25@proxy",
        ".config/pip/pip.conf": "[global]\nindex-url = http://user\npre = 0\nfind-links =\n a\n b",
        "chosen.conf": "[install]\ntimeout = 7\n[download]\nno-index = 1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    env = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": f"{tmp_path}/xdg", "PIP_CERT": "/ca.pem"}
    env |= {"PIP_CONFIG_FILE": f"{tmp_path}/chosen.conf"} if chosen else {}
    pips = json.loads(subprocess.check_output([sys.executable, "-c", ASK_PIP], env=env))
    pips["proxy"] = pips["proxy"] or None  # its default depends on the release
    ours = PipConfig(env)
    assert pips == {
        "index_url": ours.indexes[0],
        "no_index": ours.is_on("no-index"),
        "pre": ours.is_on("pre"),
        "find_links": ours.words("find-links"),
        "timeout": float(ours.values["timeout"]),
        "proxy": ours.network_env.get("https_proxy"),
        "cert": ours.network_env["SSL_CERT_FILE"],
    }


def test_a_broken_file_is_named(tmp_path):
    (tmp_path / "pip.conf").write_text("index-url = x")
    with pytest.raises(BadInput, match=r"pip\.conf"):
        PipConfig({"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")})
