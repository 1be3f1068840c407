import pytest

from cclmatrix.ranks.fork.start_method import setting_before_torch


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("'''Doc.'''\nimport os\nN = int(os.environ['RANK'])\nimport torch\nos.nice(1)", None),
        ("def f():\n    print()\nfrom torch import nn\nf()", None),
        ("import model\nmodel.main()", None),
        ("def main():\n    import torch\n    print()\nmain()", None),
        ("not python at all(", None),
        ("import os\nos.environ['A'] = '1'\nimport torch", 2),
        ("import os\nif True:\n    os.environ.setdefault('A', '1')\nimport torch.nn", 3),
        ("import sys\nsys.path += ['build']\nimport torch", 2),
        ("import ctypes\nlib = ctypes.CDLL('libnccl.so')\nimport torch", 2),
        ("import os\ndef main():\n    import torch\nos.environ['A'] = '1'\nmain()", 4),
        ("import os\ndef main():\n    del os.environ['A']\n    import torch\nmain()", 3),
    ],
)
def test_a_script(tmp_path, source, line):
    (tmp_path / "model.py").write_text("import model\nimport torch")
    script = tmp_path / "train.py"
    script.write_text(source)
    assert setting_before_torch(str(script), is_module=False) == (line and f"{script}:{line}")


def test_a_setting_in_a_module_that_is_imported_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text("from . import env\nimport torch")
    (tmp_path / "app/env.py").write_text("import os\nos.environ['A'] = '1'")
    assert setting_before_torch("app", is_module=True).endswith("app/env.py:2")
