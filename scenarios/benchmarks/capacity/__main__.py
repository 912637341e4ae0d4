"""The command line. Each trial is reported on stderr, and the table goes to stdout."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from typer import Argument, Option

from ..fixtures import issue_certificate, prepare_environment
from .cases import CASES
from .gateways import GATEWAYS, PEERS
from .search import MOST_STREAMS, most_that_hold
from .trial import run_trial


def _check_names(names, known):
    if unknown := [name for name in names or () if name not in known]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}")
    return names or list(known)


def _holds(gateway, case, may_refuse, seconds, certificate, streams):
    outcome = run_trial(gateway, replace(CASES[case], may_refuse=may_refuse), streams, seconds, certificate)
    verdict = "held" if outcome.held else "failed"
    print(f"{case}, {gateway}, {streams} streams: {verdict}; {outcome.details}", file=sys.stderr)
    return outcome.held


def _print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def main(
    cases: Annotated[
        list[str] | None, Argument(help=f"Any of {', '.join(CASES)}. The default is all.")
    ] = None,
    gateways: Annotated[
        list[str] | None, Option("--gateway", "-g", help=f"Any of {', '.join(GATEWAYS)}. The default is all.")
    ] = None,
    at: Annotated[
        int | None,
        Option(min=1, max=MOST_STREAMS, help="Make one trial with this many streams, and no search."),
    ] = None,
    overload: Annotated[
        bool, Option("--overload", help="With --at, let the gateway refuse streams, and measure the others.")
    ] = False,
    start: Annotated[int, Option(min=10, max=MOST_STREAMS, help="Where each search begins.")] = 200,
    seconds: Annotated[float, Option(min=0.5, max=15, help="How long each trial measures.")] = 4,
):
    """Find the most streams of 50 chunks a second that each gateway carries, with 99% of chunks within 100 ms.

    It needs two idle cores: one for the gateway, and one for the model and the clients. A trial takes about
    8 seconds, and a search about a minute.
    """
    cases, gateways = _check_names(cases, CASES), _check_names(gateways, GATEWAYS)
    if overload and at is None:
        raise typer.BadParameter("--overload needs --at")
    prepare_environment()
    with TemporaryDirectory() as directory:
        certificate = issue_certificate(Path(directory))

        def measure(case, gateway):
            if gateway in PEERS and not CASES[case].is_for_peers:
                return "n/a"
            holds = partial(_holds, gateway, case, overload, seconds, certificate)
            if at is not None:
                return "held" if holds(at) else "failed"
            return f"{most_that_hold(holds, start):,}"

        rows = [[CASES[case].title, *(measure(case, gateway) for gateway in gateways)] for case in cases]
    _print_row(["Streams" if at is None else f"{at:,} streams", *(GATEWAYS[name][0] for name in gateways)])
    _print_row(["---"] + ["---:"] * len(gateways))
    for row in rows:
        _print_row(row)


if __name__ == "__main__":
    typer.run(main)
