"""From a `%%tune` cell to a declaration."""

import ast
import warnings
from functools import partial
from typing import Any

import tune_magic
from tune_magic.client import api
from tune_magic.client.capture.trial_code import Cell, Code
from tune_magic.client.declaration.declare import Declaration
from tune_magic.client.declaration.loops.planning import plan_cell
from tune_magic.client.declaration.trainable_checks import SUGGEST
from tune_magic.client.experiment import Experiment
from tune_magic.integrations.ray_tune import spellings
from tune_magic.model.errors import DeclarationError, did_you_mean
from tune_magic.model.settings.options import check_name, objectives_in
from tune_magic.model.spec import Spec
from tune_magic.notebook import loop_reads
from tune_magic.notebook.body import Body
from tune_magic.notebook.branches import close_branches
from tune_magic.notebook.hyperparameters import Hyperparameters, find_hyperparameters
from tune_magic.notebook.line import look_up_variable
from tune_magic.notebook.name_flow import NameFlow
from tune_magic.notebook.vary.implied import with_scheduler
from tune_magic.notebook.vary.varying import vary
from tune_magic.program import tracebacks
from tune_magic.program.cell import CellSource, rewritten, substitute
from tune_magic.program.local_modules.modules import remember_source
from tune_magic.program.sources import digest_tree
from tune_magic.program.syntax_trees import bindings, parameter_names
from tune_magic.store.database import NoSuchExperiment
from tune_magic.store.layout import Folder, store_path
from tune_magic.store.reader import view_run


def declare_cell(name: str, cell: str, options: dict[str, Any], namespace: dict[str, Any]) -> Declaration:
    # The cell is compiled many times over, so Python's warnings are left for each trial to log, once.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        return _declare(name, Body(name, cell, namespace), options)


def _declare(name: str, body: Body, options: dict[str, Any]) -> Declaration:
    namespace = body.namespace
    for function, call in body.our_calls():
        if call in body.ray_calls:
            if function in spellings.DRIVERS:
                raise body.refusal(
                    call,
                    f"Ray Tune's {function} would start an experiment of its own. Remove it, and give its settings "
                    "on the first line: %%tune NAME --run TRAINABLE --space SPACE --max METRIC",
                )
        elif function not in tune_magic.__all__ and not hasattr(body.tune, function):
            raise body.refusal(call, f"There is no tune.{function}.{did_you_mean(function, tune_magic.__all__)}")
    if "run" in options:
        return _declare_trainable(name, body, options)
    if "space" in options:
        raise DeclarationError(
            "--space goes with --run. In a plain cell, write each distribution where its value goes."
        )
    if not body.tree.body:
        raise DeclarationError("The cell has no code. Write the training under the %%tune line, or give --run.")
    _refuse_optuna_objective(body)
    objective = options.get("metric")
    found = find_hyperparameters(body, objective, partial(_is_stored, name, options))
    found = _as_stored(name, body, found, options)
    varied = vary(body, found, options)
    loops = plan_cell(body.code, objectives_in(options).metrics, loop_reads.holders(body, found), options.get("rank"))
    options, scheduler_remarks = with_scheduler(options, loops)
    source: CellSource = {
        "filename": body.filename,
        "source": body.source,
        **found.draws,
        "typed": body.typed,
        "varied": varied.places,
        "in_other_cells": {file.name: draws for file, draws in found.in_other_cells.items()},
        "unordered": found.unordered,
        "our_names": body.our_names,
    }
    tree = rewritten(source)
    code = compile(tree, body.filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    close_branches(tree, found.space)
    flow = NameFlow(tree.body)
    # `%%tune model` binds `model` to the experiment, which must not look like a new input the next time.
    is_own = name in flow.sets and isinstance(namespace.get(name), Experiment)
    reads = [read for read in flow.reads if not (is_own and read.name == name)]
    live = loop_reads.read_by_loops(body, found, loops.steps, objective) if "scheduler" in options else None
    edited = {file.name: substitute(ast.parse(file.text), draws) for file, draws in found.in_other_cells.items()}
    digest, edited = varied.digest_with(_digest(rewritten(source))), varied.edited_cells(edited)
    described = Cell(source, code, digest, reads, flow.sets, live, edited)
    trial_code = Code([namespace], cell=described, loops=loops)
    remarks = [*filter(None, [loops.explanation]), *found.remarks, *varied.notes, *scheduler_remarks]
    return Declaration(name, trial_code, found.space, options, found.conditional, remarks)


def _refuse_optuna_objective(body: Body) -> None:
    """Refuse a `trial.suggest_float(…)` that was pasted from an Optuna objective function."""
    set_here = {name for name, _ in bindings(body.tree.body)}.union(parameter_names(body.tree))
    for node in ast.walk(body.tree):
        match node:
            case ast.Attribute(value=ast.Name(id=owner), attr=method) if method in SUGGEST:
                if owner not in set_here and owner not in body.namespace:
                    raise body.refusal(node, tracebacks.OPTUNA_OBJECTIVE)


def _stored_spec(name: str, options: dict[str, Any]) -> Spec | None:
    """That of the experiment's newest run, unless the cell asks for a new one."""
    if options.get("new"):
        return None
    try:
        with view_run(Folder(store_path(options.get("store")) / check_name(name))) as view:
            return view.record.spec
    except NoSuchExperiment:
        return None


def _is_stored(name: str, options: dict[str, Any], hyperparameter: str) -> bool:
    stored = _stored_spec(name, options)
    return stored is not None and any(each.name == hyperparameter for each in stored.space.parameters)


def _as_stored(name: str, body: Body, found: Hyperparameters, options: dict[str, Any]) -> Hyperparameters:
    """Name nested keys by their last parts if the stored run does, so that its cell still attaches to it."""
    short = found.by_last_parts()
    if not found.last_parts or len(short.space) < len(found.space) or not (stored := _stored_spec(name, options)):
        return found
    if options.get("update"):
        names = {parameter.name for parameter in stored.space.parameters}
        return short if names.issuperset(found.last_parts.values()) and names.isdisjoint(found.last_parts) else found
    as_short = substitute(ast.parse(body.source), short.draws)
    return short if _digest(as_short) == stored.program.fingerprints["code"].get("the cell") else found


class _DropBareStrings(ast.NodeTransformer):
    """Removes each string that stands alone, which is a docstring or code that is commented out."""

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str) else node


def _digest(tree: ast.Module) -> str:
    return digest_tree(_DropBareStrings().visit(tree))


def _declare_trainable(name: str, body: Body, options: dict[str, Any]) -> Declaration:
    """Declare a `--run` cell. Its body only defines things, so it runs in the kernel, in a copy of the namespace."""
    scope = {**body.namespace, "tune": body.tune}
    remember_source(body.filename, body.source)
    try:
        body.execute(scope)
    except Exception as error:
        _, text = tracebacks.describe(error, {body.filename: "the cell"}, None)
        raise DeclarationError(text.partition("\n\n")[0]) from None
    trainable = options["run"] not in scope and api.registered(options["run"])
    trainable = trainable or look_up_variable(options["run"], "--run", scope)
    space = look_up_variable(options["space"], "--space", scope) if "space" in options else {}
    return Declaration(name, Code([scope, body.namespace], trainable=trainable), space, options)
