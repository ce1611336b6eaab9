"""Finding the calls of distributions that a cell leads to, and deciding how many values each one stands for."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import tune_magic
from tune_magic.client.declaration.user_code import LibraryName
from tune_magic.model.errors import DeclarationError
from tune_magic.model.spaces.distributions import CONSTRUCTORS
from tune_magic.notebook.body import Body
from tune_magic.notebook.naming import Place, place_by_use, place_of
from tune_magic.notebook.repetition import Loop, Purpose, Repetition
from tune_magic.program.cell import name_argument, span
from tune_magic.program.syntax_trees import Function, bindings, name_nodes, walk_scope

_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[-+ 0-9.]*[dsirfg]")


@dataclass
class DrawSite:
    call: ast.Call
    place: Place | None = None
    """What it is named after, if it has no `name=`."""
    pattern: str | None = None
    """The pattern of a `name=` that changes as the trial runs, such as `width_*`."""
    numbered_by: list[Loop] = field(default_factory=list)
    """The loops for each of whose iterations it has a value of its own."""
    shared_by: Loop | None = None
    """A loop throughout which it has one value, though no `name=` says so."""
    is_as_stored: bool = False
    """Whether it has one value only because the experiment's run has."""

    @property
    def is_family(self) -> bool:
        return bool(self.pattern or self.numbered_by)


class DrawSites:
    """`is_stored` tells whether the experiment's run has a single hyperparameter of a name."""

    def __init__(self, body: Body, objective: str | None, is_stored: Callable[[str], bool]) -> None:
        self._body, self._is_stored = body, is_stored
        self.repetition = Repetition(body.code, objective)
        self.calls = [call for name, call in body.our_calls() if name in CONSTRUCTORS or call in body.ray_calls]
        self.calls += self._in_other_cells()

    def _in_other_cells(self) -> list[ast.Call]:
        """The calls in the notebook's functions. If its `tune` is Ray's, they make objects that the code may sample."""
        code, found = self._body.code, list[ast.Call]()
        for scope in code.scopes if self._body.tune is tune_magic else ():
            is_recompiled = any(isinstance(node, ast.FunctionDef) for node in (scope, *code.parents.ancestors(scope)))
            if code.file_of(scope).kind == "notebook" and is_recompiled:
                calls = (node for node in walk_scope(scope) if isinstance(node, ast.Call))
                found += [call for call in calls if any(map(_is_constructor, code.meanings(call.func)))]
        return found

    def refusal(self, node: ast.expr | ast.stmt, why: str) -> DeclarationError:
        """An error that quotes the node's line, in whichever cell it is."""
        code = self._body.code
        if (file := code.file_of(node)).kind == "cell":
            return self._body.refusal(node, why)
        return DeclarationError(f"L{code.place_of(node)[1:]}: {file.line(node.lineno)}\n{why}")

    def is_variable(self, name: str, call: ast.Call) -> bool:
        """Whether the name may hold another value each time that the call is reached."""
        if isinstance(self._body.code.owner_of(name, call), Function):
            return name != "tune"
        for loop in self.repetition.loops_around(call):
            if name in dict(bindings([loop.target if isinstance(loop, ast.comprehension) else loop])):
                return True
        is_global = self._body.code.owner_of(name, call) is not None
        loops = (loop for loop, _ in self.repetition.calling_loops(call) if isinstance(loop, ast.stmt))
        return is_global and any(name in dict(bindings([loop])) for loop in loops if loop in self._body.parents)

    def examine(self, call: ast.Call) -> DrawSite:
        if any(parent in self.calls for parent in self._body.code.parents.ancestors(call)):
            raise self.refusal(
                call,
                "The arguments of a distribution cannot depend on another hyperparameter. "
                "Use an if, or tune.sample_from(lambda config: …).",
            )
        given = name_argument(call)
        if given and not (isinstance(given, ast.Constant) and given.value is None):
            is_variable = any(self.is_variable(name.id, call) for name in name_nodes(given))
            return DrawSite(call, pattern=re.sub(r"\*+", "*", _pattern(given)) if is_variable else None)
        parents = self._body.code.parents
        site = DrawSite(call, place_of(parents, call))
        self._follow_callers(site)
        self._follow_loops(site)
        site.place = site.place or place_by_use(parents, self.repetition, call, site.is_family)
        return site

    def _follow_callers(self, site: DrawSite) -> None:
        """A function's draw has one value, unless a loop calls the function for each layer."""
        for loop, caller in self.repetition.calling_loops(site.call):
            is_ours = self._body.code.file_of(loop).kind != "module"
            purpose = self.repetition.purpose(loop, caller)
            is_returned = isinstance(self._body.code.parents[site.call], ast.Return)
            if is_ours and (purpose is Purpose.BUILDS_LAYERS or (purpose is Purpose.COLLECTS and is_returned)):
                site.numbered_by.append(loop)
            else:
                site.shared_by = loop
        if site.numbered_by and site.place and self._is_stored(site.place.name(site.place.usual_depth)):
            site.shared_by, site.numbered_by, site.is_as_stored = site.numbered_by[-1], [], True

    def _follow_loops(self, site: DrawSite) -> None:
        for loop in self.repetition.loops_around(site.call):
            purpose = self.repetition.purpose(loop, site.call)
            if purpose is Purpose.UNKNOWN or (getattr(loop, "is_async", False) and purpose is not Purpose.TRAINS):
                name = site.place.name(1) if site.place else "size"
                raise self.refusal(
                    site.call,
                    f"A distribution in this loop could mean one value or many. For one, add name={name!r}. "
                    f"For one in each iteration, add {self.name_for_each(name, loop)}.",
                )
            if purpose is Purpose.TRAINS:
                site.shared_by = loop
            elif loop not in site.numbered_by:
                site.numbered_by.append(loop)

    def name_for_each(self, name: str, loop: Loop) -> str:
        """The `name=` that would give a value for each of the loop's iterations."""
        variables = [] if isinstance(loop, ast.While) else [node.id for node in name_nodes(loop.target)]
        return f'name=f"{name}_{{{next((each for each in variables if each != "_"), "i")}}}"'

    def remark(self, site: DrawSite, name: str) -> str | None:
        """The line that says how many values a draw was taken to mean, unless its `name=` says so."""
        loop = site.numbered_by[-1] if site.numbered_by else site.shared_by
        if loop is None:
            return None
        where = f"the loop on {self._body.code.place_of(self.repetition.whole(loop))}"
        if site.numbered_by:
            first = name + "_0" * (len(site.numbered_by) - 1)
            return (
                f"{name} is drawn for each iteration of {where}, as {first}_0, {first}_1 and so on. "
                f"For one value, add name={name!r}."
            )
        if site.is_as_stored:
            return (
                f"{name} has one value throughout {where}, as in the stored run. For one in each iteration, add --new."
            )
        return (
            f"{name} has one value throughout {where}. For one in each iteration, add {self.name_for_each(name, loop)}."
        )


def iterated_span(loop: Loop) -> list[int]:
    assert not isinstance(loop, ast.While)
    return span(loop.iter)


def _is_constructor(meaning: object) -> bool:
    package, *_, name = (meaning.dotted if isinstance(meaning, LibraryName) else "").split(".") * 2
    return package == tune_magic.__name__ and name in CONSTRUCTORS


def _pattern(name: ast.expr) -> str:
    """The text that an expression gives, with `*` for what is known only when it runs."""
    match name:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_pattern, parts))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _pattern(left) + _pattern(right)
        case (
            ast.BinOp(left=ast.Constant(str(text)), op=ast.Mod())
            | ast.Call(func=ast.Attribute(ast.Constant(str(text)), "format"))
        ):
            return _PLACEHOLDER.sub("*", text)
    return "*"
