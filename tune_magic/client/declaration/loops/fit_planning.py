"""The plan for code whose steps are the epochs or rounds of a library's fit."""

import ast
from collections.abc import Sequence

from tune_magic.client.declaration.loops import early_stopping, fit_calls, kinds, means, scoring
from tune_magic.client.declaration.loops.fit_calls import FitCall
from tune_magic.client.declaration.loops.metric_variable import Assignments
from tune_magic.client.declaration.loops.step_loops import StepLoops, facts_at
from tune_magic.client.declaration.loops.trace import LoopUse, NodeUse, Trace
from tune_magic.program.loops.plan import Averaged, FitPlan, PlannedLoop, Role, place_of, plan_of


def plan_fits(
    calls: list[FitCall],
    objective: str | None,
    variable: Assignments | None,
    may_return_score: bool,
    trace: Trace,
    holders: list[str],
) -> StepLoops:
    """The score is the `variable`, or what a function returns, or else a metric of the library's."""
    is_own = bool(variable) or may_return_score
    is_derived = bool(variable and objective and fit_calls.mentions_metric(variable, objective, trace))
    found, last = StepLoops(plan_of(), reports=True), calls[-1]
    plan = found.plan
    best = None if is_own or not objective else fit_calls.use_of_best(objective, trace)
    hides = is_own and not is_derived
    plan["fits"] = FitPlan(makes_steps=True, is_score_own=is_own, hides_objective=hides, takes_best=bool(best))
    plan["reads_at_end"] = bool(variable)

    def add(uses: Sequence[LoopUse | NodeUse], role: Role, is_final: bool, averaged: Averaged | None) -> None:
        node = uses[0].node
        assert isinstance(node, ast.stmt | ast.Call)
        place = place_of(trace.code.file_of(node).name, node)
        if isinstance(node, ast.Call):  # A frame's line is that of the method's name.
            place["line"] = node.func.end_lineno or node.lineno
        planned = PlannedLoop(
            place=place,
            role=role,
            has_inner=role != "fit",
            is_final=is_final,
            ends_code=False,
            may_lengthen=is_final,
            is_guarded=any(use.around.is_guarded for use in uses),
            averaged=averaged,
            facts=facts_at(uses, trace, holders),
        )
        plan["loops"].append(planned)

    outer = [*dict.fromkeys(loop for call in calls for loop in call.use.around.loops)]
    folds = next((loop for loop in reversed(outer) if kinds.counts_folds(loop) or means.collects(loop, trace)), None)
    for node in dict.fromkeys(loop.node for loop in outer):
        # A pass that has no fit with metrics is a step itself, so that it need not run again.
        role: Role = "plain" if is_own else "outer"
        uses = [loop for loop in outer if loop.node is node]
        add(uses, role, False, "passes" if folds in uses else None)
    is_repeated = last.use.around.loops or last.use.around.is_repeated
    is_final = not is_repeated and sum(call.node is last.node for call in calls) == 1
    are_runs = not folds and means.is_repeated_for_a_mean(last.use, trace)
    if is_final:
        add([last.use], "fit", True, None)
    add([call.use for call in calls], "fit", False, "runs" if are_runs else None)

    found.count, found.can_prune = fit_calls.count_of(calls[0], trace), not is_own or is_derived
    nodes = {call.node: call for call in calls}
    named = " or ".join(f"`{_shortened(node)}` ({trace.code.place_of(node)})" for node in nodes)
    step = " or ".join(dict.fromkeys(library.step for call in calls for library in call.libraries))
    found.explanation = f"A step is {step} of {named}{', in each of its runs' if is_repeated else ''}."
    if variable:
        advice = "" if found.can_prune else " To prune trials, name a metric of the fit's own."
        found.explanation += f" {scoring.about(variable, 'when the cell ends', trace)}{advice}"
    elif objective:
        found.explanation += f" The score is the library's {objective}."
        if fit_calls.comes_from_test(objective, trace):
            found.can_prune = False
            found.explanation += " It comes after the fit. To prune trials, name a metric of the fit's own."
        if best:
            found.explanation += f" A fit's best value counts, as on {trace.code.place_of(best)}."
        if folds:
            where = trace.code.place_of(folds.node)
            found.explanation += f" A finished trial's score is its mean over the passes of {where}."
        elif are_runs:
            found.explanation += " A finished trial's score is its mean over those runs."
        elif is_repeated or len(calls) > 1:
            found.explanation += " The last fit that has it counts."
        elif not (best or is_own) and (callback := early_stopping.best_checkpoint_callback(calls, trace)):
            found.keeps_best = trace.code.place_of(callback)
    return found


def _shortened(node: ast.expr) -> str:
    """The call without its arguments, as in `Trainer(…).fit(…)`."""
    if isinstance(node, ast.Call):
        return f"{_shortened(node.func)}(…)"
    return f"{_shortened(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else ast.unparse(node)


def add_metrics_of_fits(found: StepLoops, objective: str) -> None:
    """Have the fits inside the user's own steps give those their metrics."""
    found.plan["fits"] = FitPlan(makes_steps=False, is_score_own=False, hides_objective=False, takes_best=False)
    found.explanation = f"{found.explanation} The score is the library's {objective}, after each fit.".lstrip()
    found.reports = True
