"""Finding the distributions in a cell, naming them, and evaluating their arguments in the kernel."""

import ast
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from tune_magic.client.declaration.user_code import SourceFile
from tune_magic.integrations.ray_tune import spellings
from tune_magic.model.errors import DeclarationError
from tune_magic.model.spaces.distributions import Distribution
from tune_magic.model.spaces.families import Repeated
from tune_magic.notebook.body import Body
from tune_magic.notebook.draw_sites import DrawSite, DrawSites, iterated_span
from tune_magic.notebook.naming import names_for, with_definitions
from tune_magic.notebook.repetition import Loop
from tune_magic.program.cell import Draws, span
from tune_magic.program.syntax_trees import Function, Parents, bindings, name_nodes, parameter_names
from tune_magic.serialization import bytecode

_LITERAL = (ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.UnaryOp, ast.BinOp, ast.Name)
_CALL = "__tune_call__"
_MAKE = "__tune_make__"
"""The name called in place of a Ray Tune distribution, so that reading a cell does not import Ray."""
_NOT_REPEATED = {
    "grid_search": "A grid's size must be known before any trial runs, so it cannot have a value for each iteration. "
    "Use tune.choice, or give it a constant name= for one value.",
    "sample_from": "sample_from is computed once, before the trial's code runs. Give it a constant name= for one "
    "value, or have it return a list with an item for each iteration.",
}


@dataclass
class Hyperparameters:
    """A cell's hyperparameters by name: their distributions, where they are drawn, and those in branches."""

    space: dict[str, Distribution] = field(default_factory=dict)
    draws: Draws = field(default_factory=lambda: Draws(sites={}))
    """Those in the cell itself."""
    in_other_cells: dict[SourceFile, Draws] = field(default_factory=dict)
    """Those in the notebook's functions, by their cell."""
    in_variables: dict[str, str] = field(default_factory=dict)
    """Those that `--vary` puts in the notebook's variables, by variable."""
    conditional: set[str] = field(default_factory=set)
    last_parts: dict[str, str] = field(default_factory=dict)
    """The innermost key of each hyperparameter that is named by a path: `lr` for `opt/lr`."""
    unordered: list[str] = field(default_factory=list)
    """Those whose options are given as a set."""
    remarks: list[str] = field(default_factory=list)
    """A line for each thing that was inferred."""

    @property
    def sites(self) -> dict[str, list[int]]:
        return self.draws["sites"]

    def by_last_parts(self) -> "Hyperparameters":
        names = {name: self.last_parts.get(name, name) for name in self.space}
        return replace(
            self,
            space={names[name]: replace(distribution, name=names[name]) for name, distribution in self.space.items()},
            draws={**self.draws, "sites": {names[name]: site for name, site in self.sites.items()}},
            conditional={names[name] for name in self.conditional},
            last_parts={},
        )

    def draws_in(self, file: SourceFile) -> Draws:
        return self.draws if file.kind == "cell" else self.in_other_cells.setdefault(file, {"sites": {}})


def find_hyperparameters(
    body: Body, objective: str | None = None, is_stored: Callable[[str], bool] = lambda name: False
) -> Hyperparameters:
    """`is_stored` tells whether the experiment's run has a single hyperparameter of a name."""
    finder, code = DrawSites(body, objective, is_stored), body.code
    sites = [finder.examine(call) for call in finder.calls]
    evaluator = _Evaluator(body, finder)
    distributions = {site.call: evaluator.evaluate(site.call, with_name=not site.pattern) for site in sites}
    names = _names(body, sites, {call: each.name for call, each in distributions.items() if each.name})
    found, first_calls, counted = Hyperparameters(), dict[str, ast.Call](), list[Loop]()
    for site in sites:
        call, distribution, own = site.call, distributions[site.call], names.get(site.call)
        if own is None:
            raise finder.refusal(call, _needs_name(finder, site, distribution.kind))
        name = f"{own}_*" if site.numbered_by else own
        if (first := first_calls.setdefault(name, call)) is not call:
            raise finder.refusal(
                call,
                f"Two hyperparameters are named {name}: this one, and one on "
                f"{code.place_of(first).removesuffix(' of the cell')}. "
                "Tell them apart with name='…', or assign one to a variable and use it twice.",
            )
        found.remarks += filter(None, [finder.remark(site, own)])
        found.unordered += [name] * (call in evaluator.with_sets)
        draws = found.draws_in(code.file_of(call))
        if site.is_family:
            if distribution.kind in _NOT_REPEATED:
                raise finder.refusal(call, _NOT_REPEATED[distribution.kind])
            counted += [loop for loop in site.numbered_by if loop not in counted]
            found.space[name] = Repeated(**vars(replace(distribution, name=name)))
            loops = None if site.pattern else [*map(counted.index, site.numbered_by)]
            draws.setdefault("families", {})[name] = {"span": span(call), "loops": loops}
            continue
        found.space[name], draws["sites"][name] = replace(distribution, name=name), span(call)
        if site.place and site.place.name(1) != name and draws is found.draws:
            found.last_parts[name] = site.place.name(1)
        if _is_conditional(code.parents, call) or finder.repetition.loops_around(call):
            found.conditional.add(name)
    for number, loop in enumerate(counted):
        found.draws_in(code.file_of(loop)).setdefault("counted", []).append((number, iterated_span(loop)))
    return found


def _names(body: Body, sites: list[DrawSite], given: dict[ast.Call, str]) -> dict[ast.Call, str]:
    """The name of each call that has one. Those that their places do not tell apart take their functions' too."""
    given = given | {site.call: site.pattern for site in sites if site.pattern}
    places = {site.call: site.place for site in sites if site.place and site.call not in given}
    names = names_for(places, [*given.values()])
    counts = Counter([*names.values(), *given.values()])
    clashing = {c: with_definitions(places[c], body.code.parents, c) for c in places if counts[names[c]] > 1}
    return given | names | names_for(clashing, [*given.values(), *(names[c] for c in names if c not in clashing)])


def _needs_name(finder: DrawSites, site: DrawSite, kind: str) -> str:
    if not site.numbered_by:
        return f"This {kind} needs a name. Assign it straight to a variable, or add name='…'."
    for_each = finder.name_for_each("size", site.numbered_by[-1])
    return f"This {kind} needs a name. For a value in each iteration, add {for_each}. For one value, add name='size'."


def _is_conditional(parents: Parents, call: ast.Call) -> bool:
    for child, parent in parents.upwards(call):
        if isinstance(parent, ast.If | ast.IfExp) and child is not parent.test:
            return True
        if isinstance(parent, ast.BoolOp) and child is not parent.values[0]:
            return True
        if isinstance(parent, (ast.match_case, ast.ExceptHandler)):
            return True
        if isinstance(parent, Function) and child is not parent.args:
            return True
    return False


class _Evaluator:
    """Evaluates a distribution's call, running only the cell's imports and literal assignments that it needs."""

    def __init__(self, body: Body, finder: DrawSites) -> None:
        self._body, self._finder, self._calls = body, finder, finder.calls
        self.with_sets: set[ast.Call] = set()
        """The calls that were given a set."""
        self._bindings: dict[str, list[Any]] = {}
        for name, statement in bindings(body.tree.body):
            self._bindings.setdefault(name, []).append(statement)

    def evaluate(self, call: ast.Call, with_name: bool) -> Distribution:
        scope = {**self._body.namespace, "tune": self._body.tune}
        if any(isinstance(node, ast.Await) or getattr(node, "is_async", False) for node in ast.walk(call)):
            why = "The arguments of a distribution are evaluated before any trial runs. Await them in an earlier cell."
            raise self._finder.refusal(call, why)
        keywords = [keyword for keyword in call.keywords if with_name or keyword.arg != "name"]
        function = call.func
        if kind := self._body.ray_calls.get(call):
            scope[_MAKE], function = partial(spellings.distribution, kind), ast.Name(_MAKE, ast.Load())
        scope[_CALL] = partial(self._call, call)
        ours = ast.copy_location(ast.Call(ast.Name(_CALL, ast.Load()), [function, *call.args], keywords), call)
        code = compile(ast.fix_missing_locations(ast.Expression(ours)), self._body.filename, "eval", dont_inherit=True)
        local = self._local_names(call)
        try:
            for statement in self._bindings.get("*", ()):
                self._execute(statement, scope)
            for name in bytecode.global_reads(code):
                if name in local:
                    raise self._unknown(call, name, f"{name} belongs to the function around it")
                if self._finder.is_variable(name, call):
                    raise self._unknown(call, name, f"{name} is set by the loop around it")
                self._provide(name, call, call, scope)
            try:
                return cast(Distribution, eval(code, scope))
            except DeclarationError as error:
                raise self._finder.refusal(call, str(error)) from None
        except DeclarationError:
            raise
        except Exception as error:
            is_unlisted = isinstance(error, TypeError) and re.match(r"(choice|grid_search)\(\) takes", str(error))
            hint = ". Put the options in one list, in square brackets." if is_unlisted else ""
            raise self._finder.refusal(call, f"{type(error).__name__}: {error}{hint}") from None

    def _call(self, call: ast.Call, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if any(isinstance(each, set | frozenset) for each in (*arguments, *keywords.values())):
            self.with_sets.add(call)
        return function(*arguments, **keywords)

    def _local_names(self, call: ast.Call) -> set[str]:
        names: set[str] = set()
        for child, parent in self._body.code.parents.upwards(call):
            if isinstance(parent, Function) and child is not parent.args:
                names.update(parameter_names(parent.args))
            if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and child in parent.body:
                # `import tune_magic as tune` means the same inside a function as outside.
                names.update(n for n, node in bindings(parent.body) if n != "tune" or not isinstance(node, ast.Import))
        return names

    def _provide(self, name: str, user: ast.expr | ast.stmt, call: ast.Call, scope: dict[str, Any]) -> None:
        """If the cell sets `name`, put in `scope` the value that it has at the node `user`."""
        around, setters = list(self._body.code.parents.ancestors(user)), self._bindings.get(name, [])
        in_function = any(isinstance(parent, Function) for parent in around)
        place = (user.lineno, user.col_offset) if user in self._body.parents else (sys.maxsize, 0)
        earlier = [s for s in setters if in_function or (s.end_lineno, s.end_col_offset) <= place]
        if any(isinstance(statement, ast.With) and statement in around for statement in setters):
            raise self._unknown(call, name, f"{name} is set while the trial runs")
        if any(self._depends_on_params(statement, set()) for statement in earlier):
            raise self._finder.refusal(
                call,
                f"The arguments of a distribution cannot depend on another hyperparameter, as they do through {name}. "
                "Use tune.sample_from(lambda config: …) and read it from config, or draw a fraction and scale it.",
            )
        if not earlier:
            is_container = isinstance(scope.get(name), list | dict | set)
            if is_container and (line := self._changed_in_place(name, (0, 0), place)):
                raise self._unknown(call, name, f"{name} may be changed on line {line}")
            return
        statement = earlier[-1]
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if not is_import and not (len(earlier) == 1 and statement in self._body.tree.body and _is_literal(statement)):
            raise self._unknown(call, name, f"{name} is set on line {statement.lineno}")
        if not is_import and (line := self._changed_in_place(name, (statement.lineno, statement.col_offset), place)):
            raise self._unknown(call, name, f"{name} may be changed on line {line}")
        for read in name_nodes(statement, ast.Load):
            self._provide(read.id, statement, call, scope)
        # `import scipy.stats` and `import scipy.special` both bind `scipy`, and each adds to it.
        for each in [s for s in earlier[:-1] if isinstance(s, ast.Import) and s in self._body.tree.body] + [statement]:
            self._execute(each, scope)

    def _execute(self, statement: ast.stmt, scope: dict[str, Any]) -> None:
        exec(compile(ast.Module([statement], []), self._body.filename, "exec", dont_inherit=True), scope)

    def _changed_in_place(self, name: str, after: tuple[int, int], before: tuple[int, int]) -> int | None:
        """The line, if any, that changes the variable between two positions, as `sizes.append(64)` does."""
        parents = self._body.parents
        for node in name_nodes(self._body.tree):
            if node.id == name and after < (node.lineno, node.col_offset) < before:
                use = parents[node]
                is_method = isinstance(use, ast.Attribute) and isinstance(parents[parents[use]], ast.Expr)
                is_target = isinstance(getattr(use, "ctx", None), ast.Store | ast.Del)
                if is_method or (is_target and getattr(use, "value", None) is node):
                    return node.lineno
        return None

    def _depends_on_params(self, statement: ast.AST, seen: set[ast.AST]) -> bool:
        if statement in seen or not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            return False
        seen.add(statement)
        if any(node in self._calls for node in ast.walk(statement)):
            return True
        read = {node.id for node in name_nodes(statement, ast.Load)}
        sources = [other for name in read for other in self._bindings.get(name, ()) if span(other) < span(statement)]
        return any(self._depends_on_params(other, seen) for other in sources)

    def _unknown(self, call: ast.Call, name: str, why: str) -> DeclarationError:
        return self._finder.refusal(
            call,
            "The arguments of a distribution are evaluated before any trial runs, from notebook variables and this "
            f"cell's imports and literal constants, but {why}. Define {name} in an earlier cell.",
        )


def _is_literal(statement: ast.AST) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return False
    return all(isinstance(node, _LITERAL) for node in ast.walk(statement.value) if isinstance(node, ast.expr))
