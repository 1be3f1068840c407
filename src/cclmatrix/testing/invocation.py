"""How pytest was started, so that ranks can start it the same way."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest
from _pytest.config import get_config

NO_AUTOLOAD = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
_VARIABLE = "CCLMATRIX_PYTEST_INVOCATION"


@dataclass(frozen=True, kw_only=True)
class PytestInvocation:
    arguments: Sequence[str]
    folder: str
    autoloads: bool
    blocked_plugins: Sequence[str]
    preload: Sequence[str]
    search_path: Sequence[str]  # where the tests would find the modules in `preload`

    @classmethod
    def of(cls, config: pytest.Config, test_file: Path | None) -> PytestInvocation:
        # These take effect before a plugin can change the options.
        added = ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # about preloaded modules
        if hasattr(config.option, "capture"):
            added.append("--capture=no")  # output goes to files, which outlast a killed rank
        if config.pluginmanager.has_plugin("_cov"):
            added.append("--no-cov")  # it would erase and report; see `rank_coverage`
        given = [str(argument) for argument in config.invocation_params.args]
        end = given.index("--") if "--" in given else len(given)
        plugins = config.pluginmanager.list_name_plugin()
        parents = test_file.parents if test_file else ()
        beside = [folder for folder in parents if folder.is_relative_to(config.rootpath)]
        return cls(
            arguments=[*given[:end], *added, *given[end:]],
            folder=str(config.invocation_params.dir),
            autoloads=not os.environ.get(NO_AUTOLOAD)
            and not getattr(config.option, "disable_plugin_autoload", False),
            blocked_plugins=[name for name, plugin in plugins if plugin is None],
            preload=config.getini("ranks_preload"),
            search_path=[*map(str, sys.path), *map(str, beside)],
        )

    @classmethod
    def from_environment(cls) -> PytestInvocation:
        return cls(**json.loads(os.environ[_VARIABLE]))

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    def import_preload(self) -> list[str]:
        """Returns a warning for each module that could not be imported."""
        failures = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", list(self.search_path))
            for name in self.preload:
                try:
                    importlib.import_module(name)
                except Exception as error:
                    failures.append(
                        f"ranks_preload: cannot import {name} ({type(error).__name__}: {error}), "
                        "so each test imports it again. The ini key `pythonpath` adds a folder."
                    )
        return failures

    def load_plugins(self) -> pytest.Config:
        """The part of pytest's start that runs none of the user's code, and most of its cost."""
        config = get_config(list(self.arguments))
        config.invocation_params = config.InvocationParams(
            args=self.arguments, plugins=None, dir=Path(self.folder)
        )
        for name in self.blocked_plugins:
            if not config.pluginmanager.has_plugin(name):
                config.pluginmanager.set_blocked(name)
        if self.autoloads:
            config.pluginmanager.load_setuptools_entrypoints("pytest11")
        return config
