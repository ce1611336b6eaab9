"""Deciding which loops make a trial's steps.

`tune.steps()` says so itself. In a cell without it, they are the loops that report the objective, or else those that
set the variable which it names.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from tune_magic.client.declaration.loops import (
    counts,
    early_stopping,
    fit_calls,
    fit_planning,
    kinds,
    metric_variable,
    other_metrics,
    scoring,
    steps_calls,
)
from tune_magic.client.declaration.loops.fit_calls import FitCall
from tune_magic.client.declaration.loops.metric_variable import Assignments
from tune_magic.client.declaration.loops.step_loops import StepLoops, facts_at
from tune_magic.client.declaration.loops.trace import LoopUse, NodeUse, Trace
from tune_magic.client.declaration.user_code import LibraryName, UserCode
from tune_magic.model.objectives import TIMED
from tune_magic.program.loops.instrument import files_of
from tune_magic.program.loops.plan import (
    PlannedLoop,
    Role,
    place_of,
    plan_of,
)
from tune_magic.program.syntax_trees import called, last_name, walk_scope

_LONGEST_HEADER = 60


def plan_trainable(code: UserCode, objective: str | None) -> StepLoops:
    """A function has steps only where it asks for them, or calls a library's fit and leaves the reports to that."""
    nodes = [node for scope in code.scopes for node in walk_scope(scope)]
    has_steps = any(_is_ours(node, "steps", code) for node in nodes)
    if not (has_steps or fit_calls.may_be_among(nodes) or (objective and early_stopping.may_keep_best(nodes))):
        return StepLoops()
    planner = _Planner(code, [], None)
    reports, returned = planner.calls_of("report"), _returned_by(code.entries)
    fits = [] if planner.has_own_reports(objective) else [it for it in fit_calls.find(planner.trace) if it.has_metrics]
    is_returned = any(_may_be_score(it, objective) and not fit_calls.is_no_score(it, fits, code) for it in returned)
    if has_steps:
        found = planner.explicit(None)
        if fits and objective and not is_returned:
            fit_planning.add_metrics_of_fits(found, objective)
    elif fits and not any(use.around.loops for use in reports):
        found = fit_planning.plan_fits(fits, objective, None, is_returned, planner.trace, [])
    else:
        found = StepLoops()
    if not is_returned:
        scoring.note_best_kept(
            found, [use for use in reports if _may_have(use.node, objective)], objective, planner.trace
        )
    return _with_trees(found, code)


def plan_cell(code: UserCode, metrics: Sequence[str], holders: list[str], rank: str | None = None) -> StepLoops:
    """`metrics` are those of the objectives and the requirements."""
    planner = _Planner(code, holders, rank)
    reports, objective = planner.calls_of("report"), next(iter(metrics), None)
    names, may_report = [name for name in metrics if name not in TIMED], reports or planner.may_report_unseen()
    if len(metrics) > 1 and names and not may_report:
        objective = names[0] if fit_calls.find(planner.trace) else other_metrics.of_steps(names, planner.trace)
    named = None if objective in TIMED else objective
    fits = [] if planner.has_own_reports(named) else fit_calls.find(planner.trace)
    variable = None
    if named and not may_report:
        variable, fits = fit_calls.variable_or_metric(named, fits, planner.trace)
    fits = [call for call in fits if call.has_metrics]
    if planner.calls_of("steps"):
        found = planner.explicit(variable)
    elif fits and not planner.has_own_steps(variable, reports, fits):
        found = fit_planning.plan_fits(fits, named, variable, False, planner.trace, holders)
    elif variable:
        found = planner.assigning(variable)
    else:
        found = planner.reporting(reports, objective)
    found.reports |= bool(reports) or (not variable and planner.may_report_unseen())
    if variable:
        found.plan["metric"] = objective
        scoring.add_assignments(found, variable, planner.trace)
    elif fits and named and found.steps:
        fit_planning.add_metrics_of_fits(found, named)
    scoring.note_best_kept(found, [use for use in reports if _may_have(use.node, objective)], objective, planner.trace)

    def may_be_reported(name: str) -> bool:
        return any(_may_have(use.node, name) for use in reports) or planner.may_report_unseen(besides=reports)

    others = [name for name in names if name != objective]
    is_given = {name for name in others for use in reports if _names(use.node, name)}
    other_metrics.add(found, [name for name in others if name not in is_given], fits, may_be_reported, planner.trace)
    return _with_trees(found, code)


def _returned_by(functions: Sequence[ast.AST]) -> list[ast.expr]:
    values = [node.value for scope in functions for node in walk_scope(scope) if isinstance(node, ast.Return)]
    return [*filter(None, values), *(scope.body for scope in functions if isinstance(scope, ast.Lambda))]


def _may_be_score(returned: ast.expr, objective: str | None) -> bool:
    if isinstance(returned, ast.Dict):
        return _may_have(ast.Call(ast.Name("report"), [returned], []), objective)
    return not re.fullmatch(r"(?i)\w*(model|trainer|booster|history)|bst|clf|None", ast.unparse(returned))


def _with_trees(found: StepLoops, code: UserCode) -> StepLoops:
    names = files_of(found.plan)
    files = [file for file in map(code.file_of, code.scopes) if file.name in names]
    found.notebook_trees = {file.name: file.tree for file in files if file.kind == "notebook"}
    found.module_trees = {file.name: file.tree for file in files if file.kind == "module"}
    return found


def _is_ours(node: ast.AST, name: str, code: UserCode) -> bool:
    """Whether the node is a call of `tune.NAME`."""
    names = [m.dotted for m in code.meanings(node.func) if isinstance(m, LibraryName)] if type(node) is ast.Call else []
    return any(dotted.startswith("tune_magic.") and dotted.endswith(f".{name}") for dotted in names)


class _Planner:
    def __init__(self, code: UserCode, holders: list[str], rank: str | None) -> None:
        self._code, self._holders, self._rank, self.trace = code, holders, rank, Trace(code)

    def calls_of(self, name: str) -> list[NodeUse]:
        return [use for use in self.trace.nodes if _is_ours(use.node, name, self._code)]

    def may_report_unseen(self, besides: Sequence[NodeUse] = ()) -> bool:
        """Whether the code has another way to report, such as Ray Tune's callbacks, or our function in a variable."""
        seen = {getattr(use.node, "func", None) for use in besides}
        for use in (use for use in self.trace.nodes if use.node not in seen):
            name = last_name(use.node)
            for meaning in self._code.meanings(use.node) if name else ():
                dotted = meaning.dotted if isinstance(meaning, LibraryName) else ""
                if dotted.startswith(("ray.", "tune_magic.")) and "report" in dotted.lower():
                    return True
                is_owner = isinstance(self._code.parents[use.node], ast.Attribute)
                if dotted == "tune_magic" and not is_owner:
                    return True
            if isinstance(use.node, ast.Attribute) and name == "report" and not self._code.meanings(use.node):
                return True
        return False

    def has_own_reports(self, objective: str | None) -> bool:
        """Whether the code reports the objective, or makes checkpoints, and so wants nothing of a library's fit."""
        reports = self.calls_of("report")
        is_reported = any(_may_have(use.node, objective) or self._is_unseen(use) for use in reports)
        return is_reported or self._makes_checkpoints(reports) or self.may_report_unseen(besides=reports)

    def has_own_steps(self, variable: Assignments | None, reports: list[NodeUse], fits: list[FitCall]) -> bool:
        """Whether a loop of the user's makes the steps. One that only prepares data or evaluates does not."""
        if variable is None:
            return any(use.around.loops for use in reports)
        around = {loop for call in fits for loop in call.use.around.loops}
        if around.intersection(variable.loops):
            return True
        return any(kinds.trains(loop, self.trace) for loop in variable.loops or {*self._training_loops()} - around)

    def _makes_checkpoints(self, reports: list[NodeUse]) -> bool:
        calls = [use.node for use in reports if isinstance(use.node, ast.Call)]
        is_given = any(len(call.args) > 1 or any(word.arg == "checkpoint" for word in call.keywords) for call in calls)
        return is_given or any(called(use.node) == "get_checkpoint" for use in self.trace.nodes)

    def _is_unseen(self, use: NodeUse) -> bool:
        return use.index >= self.trace.called_until or use.around.is_elsewhere

    # The three ways to choose.

    def explicit(self, variable: Assignments | None) -> StepLoops:
        calls = [use.node for use in self.calls_of("steps") if isinstance(use.node, ast.Call)]
        statements = {call: steps_calls.loops_over(call, self.trace) for call in calls}
        loops = [loop for loop in self.trace.loops if any(loop.node in nodes for nodes in statements.values())]
        found = self._planned(loops, "explicit")
        for call, nodes in statements.items():
            found.plan["ignored"] += [
                name for name in steps_calls.literal_ignores(call) if name not in found.plan["ignored"]
            ]
            counts = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg in ("n", None))]
            has_count = any(not (isinstance(node, ast.Constant) and node.value is None) for node in counts)
            found.ends_by_itself &= has_count or all(steps_calls.may_end(node, self.trace) for node in nodes)
        found.can_prune = True
        if variable:
            found.can_prune = any(loop in use.around.loops for use in variable.uses for loop in loops)
            when = "after each step" if found.can_prune else "when the cell ends"
            found.explanation = scoring.about(variable, when, self.trace)
            if found.can_prune:
                inner = metric_variable.without_outer(loops)
                scoring.read_after_steps(found, replace(variable, loops=inner), self.trace, self._rank)
            else:
                found.plan["reads_at_end"] = True
        return found

    def reporting(self, reports: list[NodeUse], objective: str | None) -> StepLoops:
        """Code that makes its own checkpoints, or reports where we cannot follow, has a step for each report."""
        is_own = self._makes_checkpoints(reports)
        deciding = [use for use in reports if _may_have(use.node, objective)] or reports
        is_unseen = any(map(self._is_unseen, deciding))
        loops = [*dict.fromkeys(use.around.loops[-1] for use in deciding if use.around.loops)]
        if is_own or is_unseen or not loops or any(self._repeats_in_pass(use) for use in deciding):
            can_prune = is_unseen or any(use.around.loops or use.around.is_repeated for use in deciding)
            return StepLoops(can_prune=can_prune or len(deciding) != 1)
        found = self._planned(loops, "reporting")
        if any(use.around.branches != use.around.loops[-1].around.branches for use in deciding if use.around.loops):
            found.count = None
        found.explanation, found.can_prune = f"A step is a pass that reports, of {self._named(loops)}.", True
        return found

    def assigning(self, variable: Assignments) -> StepLoops:
        if variable.loops:
            found = self._planned(variable.loops, "plain")
            about = scoring.about(variable, "after each", self.trace)
            found.explanation = f"A step is a pass of {self._named(variable.loops)}. {about}"
            scoring.read_after_steps(found, variable, self.trace, self._rank)
            found.can_prune = True
            return found
        found = self._planned(loops := self._training_loops(), "plain")
        found.plan["reads_at_end"] = True
        found.explanation = scoring.about(variable, "when the cell ends", self.trace)
        if loops:
            advice = "To prune trials, name a score that the loop computes."
            found.explanation = f"A step is a pass of {self._named(loops)}. {found.explanation} {advice}"
        return found

    def _repeats_in_pass(self, use: NodeUse) -> bool:
        """Whether something that is no loop of ours repeats a report, as a library does with a callback."""
        return use.around.repeaters > (use.around.loops[-1].around.repeaters if use.around.loops else 0)

    def _training_loops(self) -> list[LoopUse]:
        """The loops to checkpoint where none sets the metric: those over epochs, or else the outermost that trains."""
        trace = self.trace
        loops = [loop for loop in trace.loops if loop.start < trace.called_until and not loop.around.is_elsewhere]
        outermost = [loop for loop in loops if not loop.around.loops]
        over_epochs = metric_variable.without_outer([loop for loop in loops if kinds.says_epoch(loop)])
        others = [loop for loop in outermost if not any(loop in (each, *each.around.loops) for each in over_epochs)]
        training = [*over_epochs, *(loop for loop in others if kinds.trains(loop, trace))]
        once = [loop for loop in outermost if not loop.around.is_repeated]
        episodes = metric_variable.first_of([*filter(kinds.counts_epochs, once)])
        weaker = [loop for loop in once if kinds.counts_iterations(loop) or kinds.fits(loop, trace)]
        return sorted(training, key=lambda loop: loop.start) or episodes or weaker

    # The plan.

    def _planned(self, steps: list[LoopUse], role: Role) -> StepLoops:
        step_nodes = {loop.node for loop in steps}
        steps = [loop for loop in self.trace.loops if loop.node in step_nodes]
        nodes = dict.fromkeys(each.node for loop in steps for each in (*loop.around.loops, loop))
        plan = plan_of()
        plan["may_have_no_steps"] = all(loop.around.branches or loop.around.is_repeated for loop in steps)
        for node in nodes:
            uses = [loop for loop in self.trace.loops if loop.node is node]
            is_final = all(self._is_final(use, steps) for use in uses)
            has_inner = any(use in loop.around.loops for use in uses for loop in steps)
            is_inferred = node in step_nodes and role != "explicit"
            plan["loops"].append(
                PlannedLoop(
                    place=place_of(self._code.file_of(node).name, node),
                    role=role if node in step_nodes else "outer",
                    has_inner=has_inner,
                    is_final=is_final,
                    ends_code=not node.orelse and self._ends_code(node),
                    may_lengthen=is_inferred and is_final and not has_inner and kinds.may_be_a_count(uses[0]),
                    is_guarded=any(use.around.is_guarded for use in uses),
                    averaged=None,
                    facts=facts_at(uses, self.trace, self._holders),
                )
            )
        return StepLoops(plan, steps, count=counts.passes_of(steps[0], self._code) if steps else None)

    def _is_final(self, loop: LoopUse, steps: list[LoopUse]) -> bool:
        later = [other for other in steps if other.start >= loop.end and not other.around.excludes(loop.around)]
        return not (later or loop.around.loops or loop.around.is_repeated)

    def _ends_code(self, node: ast.stmt) -> bool:
        return any(isinstance(entry, ast.Module) and entry.body[-1] is node for entry in self._code.entries)

    # What the user is told.

    def _named(self, loops: Sequence[LoopUse]) -> str:
        names = []
        for node in dict.fromkeys(loop.node for loop in loops):
            header = self._code.file_of(node).line(node.lineno).partition("#")[0].strip().removesuffix(":")
            shown = header if len(header) <= _LONGEST_HEADER else f"{header[:_LONGEST_HEADER]}…"
            names.append(f"`{shown}` ({self._code.place_of(node)})")
        is_nested = any(loop.around.loops or loop.around.is_repeated for loop in loops) or len(names) < len(loops)
        return " or ".join(names) + (", in each of its runs" if is_nested else "")


def _may_have(report: ast.AST, objective: str | None) -> bool:
    """Whether a call of `tune.report` may report the objective."""
    return not objective or _names(report, objective) or not all(isinstance(key, str) for key in _keys(report))


def _names(report: ast.AST, metric: str) -> bool:
    return any(f"{metric}/".startswith(f"{key}/") for key in _keys(report) if isinstance(key, str))


def _keys(report: ast.AST) -> list[object]:
    """The names in a call of `tune.report`, with None for those that the source does not show."""
    assert isinstance(report, ast.Call)
    keys: list[object] = [keyword.arg for keyword in report.keywords]
    for argument in report.args[:1]:
        keys += [getattr(key, "value", None) for key in argument.keys] if isinstance(argument, ast.Dict) else [None]
    return keys
