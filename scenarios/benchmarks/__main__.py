"""The command line."""

from fnmatch import fnmatch
from typing import Annotated

import typer

from . import report
from .cases import TABLES
from .runner import Runner, isolate_environment


def _select(patterns):
    cases = [(table, case) for table, members in TABLES.items() for case in members]
    chosen = {}
    for pattern in patterns:
        found = [case for table, case in cases if pattern == table or fnmatch(case.name, pattern)]
        if not found:
            raise typer.BadParameter(f"no case or table matches {pattern!r}; see --list")
        chosen |= {case.name: case for case in found}
    return list(chosen.values())


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="Cases, tables or patterns like '*-burst'.")
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Name the cases and stop.")] = False,
    rounds: Annotated[int, typer.Option(min=1, help="Samples behind each median.")] = 3,
):
    """Measure Hosepipe beside its peers."""
    cases = _select(names or ["*"])
    if only_list:
        for case in cases:
            print(f"{case.name:24}{case.title}")
        return
    isolate_environment()
    with Runner() as runner:
        for case in cases:
            print(report.for_terminal(report.row(case, runner.measure(case, rounds))), flush=True)


typer.run(main)
