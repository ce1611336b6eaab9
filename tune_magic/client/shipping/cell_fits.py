"""What a cell's source says about where its models are fitted: in folds, after them, or only as copies."""

import ast
from typing import NamedTuple

from tune_magic.program.cell import PARAMS_VARIABLE, CellSource, rewritten, span
from tune_magic.program.syntax_trees import Parents, called, name_nodes, walk_all

CROSS_VALIDATING = ("cross_val_score", "cross_validate", "cross_val_predict")
_FITTING = ("fit", "partial_fit")
_FOLD_SOURCES = ("split", "folds", "splits", "kf", "skf", "cv", "fold", "n_folds", "n_splits")


class CrossValidationCall(NamedTuple):
    """A call that fits copies of the estimator in a variable, and leaves that one as it is."""

    name: str
    call: ast.Call
    fit: ast.Call
    """The call that would fit the estimator itself on the same data."""

    @property
    def line(self) -> str:
        return ast.unparse(self.fit)


def _cross_validation(call: ast.Call) -> CrossValidationCall | None:
    given = dict(zip(("estimator", "X", "y"), call.args, strict=False))
    given |= {word.arg or "**": word.value for word in call.keywords}
    estimator = given.get("estimator")
    if not (isinstance(estimator, ast.Name) and "X" in given):
        return None
    data = [given[name] for name in ("X", "y") if name in given]
    more = [ast.keyword(None, given[name]) for name in ("params", "fit_params") if name in given]
    return CrossValidationCall(estimator.id, call, ast.Call(ast.Attribute(estimator, "fit", ast.Load()), data, more))


class CellFits:
    def __init__(self, cell: CellSource | None) -> None:
        self.tree = rewritten(cell) if cell else ast.Module([], [])
        self._parents = Parents()
        self._parents.add(self.tree)
        self._calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        found = (_cross_validation(call) for call in self._calls if called(call) in CROSS_VALIDATING)
        calls = list(found)
        self.cross_validations = [each for each in calls if each]
        self.has_unnamed_estimator = None in calls
        """Whether a cross-validation is given an expression, such as a pipeline that is made in the call."""

    def missing_fit(self) -> CrossValidationCall | None:
        """The cell's one cross-validation, if its `fit` can follow the cell's last line and mean the same there."""
        if len({each.line for each in self.cross_validations}) != 1:
            return None
        first = min(self.cross_validations, key=lambda each: span(each.call))
        *inner, statement, _ = self._parents.ancestors(first.call)
        if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr):
            return None
        if any(isinstance(node, ast.Lambda | ast.comprehension) for node in walk_all(inner or [statement])):
            return None
        if any(word.arg is None for word in first.call.keywords):
            return None
        names = {node.id for node in name_nodes(first.fit)}
        later = walk_all(self.tree.body[self.tree.body.index(statement) :])
        for node in later:
            is_written = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
            if (is_written and variable_of(node) in names) or called(node) in (*_FITTING, "set_params"):
                return None
        return None if PARAMS_VARIABLE in names or self._fits_of(first.name) else first

    def tuned_names(self) -> set[str]:
        """The variables that a hyperparameter may reach, by assignments and by calls of their methods."""
        flows = [(_receivers(node), {name.id for name in name_nodes(node, ast.Load)}) for node in ast.walk(self.tree)]
        tuned = {PARAMS_VARIABLE}
        while added := {name for names, read in flows if read & tuned for name in names} - tuned:
            tuned |= added
        return tuned

    def is_updated_in_a_loop(self, name: str) -> bool:
        loops = (node for node in ast.walk(self.tree) if isinstance(node, ast.For | ast.While))
        return any(name in _receivers(node) for node in walk_all([*loops]))

    def sources_of(self, name: str) -> set[str]:
        """The variables that the statements which set this one read."""
        setting = (node for node in ast.walk(self.tree) if name in _receivers(node))
        return {read.id for node in setting for read in name_nodes(node, ast.Load)}

    def _fits_of(self, name: str) -> list[ast.expr]:
        return [call for call in self._calls if called(call) in _FITTING and variable_of(call.func) == name]

    def _last_change(self, name: str) -> ast.expr | None:
        stores = [node for node in name_nodes(self.tree, ast.Store) if node.id == name]
        return max([*stores, *self._fits_of(name)], key=span, default=None)

    def loop_of(self, name: str) -> ast.For | None:
        """The outermost loop that makes or fits this model anew in each pass, unless it is fitted again later."""
        last = self._last_change(name)
        loops = [node for node in self._parents.ancestors(last) if isinstance(node, ast.For)] if last else []
        makes = (loop for loop in loops[::-1] if any(node.id == name for node in name_nodes(loop, ast.Store)))
        return next(filter(_is_over_folds, loops), None) or next(makes, None)

    def is_of_a_fold(self, name: str) -> bool:
        loop = self.loop_of(name)
        return loop is not None and _is_over_folds(loop)

    def follows_loop_of(self, name: str, other: str) -> bool:
        """Whether the model `name` is made or fitted after the loop of the model `other`, and in no such loop."""
        loop, last = self.loop_of(other), self._last_change(name)
        return bool(loop and last and span(last)[:2] >= span(loop)[2:] and not self.loop_of(name))


def _receivers(node: ast.AST) -> set[str]:
    """The variables that a statement sets, or one of whose methods it calls."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        return {variable_of(node.value.func)}
    if not isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        return set()
    return {variable_of(part) for part in ast.walk(node) if isinstance(getattr(part, "ctx", None), ast.Store)} - {""}


def _is_over_folds(loop: ast.For) -> bool:
    words = (getattr(node, "id", None) or getattr(node, "attr", "") for node in walk_all([loop.target, loop.iter]))
    return any(str(word).lower() in _FOLD_SOURCES for word in words)


def variable_of(node: ast.AST) -> str:
    """The `a` of `a`, `a.b` and `a[i]`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def with_last_line(cell: CellSource, line: str) -> CellSource:
    """No place in the cell moves, so all that is stored about those still holds."""
    longer = cell.copy()
    longer["source"] = f"{cell['source'].rstrip()}\n{line}\n"
    if "typed" in cell:
        longer["typed"] = {**cell["typed"], "text": f"{cell['typed']['text'].rstrip()}\n{line}\n"}
    return longer
