"""Searches of a directed graph that is given as each name's targets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter


def reachable(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(starts)
    unvisited = list(found)
    while unvisited:
        new = set(edges[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found


def reverse(edges: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    senders: dict[str, list[str]] = {name: [] for name in edges}
    for name, targets in edges.items():
        for target in targets:
            senders[target].append(name)
    return senders


def find_cycle(edges: Mapping[str, Iterable[str]]) -> list[str] | None:
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


def knots(edges: Mapping[str, list[str]]) -> list[list[str]]:
    """The sets of vertices that all reach each other, by Kosaraju's method, each in the order of `edges`."""
    finished: list[str] = []
    seen: set[str] = set()
    path = [("", iter(edges))]
    while path:
        name = next((one for one in path[-1][1] if one not in seen), None)
        if name is None:
            finished.append(path.pop()[0])
        else:
            seen.add(name)
            path.append((name, iter(edges[name])))
    senders, leaders = reverse(edges), dict[str, str]()
    for leader in reversed(finished[:-1]):
        unvisited = [leader]
        while unvisited:
            if (name := unvisited.pop()) not in leaders:
                leaders[name] = leader
                unvisited += senders[name]
    groups: dict[str, list[str]] = {}
    for name in edges:
        groups.setdefault(leaders[name], []).append(name)
    return [knot for knot in groups.values() if len(knot) > 1]
