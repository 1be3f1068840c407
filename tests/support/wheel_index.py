"""A package index on the loopback address, with wheels small enough to make on the spot."""

import hashlib
import io
import os
import zipfile
from datetime import datetime, timedelta, timezone
from urllib.parse import quote

from packaging.utils import canonicalize_name
from support.loopback import Answer, Loopback

_STAND_IN_TORCH = """\
from types import SimpleNamespace

__version__ = {version!r}
version = SimpleNamespace(cuda={cuda!r}, hip={hip!r}, xpu={xpu!r})
cuda = xpu = SimpleNamespace(device_count=lambda: {devices})
"""


def make_wheel(name, version, *, files=None, requires=(), extras=(), scripts=None):
    """The file's name and its content. By default it holds a module that knows its version."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    entry_points = [f"{script} = {target}" for script, target in (scripts or {}).items()]
    content = {
        **(files or {f"{module}/__init__.py": f"__version__ = {version!r}\n"}),
        f"{info}/METADATA": "\n".join([*metadata, ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "\n".join(["[console_scripts]", *entry_points]),
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for path, text in content.items():
            wheel.writestr(path, text)
    return f"{module}-{version}-py3-none-any.whl", archive.getvalue()


def days_ago(days):
    """As a nightly's version spells its date."""
    return f"{datetime.now(timezone.utc) - timedelta(days):%Y%m%d}"


def torch_files(version, *, cuda=None, hip=None, xpu=None, devices=0):
    """A torch that can say what it was built for, and nothing else."""
    source = _STAND_IN_TORCH.format(version=version, cuda=cuda, hip=hip, xpu=xpu, devices=devices)
    return {"torch/__init__.py": source}


class WheelIndex(Loopback):
    """Each `add` returns the path of the file, for `faults`. A project's page is at /NAME/."""

    def add(self, name, version, **options):
        return self.add_file(*make_wheel(name, version, **options))

    def add_torch(self, version, *, requires=(), extras=(), files=None, **build):
        files = torch_files(version, **build) | (files or {})
        return self.add("torch", version, files=files, requires=requires, extras=extras)

    def add_file(self, file_name, content):
        path, page = f"/files/{file_name}", f"/{canonicalize_name(file_name.partition('-')[0])}/"
        digest = hashlib.sha256(content).hexdigest()
        link = f'<a href="{quote(path)}#sha256={digest}">{file_name}</a>\n'.encode()
        links = self.routes[page].body if page in self.routes else b""
        self.routes[page] = Answer(200, links + link, {"Content-Type": "text/html"})
        self.routes[path] = Answer(200, content)
        return path

    @property
    def downloads(self):
        paths = (request.path for request in self.requests)
        return [path.removeprefix("/files/") for path in paths if path.startswith("/files/")]

    @property
    def pip_env(self):
        """Variables that make this pip's default index, and leave it no other source."""
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.url,
            "PIP_NO_CACHE_DIR": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX"), ""),
            **dict.fromkeys(("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), ""),
            "no_proxy": "127.0.0.1",
        }
