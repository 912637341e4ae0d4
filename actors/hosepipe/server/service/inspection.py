"""What can be told of a target without running it."""

from __future__ import annotations

from ...jobs import ask
from ...pipes import Pipe
from ...runs import RunnableBase, runnables_in


def needs_approval(target: RunnableBase) -> bool:
    """Return whether `target` has, at any depth, a tool with `approve=ask`."""
    return any(getattr(one, "approve", None) is ask for one in runnables_in(target))


def is_scripted(target: RunnableBase) -> bool:
    """Return whether `target` has models, and all of them only follow a script."""
    models = [one.provider for one in runnables_in(target) if isinstance(one, Pipe)]
    return {getattr(model, "vendor", None) for model in models} == {"scripted"}
