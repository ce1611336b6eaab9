"""Finding what a cell does to a model's inputs, so that an export has the statistics and names the rest.

The source is followed backwards, by name, from the arguments of the calls that fit or use the model.
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tune_magic.client.shipping.cell_fits import CROSS_VALIDATING, variable_of
from tune_magic.client.shipping.training_data import is_named_as_data
from tune_magic.program.cell import PARAMS_VARIABLE
from tune_magic.program.syntax_trees import bindings, called, name_nodes, parse_or_empty, unpacked, walk_all

_USES = re.compile(r"(partial_)?fit|train(_on_batch)?|predict.*|score|evaluate|decision_function|forward|generate")
_DATA_KEYWORDS = ("X", "x", "y", "data", "train_set", "dtrain", "input_ids")
_SUMMARY = re.compile(
    r"(nan)?(mean|std|var|a?min|a?max|median|quantile|percentile|sum)|ptp|average|mode|cov|unique|value_counts|set"
    r"|Counter|most_common|histogram_bin_edges"
)
_GROWS = ("append", "extend", "add", "update", "setdefault", "fit", "partial_fit", "fit_transform", "adapt")
_FOR_OUTPUTS = re.compile(
    r"(?i)(.*_)?(thr|thresh|threshold|cutoff)s?(_.*)?|itos|(i|id|idx|index)(2|_to_)\w+|label_map|class_names"
)
_MOST_ITEMS = 1_000_000
_SCALARS = (str, bytes, int, float)


class Preprocessing(NamedTuple):
    statistics: dict[str, Any]
    """The cell's variables to export with the model."""
    left_out: list[str]
    """The other variables and the functions that the inputs depend on."""
    data: list[str]
    """The notebook's data that they come from."""
    is_in_cell: bool
    """Whether the cell computes the inputs, and does not pass that data on as it is."""


def _reads(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that these read, apart from a comprehension's or a lambda's own."""
    nodes = list(nodes)
    loops = (node.target for node in walk_all(nodes) if isinstance(node, ast.comprehension))
    own = {name.id for target in loops for name in name_nodes(target)}
    own |= {node.arg for node in walk_all(nodes) if isinstance(node, ast.arg)}
    return {name.id for node in nodes for name in name_nodes(node, ast.Load)} - own


class InputTrace:
    def __init__(self, cell: ast.Module, other_sources: Iterable[str], model: Collection[str]) -> None:
        """`model` has the names of the variables that make up the model."""
        self._cell, self._model = cell, model
        trees = [*map(parse_or_empty, other_sources), cell]
        definitions = (node for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
        self._code = {node.name: node for node in definitions}
        self._sources: dict[str, list[ast.expr]] = defaultdict(list)
        """For each variable, the expressions that it is set from or filled with."""
        self._loop_variables: set[str] = set()
        for node in ast.walk(cell):
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        pairs: list[tuple[ast.expr, ast.expr]] = []
        match node:
            case ast.Assign(targets=targets, value=value):
                pairs = [pair for target in targets for pair in unpacked(target, value)]
            case ast.AugAssign(target=target, value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                pairs = [(target, value)]
            case ast.For(target=target, iter=items):
                self._loop_variables |= {name.id for name in name_nodes(target)}
                pairs = [(target, items)] * (called(items) not in ("range", "trange", "steps"))
            case ast.Call(ast.Attribute(value=owner, attr=method), arguments) if method in _GROWS:
                pairs = [(owner, argument) for argument in arguments]
        for place, source in pairs:
            for name in {variable_of(place), *(each.id for each in name_nodes(place, ast.Store))} - {""}:
                self._sources[name].append(source)

    def _inputs(self) -> Iterator[ast.expr]:
        made = {value for name in self._model for value in self._sources.get(name, ())}
        for node in ast.walk(self._cell):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
                yield from [node.left] * (variable_of(node.right) in self._model)
            if not isinstance(node, ast.Call):
                continue
            given = [*node.args, *(word.value for word in node.keywords if word.arg in _DATA_KEYWORDS)]
            is_passed = any(isinstance(each, ast.Name) and each.id in self._model for each in node.args)
            is_called = isinstance(node.func, ast.Name) and node.func.id in self._model
            is_used = _USES.fullmatch(called(node)) and (node in made or variable_of(node.func) in self._model)
            if is_called or is_used or (is_passed and called(node) in (*CROSS_VALIDATING, "dot", "fit")):
                yield from (each for each in given if variable_of(each) not in self._model)
            elif (is_passed or node in made) and isinstance(self._code.get(called(node)), ast.FunctionDef):
                yield from (each for each in (node.func, *given) if variable_of(each) not in self._model)

    def _behind(self, start: Iterable[str]) -> set[str]:
        found: set[str] = set()
        todo = list(start)
        while todo:
            if (name := todo.pop()) in found or name in self._model:
                continue
            found.add(name)
            todo += _reads(self._sources.get(name, ()))
            if definition := self._code.get(name):
                todo += _reads([definition]) - {own for own, _ in bindings(definition.body)}
        return found

    def _is_summary(self, name: str, variables: Mapping[str, Any], seen: tuple[str, ...] = ()) -> bool:
        """Whether the variable is computed by summing data up, and so has no entry for each row of that."""

        def unsummed(node: ast.AST) -> Iterator[str]:
            if isinstance(node, ast.Call) and _SUMMARY.fullmatch(called(node)) and not _is_by_row(node):
                return
            if isinstance(node, ast.Name):
                yield node.id
            for child in node.args if isinstance(node, ast.Call) and _is_function(node.func) else _parts(node):
                yield from unsummed(child)

        def is_settled(other: str) -> bool:
            if other in (PARAMS_VARIABLE, name, *seen) or isinstance(variables.get(other), _SCALARS):
                return True
            return self._is_summary(other, variables, (name, *seen))

        sources = self._sources.get(name, [])
        sums_up = any(_SUMMARY.fullmatch(called(node)) for node in walk_all(sources))
        is_derived = bool(_reads(sources) & self._sources.keys() - {name}) and not _is_drawn(sources)
        others = {other for source in sources for other in unsummed(source)} & _reads(sources)
        return (sums_up or is_derived) and name not in self._loop_variables and all(map(is_settled, others))

    def find(
        self, variables: Mapping[str, Any], notebook: Collection[str], is_transformer: Callable[[Any], bool]
    ) -> Preprocessing:
        """`variables` are the checkpoint's, and `notebook` has the names of the earlier cells' data and values."""
        inputs = list(self._inputs())
        for_outputs = [name for name in (*self._sources, *notebook) if _FOR_OUTPUTS.fullmatch(name)]
        for_outputs = [name for name in for_outputs if name not in self._loop_variables]
        statistics, left_out, data = {}, [], []
        for name in sorted(self._behind(_reads(inputs)).union(for_outputs)):
            value, sources = variables.get(name), self._sources.get(name, [])
            if name in notebook and is_named_as_data(name):
                data.append(name)
            elif name in self._code or (name in notebook and not sources):
                left_out.append(name)
            elif not sources or name in self._loop_variables or _is_drawn(sources):
                continue
            elif is_transformer(value):
                statistics[name] = value
            elif name in for_outputs or _is_table(value) or self._is_summary(name, variables):
                if _is_small(value):
                    statistics[name] = value
                else:
                    left_out.append(name)
            elif isinstance(value, float) and _reads(sources):
                statistics[name] = value
            elif not (_is_rows(value) or isinstance(value, _SCALARS) or is_named_as_data(name)):
                left_out.append(name)
        is_in_cell = any(not isinstance(each, ast.Name) or each.id in self._sources for each in inputs)
        return Preprocessing(statistics, left_out, data, is_in_cell)


def _is_function(node: ast.expr) -> bool:
    """Whether a call's function is no method of the data, as `np.sqrt` is not."""
    return isinstance(node, ast.Name) or variable_of(node) in ("np", "numpy", "torch", "pd", "math")


def _parts(node: ast.AST) -> list[ast.AST]:
    """A node's children. Of a comprehension, only what it goes through says how many items it has."""
    generators = getattr(node, "generators", None)
    return [each.iter for each in generators] if generators else [*ast.iter_child_nodes(node)]


def _is_by_row(call: ast.Call) -> bool:
    axes = [word.value for word in call.keywords if word.arg in ("axis", "dim")]
    axes += call.args[-1:] * ("quantile" not in called(call) and "percentile" not in called(call))
    return any(ast.unparse(axis) in ("1", "-1", "'columns'") for axis in axes)


def _is_drawn(sources: list[ast.expr]) -> bool:
    """Whether a variable only holds a hyperparameter, which the config has."""
    return all(variable_of(source) == PARAMS_VARIABLE for source in sources)


def _is_table(value: Any) -> bool:
    """Whether it is a vocabulary or a label map."""
    if not (isinstance(value, dict) and value):
        return False
    return all(isinstance(item, _SCALARS) or getattr(item, "shape", None) == () for item in value.values())


def _is_rows(value: Any) -> bool:
    return hasattr(type(value), "shape") or isinstance(value, list | tuple)


def _is_small(value: Any) -> bool:
    if hasattr(type(value), "shape"):
        return math.prod(value.shape) <= _MOST_ITEMS
    is_collection = isinstance(value, dict | list | tuple | set | frozenset)
    return len(value) <= _MOST_ITEMS if is_collection else isinstance(value, _SCALARS)
