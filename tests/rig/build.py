"""Makes a rig: `python tests/rig/build.py FOLDER VERSION`, then `source FOLDER/bin/activate`.

A rig is a virtual environment with that version of torch's CUDA wheel. It sees the packages of the
Python that built it, which must have torch's pure-Python dependencies. Building again does only
what has changed.
"""

import argparse
import hashlib
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.metadata import distributions
from pathlib import Path

from libraries import NATIVE, compile_libraries
from packaging.requirements import Requirement

HERE = Path(__file__).parent
CUDA_HEADERS = (
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-cccl==13.0.85",
)
# The builder's scripts would run the builder's Python, and so its torch.
COMMANDS = {
    "cclmatrix": "cclmatrix.cli:main",
    "nox": "nox.__main__:main",
    "pytest": "pytest:main",
    "torchrun": "torch.distributed.run:main",
}
SCRIPT = """\
import sys
from {0} import {1}

if __name__ == "__main__":
    sys.exit({1}())
"""


class Rig:
    def __init__(self, folder):
        self.folder = folder.resolve()
        self.python = self.folder / "bin/python"
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": self.folder}))
        self.headers = self.folder / "include/nvidia"

    def build(self, version):
        venv.create(self.folder, symlinks=True)
        self._install_torch(version)
        self._fetch_headers()
        self._compile()
        self._install_kernels()
        self._install_commands()
        shared = (f"import site; site.addsitedir({path!a})\n" for path in site.getsitepackages())
        _replace(self.packages / "builder.pth", "".join(shared))
        self._check()

    def _torch(self):
        return next(iter(distributions(name="torch", path=[str(self.packages)])), None)

    def _install_torch(self, version):
        if not (torch := self._torch()):
            _pip_install(self.packages, f"torch==={version}")
        elif torch.version != version:
            sys.exit(f"{self.folder} holds torch {torch.version}. Choose another folder.")

    def _fetch_headers(self):
        if self.headers.exists():
            return
        needs = map(Requirement, self._torch().requires)
        nccl = [f"{need.name}{need.specifier}" for need in needs if need.name == "nvidia-nccl-cu13"]
        if not nccl:
            sys.exit(f"torch {self._torch().version} is not a build for CUDA 13.")
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            _pip_install(scratch, *nccl, *CUDA_HEADERS)
            for libraries in Path(scratch).glob("nvidia/*/lib"):
                shutil.rmtree(libraries)
            Path(scratch, "nvidia").rename(self.headers)

    def _compile(self):
        output = self.packages / "nvidia/cu13/lib"  # torch looks here for the real ones
        sources = sorted([*NATIVE.iterdir(), HERE / "libraries.py"])
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
        stamp = output / "sources.sha256"
        if stamp.exists() and stamp.read_text() == digest:
            return
        with tempfile.TemporaryDirectory() as scratch:
            compile_libraries(
                torch_libraries=self.packages / "torch/lib",
                headers=self.headers.glob("*/include"),
                output=output,
                scratch=Path(scratch),
            )
        _replace(stamp, digest)

    def _install_kernels(self):
        # Inside torch, so that a diagnosis takes its frames for torch's and not for the user's.
        _replace(self.packages / "torch/_rig_kernels.py", (HERE / "kernels.py").read_text())
        metadata = self.packages / "gpu_rig-0.dist-info"
        metadata.mkdir(exist_ok=True)
        _replace(metadata / "METADATA", "Metadata-Version: 2.1\nName: gpu-rig\nVersion: 0\n")
        entry_point = "[torch.backends]\nrig = torch._rig_kernels:register\n"
        _replace(metadata / "entry_points.txt", entry_point)

    def _install_commands(self):
        programs = {"nvidia-smi": (HERE / "nvidia_smi.py").read_text()}
        for name, entry_point in COMMANDS.items():
            programs[name] = SCRIPT.format(*entry_point.split(":"))
        for name, program in programs.items():
            _replace(self.folder / "bin" / name, f"#!{self.python}\n{program}", mode=0o755)

    def _check(self):
        """This also leaves the bytecode of what torch imports, which halves each later start."""
        program = "import torch, torch._dynamo; assert torch.ones(2, device='cuda').sum() == 2"
        subprocess.run([self.python, "-I", "-c", program], check=True)


def _pip_install(target, *requirements):
    options = ("--quiet", "--no-deps", "--no-compile", "--upgrade", "--target", target)
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *requirements], check=True)


def _replace(path, text, mode=0o644):
    """A new file, so that a copy of the rig that was made with hard links keeps its own."""
    path.unlink(missing_ok=True)
    path.write_text(text)
    path.chmod(mode)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("version", help="of torch, such as 2.16.0")
    arguments = parser.parse_args()
    Rig(arguments.folder).build(arguments.version)
