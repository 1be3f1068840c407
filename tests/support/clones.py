"""Real git repositories that hold a matrix, and cclmatrix run inside them."""

import subprocess

from support.projects import run_module, write_project


def git(folder, *arguments):
    identity = ["-c", "user.name=Author", "-c", "user.email=author@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


class Clone:
    def __init__(self, root, of=None):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        if of:
            git(root, "clone", "--no-local", of, ".")
        else:
            git(root, "init", "--initial-branch=main")

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, subject, files=(), **workflows):
        self.write(dict(files))
        if workflows:
            write_project(self.root, **workflows)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments):
        return git(self.root, *arguments).strip()

    def cclmatrix(self, *arguments, status, input="", folder=".", **options):
        """All that it printed."""
        cwd = self.root / folder
        result = run_module("cclmatrix", *arguments, cwd=cwd, input=input, **options)
        output = result.stdout + result.stderr
        assert result.returncode == status, output
        return output


def files_below(folder):
    """As upload-artifact would take them."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
