"""Progress on standard error, and verdicts on standard output."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hosepipe.runs import printable

from .suites import Job
from .verdicts import Figures, Verdict, explain_failures


def with_progress(jobs: list[Job]) -> Iterator[Job]:
    """A terminal gets one line that changes, and a log a line for each suite and subject."""
    console = Console(file=sys.stderr, markup=False, highlight=False)
    if not console.is_terminal:
        for (suite, subject), some in groupby(jobs, lambda job: (job.suite, job.subject)):
            console.print(printable(f"running {suite} on {subject}"))
            yield from some
        return
    with console.status("") as status:
        for number, job in enumerate(jobs, 1):
            status.update(Text(printable(f"{number}/{len(jobs)} {job.subject}: {job.scenario.name}")))
            yield job


def print_report(verdicts: list[Verdict]) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 130)
    console.print(_verdicts(verdicts))
    if slow := [verdict for verdict in verdicts if "cases" in verdict.figures]:
        console.print(
            "Slow readers: peak bytes buffered / chunks dropped / seconds lost by others; * detached"
        )
        console.print(_slow_readers(slow))
    failed = sum(not verdict.passed for verdict in verdicts)
    skipped = sum("skipped" in verdict.figures for verdict in verdicts)
    for paragraph in explain_failures(verdicts):
        console.print(printable(f"{paragraph}\n"), soft_wrap=True)
    trials = sum(verdict.figures.get("trials", 0) for verdict in verdicts)
    console.print(
        f"{len(verdicts) - failed - skipped} passed, {failed} failed, {skipped} skipped: {trials} trials passed "
        f"in {sum(verdict.seconds for verdict in verdicts):.1f} s, with seed {verdicts[0].seed}"
    )


def _verdicts(verdicts: list[Verdict]) -> Table:
    table = Table("Scenario", "Verdict", "Figures", box=box.SIMPLE_HEAD, pad_edge=False)
    for (suite, subject), some in groupby(verdicts, lambda verdict: (verdict.suite, verdict.subject)):
        table.add_row(Text(printable(f"{suite} on {subject}"), "bold"))
        for verdict in some:
            mark = Text("pass", "green") if verdict.passed else Text("FAIL", "bold red")
            if reason := verdict.figures.get("skipped"):
                mark = Text("skip", "yellow")
            table.add_row(f"  {verdict.scenario}", mark, reason or _summary(verdict.figures))
    return table


def _summary(figures: Figures) -> str:
    phrases = [
        f"stops in {value:g} s" if name == "slowest_stop_s" else f"{value} {name.replace('_', ' ')}"
        for name, value in figures.items()
        if name != "cases"
    ]
    phrases = ["1 trial" if phrase == "1 trials" else phrase for phrase in phrases]
    return ", ".join(phrases).replace(" kib ", " KiB ")


def _slow_readers(verdicts: list[Verdict]) -> Table:
    habits = dict.fromkeys(case["reader"] for case in verdicts[0].figures["cases"])
    table = Table("Reading", "Policy", *habits, box=box.SIMPLE_HEAD, pad_edge=False)
    for verdict in verdicts:
        for policy, cases in groupby(verdict.figures["cases"], lambda case: case["policy"]):
            table.add_row(verdict.scenario, policy, *map(_cell, cases))
    return table


def _cell(case: Figures) -> str:
    mark = "*" if case["detached"] else ""
    return f"{case['peak_buffered_bytes']} / {case['dropped']} / {case['others_delayed_s']:.4g}{mark}"
