"""Which notebook variables a cell needs: those that it may read before it has set them itself.

A `model` left in the notebook by earlier work must not count when the cell builds its own first.
"""

import ast
import dis
from collections.abc import Iterable, Sequence

from tune_magic.client.capture.trial_code import Read
from tune_magic.program.cell import future_flags
from tune_magic.program.syntax_trees import bindings, name_nodes, walk_all
from tune_magic.serialization import bytecode

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Effects:
    """The global names that one simple statement or expression sets, deletes and reads."""

    def __init__(self, node: ast.stmt | ast.expr, flags: int) -> None:
        statement = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
        module = ast.fix_missing_locations(ast.Module([statement], []))
        code = compile(module, "<cell>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        own = list(dis.get_instructions(code))
        self.sets = {i.argval for i in own if i.opname in ("STORE_NAME", "STORE_GLOBAL")}
        self.deletes = {i.argval for i in own if i.opname == "DELETE_NAME"}
        direct = bytecode.arguments_of(code, "LOAD_NAME")
        reads = bytecode.global_reads(code)
        self.now = [name for name in reads if name in direct] + sorted(self.deletes)
        self.later = [name for name in reads if name not in direct]
        """The names read inside its functions, lambdas and comprehensions, which may run after the statement."""


class NameFlow:
    """Follows a cell's statements in order, to find the globals that it `sets`, and `reads` before it surely has."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.reads: list[Read] = []
        self._flags = future_flags(body)
        self.sets = frozenset(_all_set(body))
        self._certainly_set: set[str] = set()
        self._possibly_set: set[str] = set()
        self._deferred: dict[str, list[tuple[str, int]]] = {}
        """The names that each of the cell's functions and classes reads. They count as read at its first use."""
        self._lenient = any(isinstance(node, ast.alias) and node.name == "*" for node in walk_all(body))
        """Whether an undefined name is no error: with `import *`, or in a `try` that catches NameError."""
        self._block(body)
        for name in list(self._deferred):
            self._use(name)

    def _read(self, name: str, line: int, defined: bool) -> None:
        self._use(name)
        if name not in self._certainly_set:
            required = not (defined or self._lenient)
            self.reads.append(Read(name, f"line {line} of the cell", frozenset(self._certainly_set), required))

    def _use(self, definition: str) -> None:
        for name, line in self._deferred.pop(definition, ()):
            self._read(name, line, name in self.sets)

    def _simple(self, node: ast.stmt | ast.expr | None) -> None:
        if node is None:
            return
        effects = _Effects(node, self._flags)
        lines = {use.id: use.lineno for use in reversed(name_nodes(node))}
        for name in effects.now:
            self._read(name, lines.get(name, node.lineno), name in self._possibly_set)
        later = [(name, lines.get(name, node.lineno)) for name in effects.later]
        match node:
            case (
                ast.FunctionDef(name=defined)
                | ast.AsyncFunctionDef(name=defined)
                | ast.ClassDef(name=defined)
                | ast.Assign(targets=[ast.Name(id=defined)], value=ast.Lambda())
            ):
                self._deferred.setdefault(defined, []).extend(later)
            case _:
                for name, line in later:
                    self._read(name, line, name in self.sets)
        self._bind(effects.sets)

    def _bind(self, names: Iterable[str]) -> None:
        self._certainly_set.update(names)
        self._possibly_set |= self._certainly_set

    def _target(self, target: ast.expr | None) -> None:
        if target is not None:
            self._simple(ast.copy_location(ast.Assign([target], ast.Constant(None)), target))

    def _branches(self, *branches: tuple[set[str], Sequence[ast.stmt]]) -> None:
        """Follow alternatives, each given as the names that it binds on entry and its statements."""
        before, outcomes = set(self._certainly_set), []
        for names, statements in branches:
            self._certainly_set = set(before)
            self._bind(names)
            self._block(statements)
            if not (statements and isinstance(statements[-1], ast.Raise | ast.Continue | ast.Break)):
                outcomes.append(self._certainly_set)
        self._certainly_set = set.intersection(*outcomes) if outcomes else before

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            match node:
                case ast.If():
                    self._simple(node.test)
                    self._branches((set(), node.body), (set(), node.orelse))
                case ast.For() | ast.AsyncFor() | ast.While():
                    self._simple(node.test if isinstance(node, ast.While) else node.iter)
                    self._target(None if isinstance(node, ast.While) else node.target)
                    self._possibly_set |= _all_set(node.body, from_scratch=True)
                    # A loop is taken to run at least once, so that its `loss` is the cell's own afterwards.
                    self._block(node.body)
                    self._branches((set(), node.orelse), (set(), ()))
                case ast.With() | ast.AsyncWith():
                    for item in node.items:
                        self._simple(item.context_expr)
                        self._target(item.optional_vars)
                    self._block(node.body)
                case ast.Try() | ast.TryStar():
                    self._try(node)
                case ast.Match():
                    self._match(node)
                case ast.Break() | ast.Continue():
                    pass
                case _:
                    self._simple(node)

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        lenient = self._lenient
        self._lenient |= any(handler.type and "NameError" in ast.unparse(handler.type) for handler in node.handlers)
        for handler in node.handlers:
            self._simple(handler.type)
        handlers = [({handler.name} if handler.name else set(), handler.body) for handler in node.handlers]
        self._branches((set(), [*node.body, *node.orelse]), *handlers)
        self._lenient = lenient
        self._block(node.finalbody)

    def _match(self, node: ast.Match) -> None:
        self._simple(node.subject)
        branches: list[tuple[set[str], Sequence[ast.stmt]]] = []
        last = node.cases[-1]
        if last.guard or not isinstance(last.pattern, ast.MatchAs) or last.pattern.pattern:
            branches.append((set(), ()))  # No case may match.
        for case in node.cases:
            for part in ast.walk(case.pattern):
                self._simple(part.value if isinstance(part, ast.MatchValue) else getattr(part, "cls", None))
            guard = [ast.copy_location(ast.Expr(case.guard), case.guard)] if case.guard else []
            branches.append((_captured_by(case.pattern), [*guard, *case.body]))
        self._branches(*branches)


def _captured_by(pattern: ast.AST) -> set[str]:
    names = (getattr(part, "name", None) or getattr(part, "rest", None) for part in ast.walk(pattern))
    return {name for name in names if name}


def _all_set(statements: Iterable[ast.AST], from_scratch: bool = False) -> set[str]:
    """Every global that these statements may set. `from_scratch` leaves out mere changes, such as `n += 1`."""
    return {name for name, node in bindings(statements) if not (from_scratch and _reads_it_too(name, node))}


def _reads_it_too(name: str, node: ast.AST) -> bool:
    value = getattr(node, "value", None)
    reads = (part.id for part in name_nodes(value)) if isinstance(value, ast.AST) else ()
    return isinstance(node, ast.AugAssign) or (name in reads and not isinstance(value, ast.IfExp))
