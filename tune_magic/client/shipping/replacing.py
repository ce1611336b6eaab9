"""Finding what each name that is given to a refit stands for. A value that would have no effect is refused."""

import ast
import functools
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tune_magic.client.shipping.spelling import HintSpelling
from tune_magic.model.errors import DeclarationError, did_you_mean
from tune_magic.model.spaces.plain import Slot
from tune_magic.model.spaces.space import Space
from tune_magic.program.stored_program import StoredProgram
from tune_magic.program.syntax_trees import bindings, name_nodes, parse_or_empty, walk_all
from tune_magic.program.varied import replaced
from tune_magic.program.varied.replaced import Kind

_MOST_SHOWN = 20


class ReplaceableNames:
    """The names whose values a trial's code takes from outside."""

    def __init__(
        self, experiment: str, program: StoredProgram, space: Space, inputs: Iterable[str], spelling: HintSpelling
    ) -> None:
        """`inputs` are the labels of what the code uses that is no code, for the hints."""
        self._experiment, self._program, self._inputs = experiment, program, set(inputs)
        cell, self._spelling = program.manifest["cell"], spelling
        self._cell = parse_or_empty(cell["source"]).body if cell else []
        constants = [] if cell else [key for key, item in space.template.items() if not isinstance(item, Slot)]
        self._constants = [key for key in constants if isinstance(key, str)]

    def kind_of(self, name: str) -> Kind:
        kinds = [kind for kind, names in self._names().items() if name in names]
        self._refuse_if_set(name, is_read=bool(kinds))
        if set(kinds) <= {"variable"}:
            self._refuse_if_default(name)
        if len(kinds) > 1 and kinds[0] != "variable":
            raise DeclarationError(f"{name} is both in the config and an argument of the trainable. Rename one.")
        if len(kinds) > 1:
            raise DeclarationError(f"{name} is a notebook variable, and the trainable also takes one of that name.")
        if kinds:
            return kinds[0]
        known = sorted({n for kind, names in self._names().items() for n in names if self._is_worth_a_hint(n, kind)})
        uses = f" It uses {', '.join(known[:_MOST_SHOWN])}." if known else ""
        if not self._cell:
            uses += (
                " To replace data that the trainable holds itself, bind it with functools.partial, and search again."
            )
        raise DeclarationError(
            f"The code of {self._experiment} does not use {name}, so a new value would change nothing."
            + (did_you_mean(name, known) or uses)
        )

    def _is_worth_a_hint(self, name: str, kind: Kind) -> bool:
        return kind != "variable" or name in self._inputs

    def _names(self) -> dict[Kind, Iterable[str]]:
        variables = self._program.variable_names
        return {"variable": variables, "config": self._constants, "argument": self._arguments, "global": self._globals}

    @functools.cached_property
    def _trainable(self) -> Any:
        with self._program.modules.as_fallback():
            return None if self._program.manifest["cell"] else self._program.entry_alone()["trainable"]

    @functools.cached_property
    def _arguments(self) -> list[str]:
        if (bound := replaced.bound_arguments(self._trainable)) is not None:
            return list(bound)
        if self._trainable is not None and not isinstance(self._trainable, type):
            with suppress(ValueError):  # A compiled function may have no signature.
                _, *others = inspect.signature(self._trainable).parameters.values()
                return [each.name for each in others if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        return []

    @functools.cached_property
    def module(self) -> str:
        """The local module that defines the trainable, or an empty string."""
        name = getattr(getattr(self._trainable, "func", self._trainable), "__module__", "")
        return name if name in self._program.manifest["modules"] else ""

    @functools.cached_property
    def _globals(self) -> set[str]:
        """The variables that the trainable's module sets, and its functions read."""
        body = (
            parse_or_empty(self._program.manifest["modules"][self.module]["source"] or "").body if self.module else []
        )
        functions = [node for node in walk_all(body) if isinstance(node, ast.FunctionDef)]
        assigned = {name for name, by in bindings(body) if isinstance(by, ast.Assign | ast.AnnAssign)}
        return assigned & {name for function in functions for name in _globals_read_by(function)}

    def _refuse_if_set(self, name: str, is_read: bool) -> None:
        """A statement such as `X = X / 255` is fine, as it starts from the given value."""
        for target, statement in self._assignments():
            if target == name and not (is_read and _builds_on(statement, name)):
                where = f"line {statement.lineno} of the cell" if statement in self._cell_nodes else "a function"
                reads = {node.id for node in name_nodes(statement, ast.Load)} - {name}
                sources = sorted(reads & self._inputs & set(self._program.variable_names))
                hint = f"Give {' and '.join(sources)} instead, or s" if sources else "S"
                raise DeclarationError(
                    f"{name} is set by {where}, which would overwrite the new value. {hint}et it in an earlier cell. "
                    f"To train for longer, give {self._spelling.name('steps')}."
                )

    def _refuse_if_default(self, name: str) -> None:
        """An earlier cell's function holds the value that its default had when it was defined."""
        called = {*self._program.variable_names, getattr(self._trainable, "__name__", "")}
        for tree in map(parse_or_empty, self._program.manifest["sources"].values()):
            for owner in (node for node in tree.body if getattr(node, "name", None) in called):
                if any(node.id == name for default in _defaults_in(owner) for node in name_nodes(default, ast.Load)):
                    raise DeclarationError(
                        f"{getattr(owner, 'name', '')} has the old {name} as the default of an argument, which a new "
                        f"value would not change. Pass {name} in the call, and run the search again."
                    )

    @functools.cached_property
    def _cell_nodes(self) -> set[ast.AST]:
        return set(walk_all(self._cell))

    def _assignments(self) -> Iterator[tuple[str, Any]]:
        yield from ((name, by) for name, by in bindings(self._cell) if not _declares_global(by, name))
        others = [parse_or_empty(source) for source in self._program.manifest["sources"].values()]
        for function in walk_all([*self._cell, *others]):
            if isinstance(function, ast.FunctionDef):
                own = bindings(function.body)
                yield from ((name, by) for name, by in own if _declares_global(function, name))


def _defaults_in(owner: ast.AST) -> list[ast.expr]:
    signatures = (node for node in ast.walk(owner) if isinstance(node, ast.arguments))
    return [default for each in signatures for default in (*each.defaults, *each.kw_defaults) if default]


def _declares_global(function: ast.AST, name: str) -> bool:
    nodes = ast.walk(function) if isinstance(function, ast.FunctionDef | ast.ClassDef) else ()
    return any(isinstance(node, ast.Global) and name in node.names for node in nodes)


def _globals_read_by(function: ast.FunctionDef) -> set[str]:
    own = {name for name, _ in bindings(function.body)} | {n.arg for n in ast.walk(function) if isinstance(n, ast.arg)}
    return {node.id for statement in function.body for node in name_nodes(statement, ast.Load)} - own


def _builds_on(statement: ast.AST, name: str) -> bool:
    if isinstance(statement, ast.AugAssign):
        return True
    value = getattr(statement, "value", None)
    return value is not None and any(node.id == name for node in name_nodes(value, ast.Load))
