"""From a `%%tune` cell to a declaration."""

import ast
from typing import Any

import tune_magic
from tune_magic.client import api
from tune_magic.client.capture import Cell, Code
from tune_magic.client.declaration import Declaration
from tune_magic.core.digests import digest_text
from tune_magic.core.errors import DeclarationError, did_you_mean
from tune_magic.notebook.hyperparameters import find_hyperparameters
from tune_magic.notebook.line import look_up_variable
from tune_magic.notebook.names import Flow
from tune_magic.notebook.syntax import Body
from tune_magic.worker import tracebacks
from tune_magic.worker.cell import CellSource, rewritten
from tune_magic.worker.modules import remember_source


def declare_cell(name: str, cell: str, options: dict[str, Any], namespace: dict[str, Any]) -> Declaration:
    body = Body(name, cell, namespace)
    for function, call in body.our_calls():
        if function not in tune_magic.__all__:
            raise body.refusal(call, f"There is no tune.{function}.{did_you_mean(function, tune_magic.__all__)}")
    if "run" in options:
        return _declare_trainable(name, body, options)
    if "space" in options:
        raise DeclarationError(
            "--space goes with --run. In a plain cell, write each distribution where its value goes."
        )
    if not body.tree.body:
        raise DeclarationError("The cell has no code. Write the training under the %%tune line, or give --run.")
    found = find_hyperparameters(body)
    loop, ends_by_itself = _find_loop(body)
    source: CellSource = {"filename": body.filename, "source": body.source, "sites": found.sites, "loop": loop}
    tree = rewritten(source)
    flow = Flow(tree.body)
    code = compile(tree, body.filename, "exec", dont_inherit=True)
    described = Cell(source, code, digest_text(ast.dump(tree)), flow.reads, flow.sets, ends_by_itself)
    return Declaration(name, Code([namespace], cell=described), found.space, options, found.conditional)


def _declare_trainable(name: str, body: Body, options: dict[str, Any]) -> Declaration:
    """The body only defines things, so it runs here, in a copy of the notebook's namespace."""
    scope = {**body.namespace, "tune": tune_magic}
    remember_source(body.filename, body.source)
    try:
        exec(compile(body.tree, body.filename, "exec", dont_inherit=True), scope)
    except Exception as error:
        _, text = tracebacks.describe(error, {body.filename: "the cell"}, None)
        raise DeclarationError(text.partition("\n\n")[0]) from None
    trainable = options["run"] not in scope and api.registered(options["run"])
    trainable = trainable or look_up_variable(options["run"], "--run", scope)
    space = look_up_variable(options["space"], "--space", scope) if "space" in options else {}
    return Declaration(name, Code([scope, body.namespace], trainable=trainable), space, options)


def _find_loop(body: Body) -> tuple[int | None, bool]:
    """The index of the `tune.steps()` loop, and whether the cell ends without a limit from outside."""
    calls = [call for function, call in body.our_calls() if function == "steps"]
    if not calls:
        return None, True
    if len(calls) > 1:
        raise body.refusal(calls[1], f"A cell has one tune.steps() loop, and there is one on line {calls[0].lineno}.")
    counter: ast.AST = calls[0]
    loop = body.parents[counter]
    if isinstance(loop, ast.Call) and ast.unparse(loop.func).endswith("tqdm") and loop.args[:1] == [counter]:
        counter, loop = loop, body.parents[loop]
    if not isinstance(loop, ast.For) or loop.iter is not counter or loop not in body.tree.body:
        raise body.refusal(
            calls[0],
            "Write `for i in tune.steps():` at the top level of the cell, outside any function, with, if or other "
            "loop, and with nothing around it but tqdm. A resumed trial has to enter the loop there.",
        )
    arguments = [*calls[0].args, *(keyword.value for keyword in calls[0].keywords if keyword.arg != "keep")]
    has_count = any(not (isinstance(node, ast.Constant) and node.value is None) for node in arguments)
    can_leave = any(isinstance(node, ast.Break | ast.Raise) for node in ast.walk(loop))
    return body.tree.body.index(loop), has_count or can_leave
