"""`cclmatrix launch`: run a torchrun-style script under watch."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from cclmatrix.cli.junit_option import junit_option, write_junit
from cclmatrix.cli.world_options import WorldOptions, world_options
from cclmatrix.errors import BadInput
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.ranks.spec import AUTO, Script
from cclmatrix.report import console

_TIMEOUT = 600  # as NCCL's own: ranks wait for minutes while one of them saves a checkpoint


@click.command(
    context_settings={"allow_interspersed_args": False, "default_map": {"timeout": _TIMEOUT}}
)
@world_options
@junit_option
@click.option("-m", "--module", "is_module", is_flag=True, help="SCRIPT is a module's name.")
@click.option(
    "--start",
    type=click.Choice(["auto", "fork", "spawn"]),
    default="auto",
    help="Fork the ranks after one import of torch, or spawn an interpreter for each. "
    "The default forks, unless the script sets something before it imports torch.",
)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def command(
    options: WorldOptions,
    junit: Path | None,
    is_module: bool,
    start: str,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a torchrun-style script, and name the rank at fault.

    The script runs unmodified, with torchrun's variables. If a rank hangs, dies or disagrees with
    the others about a collective, every rank is ended and the origin is named.

    \b
      cclmatrix launch --ranks 4 train.py --epochs 2
      cclmatrix launch --ranks 8 --timeout 30 -m mypackage.train
    """
    from cclmatrix.ranks.start_method import setting_before_torch
    from cclmatrix.report.world import launch_junit, summary_markdown

    if not is_module and not Path(script).exists():
        raise BadInput(f"{script}: no such script. For a module, use -m.")
    setting = setting_before_torch(script, is_module=is_module) if start == "auto" else None
    if setting:
        console.note(f"spawning the ranks, since {setting} runs before torch is imported")
    spawn = start == "spawn" or setting is not None
    program = Script(target=script, arguments=arguments, is_module=is_module, spawn=spawn)
    with options.session(for_script=True) as session:
        source = click.get_current_context().get_parameter_source("backend")
        by_name = options.backend != AUTO and source is ParameterSource.COMMANDLINE
        outcome = _as_run(session.run(program), by_name=by_name)
        passed = outcome.diagnosis is None
        options.write_json(
            {
                **outcome.json_fields(),
                "cases": {"passed": int(passed), "failed": int(not passed), "unsupported": 0},
                "operations": outcome.operations,
                "start": "spawn" if spawn else "fork",
            }
        )
        if junit:
            write_junit(junit, launch_junit(script, outcome))
        console.add_to_summary(summary_markdown("launch", outcome, passed=passed))
        session.conclude(outcome)


def _as_run(outcome: Outcome, *, by_name: bool) -> Outcome:
    """The script chooses its backend. The report says which, and one that was named is binding."""
    setup, used = outcome.setup, outcome.backends_used
    if not used or setup.torch_backend in used:
        return outcome
    diagnosis = outcome.diagnosis
    if by_name and diagnosis is None:
        summary = f"the backend was to be {setup.backend}, but the script used {', '.join(used)}"
        diagnosis = Diagnosis(kind="wrong-backend", culprits=(), summary=summary, text=summary)
    return replace(outcome, setup=replace(setup, backend=used[0]), diagnosis=diagnosis)
