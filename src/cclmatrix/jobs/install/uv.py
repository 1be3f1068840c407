"""Install with uv, which is several times faster, exactly where pip would give the same result.

pip stays the reference. It does the install when its configuration has a setting that uv cannot
be given, when uv is missing, and from uv's first failure on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install.cache import PackageCache
from cclmatrix.jobs.install.downloads import network_fault
from cclmatrix.jobs.install.interpreter import Interpreter
from cclmatrix.jobs.install.pip import Approval, Pip, write_constraints
from cclmatrix.jobs.install.resolution import InstallRequest, ResolvedWheel, resolve
from cclmatrix.jobs.install.tool import find_uv
from cclmatrix.jobs.install.uv_program import UvFailed, UvProgram, embedded_wheels
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.matrix.plan import minor_release
from cclmatrix.remote.settings import PipConfig
from cclmatrix.report import console
from cclmatrix.retry import RetryPolicy, Transient

_FLAGS = {"--no-deps": "--no-deps", "--pre": "--prerelease=allow", "--force-reinstall": None}


class Uv(Pip):
    def __init__(
        self, python: Interpreter, shell: Shell, retry: RetryPolicy, cache: PackageCache | None
    ) -> None:
        """Only an environment that we made may link to `cache`."""
        super().__init__(python, shell, retry)
        self._cache = cache
        path = find_uv(shell.env)
        self._uv = UvProgram(path, python, shell) if path else None
        self._has_failed = False

    def seed(self) -> None:
        """Give a new environment pip and, before Python 3.12, setuptools, as virtualenv does."""
        is_old = minor_release(self.python.version) in ("3.10", "3.11")
        request = InstallRequest(
            requirements=["pip", *["setuptools"] * is_old],
            env={"UV_FIND_LINKS": embedded_wheels().as_uri()},
            options=["--no-deps", "--no-index", "--quiet"],
        )
        try:
            self._install(request)
        except UvFailed as error:
            raise CheckFailed(f"cannot give the environment pip: {error}") from None

    def _attempt(
        self, what: str, arguments: Sequence[str], only_from: str | None, approve: Approval | None
    ) -> None:
        flags = [word for word in arguments if word.startswith("-")]
        # It is read again each time, since `setup` may have changed it.
        config = PipConfig(self.shell.env, self.python.prefix)
        env = config.for_uv(only_from)
        if self._uv and env is not None and not self._has_failed and {*flags} <= {*_FLAGS}:
            request = InstallRequest(
                requirements=[word for word in arguments if word not in flags],
                env=env,
                options=list(filter(None, map(_FLAGS.get, flags))),
            )
            everywhere = config.for_uv(extra_index=only_from)
            try:
                if approve and everywhere and not request.has_urls and not self._has_any(request):
                    return self._install_with_dependencies(request, approve, everywhere, only_from)
                return self._install(request, force="--force-reinstall" in flags)
            except UvFailed as error:
                self._has_failed = True
                # With several sources, pip may not need the one that failed.
                if only_from and (fault := network_fault(str(error))):
                    raise Transient(fault) from None
                console.say("uv could not do it, so pip takes over")
        return super()._attempt(what, arguments, only_from, approve)

    def _install(self, request: InstallRequest, *, force: bool = False) -> None:
        assert self._uv
        installed = self._installed()
        replaced = sorted(installed.keys() & request.names) if force else []
        # Files and URLs are what a build just made, so no other job has a use for them.
        if not self._cache or request.has_urls:
            reinstall = [f"--reinstall-package={name}" for name in replaced]
            self._download(replace(request, options=request.options + reinstall), [])
            return
        kept = {name: folder for name, folder in installed.items() if name not in replaced}
        wheels = resolve(self._uv, request, kept)
        if replaced:  # only now, so that they stay if the index has nothing to replace them
            self._uv.run(["uninstall", "--quiet", *replaced], {})
        missing = self._take_from_cache(wheels, quiet="--quiet" in request.options)
        linked = {wheel.name for wheel in wheels if wheel not in missing}
        if not ("--no-deps" in request.options and request.names <= linked):
            self._download(request, missing)

    def _install_with_dependencies(
        self,
        request: InstallRequest,
        approve: Approval,
        everywhere: Mapping[str, str],
        only_from: str | None,
    ) -> None:
        """Or without them, if they do not fit. `everywhere` has the settings for dependencies."""
        assert self._uv
        # These are settled first, so that no dependency can steer uv to an older torch.
        wheels = resolve(self._uv, request, {})
        versions = {wheel.name: wheel.version for wheel in wheels}
        if versions.keys() != request.names:  # one has no wheel, or is for another platform
            self._install(request)
            return
        approve(versions)
        missing = self._take_from_cache(wheels)
        whole = InstallRequest(
            requirements=[_pinned(text, versions) for text in request.requirements],
            env=self._with_build_constraint(everywhere, versions),
            own_index=only_from if missing else None,
        )
        try:
            wheels = resolve(self._uv, whole, self._installed(), silent=True)
        except UvFailed as error:
            if network_fault(str(error)):
                raise
            if missing:  # a later step finds versions that fit, or says why there are none
                self._download(request, missing)
            return
        missing += self._take_from_cache([wheel for wheel in wheels if wheel.name not in versions])
        self._download(whole, missing)
        self.brought_dependencies = True

    def _with_build_constraint(
        self, env: Mapping[str, str], versions: Mapping[str, str]
    ) -> dict[str, str]:
        """For a dependency that has no wheel, and is built against torch."""
        address = write_constraints(versions, self.shell.scratch / "build-constraints.txt")
        constraints = [*env.get("UV_BUILD_CONSTRAINT", "").split(), address]
        return {**env, "UV_BUILD_CONSTRAINT": " ".join(constraints)}

    def _take_from_cache(
        self, wheels: list[ResolvedWheel], *, quiet: bool = False
    ) -> list[ResolvedWheel]:
        """Return those that it lacks."""
        missing = []
        for wheel in wheels:
            if not (self._cache and self._cache.install(wheel.key, Path(self.python.prefix))):
                missing.append(wheel)
            elif not quiet:
                console.say(f" + {wheel.name}=={wheel.version} (from the cache)")
        return missing

    def _download(self, request: InstallRequest, missing: list[ResolvedWheel]) -> None:
        """Let uv install whatever `request` still lacks, and add `missing` to the cache."""
        assert self._uv
        inputs = request.requirements
        if request.own_index:
            inputs = [f"--requirements={request.write(self.shell.scratch)}"]
        self._uv.run(["install", *request.options, *inputs], request.env)
        installed = self._installed()
        for wheel in missing:
            # A newer one may have been published since we resolved.
            dist_info = installed.get(wheel.name)
            if self._cache and dist_info and dist_info.stem.endswith(f"-{wheel.version}"):
                self._cache.add(wheel.key, Path(self.python.prefix), dist_info)

    def _has_any(self, request: InstallRequest) -> bool:
        return bool(request.names & self._installed().keys())

    def _installed(self) -> dict[str, Path]:
        folders = Path(self.python.site_packages).glob("*.dist-info")
        return {canonicalize_name(folder.name.partition("-")[0]): folder for folder in folders}


def _pinned(text: str, versions: Mapping[str, str]) -> str:
    requirement = Requirement(text)
    requirement.specifier = SpecifierSet(f"=={versions[canonicalize_name(requirement.name)]}")
    return str(requirement)
