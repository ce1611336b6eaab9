"""What the analysis of a trial's loops finds."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from tune_magic.client.declaration.loops.trace import LoopUse, NodeUse, Trace
from tune_magic.program.loops.plan import LoopFacts, LoopPlan, facts_of, plan_of
from tune_magic.program.syntax_trees import name_nodes


@dataclass
class StepLoops:
    """The plan, and what the declaration needs to know about it."""

    plan: LoopPlan = field(default_factory=plan_of)
    steps: list[LoopUse] = field(default_factory=list)
    notebook_trees: dict[str, ast.Module] = field(default_factory=dict)
    """By file name, the earlier cells that have any of the plan's places."""
    module_trees: dict[str, ast.Module] = field(default_factory=dict)
    """Likewise the local modules, by name."""
    explanation: str = ""
    """The line that says what was inferred."""
    ends_by_itself: bool = True
    count: int | None = None
    """How many passes the first step loop makes, if each is a step and the source says."""
    reports: bool = False
    """Whether the code may report."""
    can_prune: bool = False
    """Whether the objective comes before the end."""
    keeps_best: str = ""
    """Where the code keeps its best step's model, if a trial's last row and last checkpoint do not show it."""

    @property
    def has_folds(self) -> bool:
        """Whether a trial's score is a mean over several trainings."""
        loops = self.plan["loops"]
        return any(loop["averaged"] == "runs" or (loop["averaged"] and loop["has_inner"]) for loop in loops)


def facts_at(uses: Sequence[LoopUse | NodeUse], trace: Trace, holders: list[str]) -> LoopFacts:
    """For one loop, or for calls of a library's fit, however they are reached."""
    code = [part for scope in trace.code.scopes if not isinstance(scope, ast.Lambda) for part in scope.body]
    calls = [*dict.fromkeys(node for use in uses for node in (*use.around.calls, use.node) if node is not uses[0].node)]
    facts = facts_of(uses[0].node, calls, trace.code.parents, code, holders)
    is_unseen = any(isinstance(use, LoopUse) and use.start >= trace.called_until for use in uses)
    if is_unseen or any(use.around.is_repeated for use in uses):
        facts["live_names"] = sorted({name.id for part in code for name in name_nodes(part, ast.Load)})
    return facts
