"""Where the arms of a graph's forks meet, which is where values and chunks become dicts."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .plan import Plan, Port

#: Remembering a wider frontier would cost more than it saves.
_NARROW = 16


class Meetings:
    """The arms of a branch meet only when it chooses several targets.

    Listing them for every fork would take quadratic room, so one fork's are worked out when first asked for.
    """

    def __init__(self, plan: Plan) -> None:
        self._vertices = plan.vertices
        self.forks = [name for name in reversed(plan.order) if len(plan.vertices[name].ports) > 1]
        # Nothing more can reach a port once its last sender has been passed.
        self._ranks = {
            port: (
                max(plan.order[one.name] for one in senders) + 0.5 if port.again else plan.order[port.name],
                port,
            )
            for port, senders in plan.senders.items()
        }
        self._known: dict[str, set[Port]] = {}

    def after(self, fork: str) -> set[Port]:
        if fork not in self._known:
            self._known[fork] = self.of([fork])
        return self._known[fork]

    def of(self, forks: Iterable[str]) -> set[Port]:
        """Follow the arms in order. A port that two of them reach is a meeting, and the start of a new arm."""
        found: set[Port] = set()
        followed: set[object] = set()
        for fork in forks:
            arm_of = {port: port for port in self._vertices[fork].ports}
            frontier, sizes = sorted(self._ranks[port] for port in arm_of), Counter(arm_of.values())
            while len(sizes) > 1:
                if len(frontier) <= _NARROW:
                    first: dict[Port, Port] = {}
                    state = tuple((one, first.setdefault(arm_of[one], one)) for _, one in sorted(frontier))
                    if state in followed:
                        break  # The arms of another fork stood just so, and the rest would be the same.
                    followed.add(state)
                port = heapq.heappop(frontier)[1]
                ended = [arm := arm_of.pop(port)]
                for following in () if port.again else self._vertices[port.name].ports:
                    if following not in arm_of:
                        heapq.heappush(frontier, self._ranks[following])
                    elif arm_of[following] != arm:
                        found.add(following)
                        ended.append(arm_of[following])
                    else:
                        continue
                    arm_of[following] = following if following in arm_of else arm
                    sizes[arm_of[following]] += 1
                for arm in ended:
                    sizes[arm] -= 1
                    if not sizes[arm]:
                        del sizes[arm]
        return found
