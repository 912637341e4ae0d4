"""Measure the server, print the figures, and exit with 1 if one misses its goal."""

from __future__ import annotations

import asyncio
import os
import platform
import resource
import shutil
import sys
from argparse import ArgumentParser
from statistics import median

from . import clients, loads

TARGETS = {
    "plain": "floor: plain websockets",
    "trio": "floor: trio-websocket loop",
    "langchain": "LangChain on websockets",
    "node": "Hosepipe, a generator node",
    "pipe": "Hosepipe, a pipe",
}
if shutil.which("redis-server"):
    TARGETS["redis"] = "Hosepipe, a node on Redis"


def verdict(target: str, met: bool, goal: str, missed: list[str]) -> str:
    if target not in ("node", "pipe"):  # The goals are for one server process.
        return ""
    if not met:
        missed.append(goal)
    return f"  (goal {goal}: {'met' if met else 'MISSED'})"


def show_beside_peer(ratio: float) -> None:
    """It does not decide the exit status, as the ratios in the main benchmark do not."""
    print(f"  LangChain's CPU over a pipe's: {ratio:.2f}x  (goal 2x: {'met' if ratio >= 2 else 'not met'})")


async def memory(_: int, missed: list[str]) -> None:
    print("\n5,000 open runs: resident kB for each")
    for target, connections in (("pipe", 5000), ("pipe", 50), ("plain", 5000)):
        size = await loads.open_runs(target, 5000, connections) / 1000
        label = f"{TARGETS[target]}, {connections} connections"
        print(f"  {label:44}{size:6.1f}{verdict(target, size < 100, 'under 100 kB', missed)}")


async def burst(rounds: int, missed: list[str]) -> None:
    print("\nBurst of 200,000 chunks: chunks per CPU second of the server, median (range)")
    rates: dict[str, list[float]] = {target: [] for target in TARGETS}
    for _ in range(rounds):
        for target in TARGETS:
            rates[target].append(await loads.burst(target, 200_000))
    for target, found in rates.items():
        ratio = median(found) / median(rates["plain"])
        figures = f"{median(found):10,.0f} ({min(found):,.0f} to {max(found):,.0f})  {ratio:.1f}x"
        goal = verdict(target, ratio >= 5, "5x", missed)
        print(f"  {TARGETS[target]:28}{figures}{goal}")
    show_beside_peer(median(rates["pipe"]) / median(rates["langchain"]))


async def paced(rounds: int, missed: list[str]) -> None:
    print("\n500 streams at 20 chunks a second for 5 s: medians (range)")
    results: dict[str, list[dict[str, float]]] = {target: [] for target in TARGETS}
    for _ in range(rounds):
        for target in TARGETS:
            results[target].append(await loads.paced(target, 500, 20, 5))
    for target, found in results.items():
        cpu, p50, p99 = ([one[name] for one in found] for name in ("cpu_us_per_chunk", "p50_ms", "p99_ms"))
        figures = (
            f"{median(cpu):4.0f} CPU µs a chunk, added latency p50 {median(p50):.1f} ms, "
            f"p99 {median(p99):.1f} ms ({min(p99):.1f} to {max(p99):.1f}), "
            f"waiting for a core {median(one['starved'] for one in found):.0%} of the time"
        )
        print(
            f"  {TARGETS[target]:28}{figures}{verdict(target, median(p99) < 50, 'p99 under 50 ms', missed)}"
        )
    peer, pipe = (median(one["cpu_us_per_chunk"] for one in results[name]) for name in ("langchain", "pipe"))
    show_beside_peer(peer / pipe)


async def client(rounds: int, _: list[str]) -> None:
    print("\nThe client's CPU µs a chunk: medians")
    for title, is_paced in (("a burst", False), ("50 paced streams", True)):
        found = [[await clients.cost(name, is_paced) for name in clients.CLIENTS] for _ in range(rounds)]
        for name, costs in zip(clients.CLIENTS, zip(*found, strict=True), strict=True):
            print(f"  {name + ', ' + title:42}{median(costs):6.2f}")


def main() -> int:
    parts = {"memory": memory, "burst": burst, "paced": paced, "client": client}
    parser = ArgumentParser(prog="python -m scenarios.benchmarks.websocket", description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    missed: list[str] = []
    for name, part in parts.items():
        if arguments.only in (None, name):
            asyncio.run(part(arguments.rounds, missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
