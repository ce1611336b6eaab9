"""When the metric's variable is read, and what a finished trial's score is made from."""

import ast
from collections.abc import Iterable
from dataclasses import replace

from tune_magic.client.declaration.loops import early_stopping, kinds, means, metric_variable
from tune_magic.client.declaration.loops.metric_variable import Assignments
from tune_magic.client.declaration.loops.step_loops import StepLoops
from tune_magic.client.declaration.loops.trace import LoopUse, NodeUse, Trace
from tune_magic.program.loops.plan import (
    Averaged,
    RunningMean,
    SourcePlace,
    place_of,
)
from tune_magic.program.syntax_trees import Function


def read_after_steps(found: StepLoops, variable: Assignments, trace: Trace, rank: str | None) -> None:
    """Decide too what the trial's last row has: a value from after the loops, or the mean of the folds."""
    found.plan["reads_after_steps"] = True
    end = max(each.end for loop in variable.loops for each in (*loop.around.loops, loop))
    later = [use for use in variable.uses if use.index >= end]
    if later and isinstance(node := later[-1].node, ast.expr):
        found.plan["reads_at_end"] = metric_variable.is_finished_later(later, trace)
        fate = "is a finished trial's score" if found.plan["reads_at_end"] else "is not used"
        found.explanation += f" Its value from {trace.code.place_of(node)} {fate}."
    if found.plan["reads_at_end"]:
        return
    explained = len(found.explanation)
    if (window := means.episode_window(variable, trace)) is not None:
        _average(found, variable.loops[0], "passes", trace)
        found.plan["window"] = window or None
        which = f"the last {window}" if window else "all"
        found.explanation += f" A finished trial's score is its mean over {which} steps, as the code takes it."
    elif folds := means.fold_loop(variable, trace):
        _average(found, folds, "passes", trace)
        found.explanation += f" A finished trial's score is its mean over the passes of {_line(folds.node, trace)}."
    elif means.repeats_for_a_mean(variable, trace):
        _average(found, variable.loops[0], "runs", trace)
        found.explanation += " A finished trial's score is its mean over the runs of that loop."
    loops, metric = variable.loops, metric_variable.own_name(variable.uses[0].node)
    records = early_stopping.keeps_best(loops, metric, trace)
    if saves := early_stopping.saves(loops, metric, trace) or (records if found.has_folds else []):
        found.plan["saves"] = _places(saves, trace)
        found.plan["keeps_start"] = not found.has_folds and early_stopping.keeps_start(saves, loops[0], trace)
        kept = f" A finished trial's score is that of the step whose weights are kept on {_line(saves[0].node, trace)}."
        if rank is None:
            found.explanation = found.explanation[:explained] + kept + found.explanation[explained:]
    elif not any(each["averaged"] for each in found.plan["loops"]):
        _note_best(found, loops, metric, trace)


def _note_best(found: StepLoops, loops: list[LoopUse], metric: str, trace: Trace) -> None:
    """Where trials follow the loop, the steps at which the code keeps a model are marked. Otherwise the best counts."""
    records = early_stopping.keeps_best(loops, metric, trace)
    if where := records[0].node if records else early_stopping.picks_best(loops[-1], trace):
        found.keeps_best = _line(where, trace)
    elif where := early_stopping.replaces_model(loops[-1], trace):
        found.explanation += (
            f" The last step gives the score, but {_line(where, trace)} may replace its model. If that goes back to "
            "the best step, add --rank best."
        )
    if records and set(loops) <= set(found.steps):
        found.plan["records"] = _places(records, trace)


def note_best_kept(found: StepLoops, reports: list[NodeUse], objective: str | None, trace: Trace) -> None:
    """For code that reports the objective itself, and only in the loops of one training."""
    nests = [*dict.fromkeys(use.around.loops for use in reports if use.index < trace.called_until)]
    if nests and all(nest and not any(map(kinds.counts_folds, nest[:-1])) for nest in nests):
        _note_best(found, [nest[-1] for nest in nests], objective or "", trace)


def _average(found: StepLoops, over: LoopUse, what: Averaged, trace: Trace) -> None:
    for loop in found.plan["loops"]:
        if loop["place"] == place_of(trace.code.file_of(over.node).name, over.node):
            loop["averaged"] = what


def add_assignments(found: StepLoops, variable: Assignments, trace: Trace) -> None:
    plan, uses = found.plan, variable.uses
    in_steps = replace(variable, loops=metric_variable.without_outer(found.steps) if found.can_prune else [])
    if appends := means.averaged_appends(in_steps, trace):
        plan["averages_list"], uses = True, appends
        plan["reads_at_end"] = not in_steps.loops
        found.explanation += f" It is the mean of the values collected on {_line(uses[0].node, trace)}."
    elif mean := means.running_mean(in_steps, trace):
        loop, statement, term = mean
        file = trace.code.file_of(statement).name
        plan["running_mean"] = RunningMean(
            loop=place_of(file, loop.node),
            statement=place_of(file, statement),
            value=ast.unparse(uses[-1].node),
            term=term,
        )
        found.explanation += f" It is the mean of the values added up on {_line(statement, trace)}."
    elif resets := metric_variable.resets(in_steps, trace):
        plan["resets"], uses = _places(resets, trace), [use for use in uses if use not in resets]
        found.explanation += f" It is the sum before its last reset, on {_line(resets[0].node, trace)}."
    elif inner := metric_variable.overwriting_loop(in_steps, trace):
        found.explanation += (
            f" The loop on {_line(inner.node, trace)} sets it anew in each pass, so only the last counts."
        )
    plan["averages_items"] = means.is_averaged_itself(variable, trace)
    plan["assignments"] = _places(uses, trace)
    plan["reads_entry"] = isinstance(getattr(uses[0].node, "ctx", None), ast.Load)


def about(variable: Assignments, when: str, trace: Trace) -> str:
    owner = trace.code.scope_of(variable.uses[0].node)
    function, _, name = variable.name.rpartition(".")
    is_local = function and isinstance(owner, Function) and variable.name.startswith(f"{trace.code.name_of(owner)}.")
    return f"The score is {f'{name} in {function}()' if is_local else variable.name}, read {when}."


def _line(node: ast.AST, trace: Trace) -> str:
    assert isinstance(node, ast.expr | ast.stmt)
    return trace.code.place_of(node)


def _places(uses: Iterable[NodeUse], trace: Trace) -> list[SourcePlace]:
    nodes = dict.fromkeys(use.node for use in uses if isinstance(use.node, ast.expr | ast.stmt))
    return [place_of(trace.code.file_of(node).name, node) for node in nodes]
