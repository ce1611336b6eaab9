"""Which of the user's loops a trial follows, as it is decided when the cell is run and stored with its code."""

import ast
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from tune_magic.program.loops import liveness
from tune_magic.program.syntax_trees import Parents, name_nodes, statements_before

Role = Literal["explicit", "plain", "reporting", "outer", "fit"]
"""What makes a step. Each pass of a `tune.steps()` loop (explicit) or of a plain loop is one. So is each pass of a
reporting loop that has reported. An outer loop only has steps inside it. A fit is a library's loop."""
Averaged = Literal["passes", "runs"]


class SourcePlace(TypedDict):
    file: str
    """A module's name, or else the file name in the code."""
    line: int
    column: int


class LoopFacts(TypedDict):
    """What a loop's source says about its variables."""

    targets: list[str]
    live_names: list[str]
    """The variables whose values at the end of a pass may be read later."""
    assigned_names: list[str]
    machine_names: list[str]
    """The variables that the set-up computes from facts about its attempt or its machine."""
    assigned_attributes: list[str]
    holders: list[str]
    """The variables that are assigned a hyperparameter directly."""


class PlannedLoop(TypedDict):
    place: SourcePlace
    role: Role
    has_inner: bool
    """Whether other planned loops may run inside it."""
    is_final: bool
    """Whether no step can follow its end."""
    ends_code: bool
    """Whether no code at all follows its end."""
    may_lengthen: bool
    """Whether `--steps` takes it past its own count."""
    is_guarded: bool
    """Whether an exception that leaves it may be caught."""
    averaged: Averaged | None
    """Its passes or its runs, if those are folds. The score is then the mean of what they leave in the variable."""
    facts: LoopFacts


class RunningMean(TypedDict):
    """A loop over batches that adds the variable to a total. The metric is then the mean of those terms."""

    loop: SourcePlace
    statement: SourcePlace
    value: str
    """Python's text, to be evaluated after the statement."""
    term: int
    """Which of the statement's `factors_of` is the variable. The others make up its weight."""


class FitPlan(TypedDict):
    """What becomes of the metrics of the libraries' own training calls."""

    makes_steps: bool
    """If not, a call's last metrics go into the row of the user's own step."""
    is_score_own: bool
    """Whether the code may compute the objective itself."""
    hides_objective: bool
    """Whether a library's metric of the objective's name may be another thing."""
    takes_best: bool
    """Whether the code keeps each fit's best value of the objective, and so means that and not the last."""


class LoopPlan(TypedDict):
    loops: list[PlannedLoop]
    fits: FitPlan | None
    may_have_no_steps: bool
    """Whether the code may end without entering any of them."""
    ignored: list[str]
    """What any `tune.steps(ignore=)` names, which holds for all of the loops."""
    metric: str | None
    """The objective, if it is read from a variable."""
    assignments: list[SourcePlace]
    """The targets that set that variable. For a list, the calls of `append`; in a dictionary display, the keys."""
    resets: list[SourcePlace]
    """The targets that set a sum back to 0. The value before that counts."""
    saves: list[SourcePlace]
    """The statements that keep a step's weights, which the code goes back to. That step's value is the score."""
    running_mean: RunningMean | None
    window: int | None
    """How many of an averaged loop's last passes count. None for all."""
    averages_items: bool
    """Whether the variable may hold several numbers, whose mean the code takes."""
    averages_list: bool
    """Whether the value is the mean of the list that `assignments` append to."""
    reads_entry: bool
    """Whether `assignments` are reads of a dictionary's entry, which no statement is seen to set."""
    reads_after_steps: bool
    reads_at_end: bool
    """Whether the variable is read when the code ends. That value then counts in the last row."""
    keeps_start: NotRequired[bool]
    """Whether the code goes back to the weights that it began with, if none of `saves` has run."""
    records: NotRequired[list[SourcePlace]]
    """The statements that keep the best model so far, which the code does not go back to."""
    others: NotRequired[list["LoopPlan"]]
    """For each further objective or requirement that is a variable, a plan with no loops."""


def plan_of(loops: Sequence[PlannedLoop] = ()) -> LoopPlan:
    return LoopPlan(
        loops=[*loops],
        fits=None,
        may_have_no_steps=not loops,
        ignored=[],
        metric=None,
        assignments=[],
        resets=[],
        saves=[],
        running_mean=None,
        window=None,
        averages_items=False,
        averages_list=False,
        reads_entry=False,
        reads_after_steps=False,
        reads_at_end=False,
    )


def scoring_of(plan: LoopPlan) -> list[object]:
    """What decides a trial's score, without the places, which a comment would move."""
    ways: list[object] = [
        plan["saves"],
        plan["resets"],
        plan["running_mean"],
        plan["averages_list"],
        plan["averages_items"],
    ]
    ways += [plan["reads_after_steps"], plan["reads_at_end"], *(loop["averaged"] for loop in plan["loops"])]
    return [plan["metric"], plan["window"], *map(bool, ways)]


def place_of(file: str, node: ast.stmt | ast.expr) -> SourcePlace:
    return SourcePlace(file=file, line=node.lineno, column=node.col_offset)


def factors_of(statement: ast.AST) -> list[tuple[ast.expr, int]]:
    """What `total += a * b / c` or `meter.update(a, b)` multiplies, each with its power: -1 for a divisor."""

    def split(node: ast.expr, power: int) -> list[tuple[ast.expr, int]]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            return [*split(node.left, power), *split(node.right, power if type(node.op) is ast.Mult else -power)]
        return [(node, power)]

    match statement:
        case ast.AugAssign(op=ast.Add(), value=value):
            return split(value, 1)
        case ast.Expr(ast.Call(ast.Attribute(attr="update"), given, words)) if len(given) + len(words) <= 2:
            return [(node, 1) for node in (*given, *(word.value for word in words))]
    return []


def facts_of(
    loop: ast.AST, calls: Sequence[ast.AST], parents: Parents, code: Sequence[ast.stmt], holders: list[str]
) -> LoopFacts:
    """`calls` lead to the loop's function, outermost first. `code` is all that the trial may run."""
    set_up = [statement for node in (*calls, loop) for statement in statements_before(node, parents)]
    live = liveness.read_by_next_pass(loop) if isinstance(loop, ast.For | ast.While) else set()
    live = live.union(*(liveness.read_after(node, parents) for node in (*calls, loop)))
    return LoopFacts(
        targets=[name.id for name in name_nodes(loop.target)] if isinstance(loop, ast.For) else [],
        live_names=sorted(live),
        assigned_names=sorted({name.id for statement in code for name in name_nodes(statement, ast.Store)}),
        machine_names=sorted(liveness.asked_of_machine(set_up)),
        assigned_attributes=liveness.assigned_attributes(code),
        holders=holders,
    )


def top_level_plan(file: str, tree: ast.Module, index: int, holders: list[str]) -> LoopPlan:
    """The plan for a cell whose statement number `index` is its one `tune.steps()` loop, which format 1 stores."""
    loop, parents = tree.body[index], Parents()
    assert isinstance(loop, ast.For)
    parents.add(tree)
    planned = PlannedLoop(
        place=place_of(file, loop),
        role="explicit",
        has_inner=False,
        is_final=True,
        ends_code=loop is tree.body[-1] and not loop.orelse,
        may_lengthen=False,
        is_guarded=False,
        averaged=None,
        facts=facts_of(loop, (), parents, tree.body, holders),
    )
    return plan_of([planned])
