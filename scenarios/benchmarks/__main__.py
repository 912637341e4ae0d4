"""The command line."""

import traceback
from fnmatch import fnmatch
from typing import Annotated

import typer
from typer import Argument, Option

from . import page, report
from .cases import TABLES
from .runner import Runner


def _select(patterns):
    cases = [(table, case) for table, members in TABLES.items() for case in members]
    chosen = {}
    for pattern in patterns:
        found = [case for table, case in cases if pattern == table or fnmatch(case.name, pattern)]
        if not found:
            raise typer.BadParameter(f"no case or table matches {pattern!r}; see --list")
        chosen |= {case.name: case for case in found}
    return list(chosen.values())


def _measure(runner, cases, rounds):
    """The row of each case that every contender got right."""
    rows = {}
    for case in cases:
        try:
            rows[case.name] = report.row(case, runner.measure(case, rounds))
        except Exception as error:
            traceback.print_exception(error)
            print(f"{case.name}: FAILED", flush=True)
        else:
            print(report.for_terminal(rows[case.name]), flush=True)
    return rows


def main(
    names: Annotated[list[str] | None, Argument(help="Cases, tables or patterns like '*-burst'.")] = None,
    only_list: Annotated[bool, Option("--list", help="Name the cases and stop.")] = False,
    rounds: Annotated[int, Option(min=1, help="Samples behind each median.")] = 3,
    write: Annotated[
        bool, Option("--write", help="Put these rows in docs/benchmarks.md and its chart.")
    ] = False,
    profile: Annotated[
        bool, Option("--profile", help="Profile Hosepipe in these CPU cases instead.")
    ] = False,
):
    """Measure Hosepipe beside its peers. A missed goal is reported; only a wrong result is a failure."""
    cases = _select(names or ["*"])
    if only_list:
        for table, members in TABLES.items():
            for case in filter(cases.__contains__, members):
                print(f"{table:10}{case.name:30}{case.title}")
        return
    if profile and (others := [case.name for case in cases if case.unit != "µs"]):
        raise typer.BadParameter(f"--profile is for the cases in µs, not {', '.join(others)}")
    with Runner() as runner:
        if profile:
            for case in cases:
                print(case.name, runner.profile(case), flush=True)
            return
        rows = _measure(runner, cases, rounds)
    if write:
        page.rewrite(rows, rounds)
    missed = [name for name, cells in rows.items() if report.NOT_MET in cells[-1]]
    print(f"\nMeasured {len(rows)} of {len(cases)}. With a goal not met: {', '.join(missed) or 'none'}.")
    raise typer.Exit(int(len(rows) < len(cases)))


typer.run(main)
