"""Making hyperparameters of the constants that `--vary` names."""

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tune_magic.model.digests import digest_text
from tune_magic.model.errors import DeclarationError
from tune_magic.model.spaces.distributions import Distribution
from tune_magic.model.spaces.space import identity
from tune_magic.notebook.body import Body
from tune_magic.notebook.hyperparameters import Hyperparameters
from tune_magic.notebook.vary import flag
from tune_magic.notebook.vary.constants import Constant
from tune_magic.notebook.vary.finding import ConstantFinder
from tune_magic.notebook.vary.flag import Wanted
from tune_magic.notebook.vary.ranges import ConstantRange, in_words
from tune_magic.program.cell import span, with_look_ups
from tune_magic.program.literals import literal_value
from tune_magic.program.syntax_trees import called, last_name
from tune_magic.program.varied.places import VariedPlace


@dataclass
class Varied:
    places: list[VariedPlace] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    """By file name, the earlier cells in whose functions a constant is varied."""
    identities: list[str] = field(default_factory=list)
    """What tells the places outside the cell from others, in any kernel. They count as part of the cell's code."""
    notes: list[str] = field(default_factory=list)

    def digest_with(self, cell: str) -> str:
        """The digest of the cell's code, given that of its own tree."""
        return digest_text(repr([cell, *sorted(self.identities)])) if self.identities else cell

    def edited_cells(self, edited: Mapping[str, ast.Module]) -> dict[str, ast.Module]:
        """The `edited` trees of earlier cells, and those of `sources`, with look-ups for the varied constants."""
        trees = {filename: ast.parse(text) for filename, text in self.sources.items()} | dict(edited)
        return {filename: with_look_ups(tree, filename, self.places) for filename, tree in trees.items()}


def vary(body: Body, found: Hyperparameters, options: dict[str, Any]) -> Varied:
    """Add the flag's hyperparameters to those `found` in the cell, and return where their values go."""
    varied = Varied()
    if "vary" not in options:
        return varied
    requests = flag.parse(options["vary"])
    for wanted in requests:
        if wanted.typed in found.space:
            raise DeclarationError(f"{wanted.name} has a distribution in the cell already. Leave it out of --vary.")
    finder = ConstantFinder(body, options.get("metric"))
    groups = [(wanted, *group) for wanted in requests for group in _by_value(finder.find(wanted))]
    shared = Counter([*found.space, *(wanted.name for wanted, _, _ in groups)])
    taken: dict[Any, str] = {}
    for wanted, pick, constants in groups:
        name = wanted.name if shared[wanted.name] == 1 else pick.replace(".", "/").replace("@", "_")
        for constant in constants:
            if (key := constant.node or constant) in taken:
                raise DeclarationError(f"--vary names {constant} twice, as {taken[key]} and as {wanted.typed}.")
            taken[key] = wanted.typed
            _add_places(varied, name, constant, finder)
        if name in found.space:
            raise DeclarationError(f"Two hyperparameters would be named {name}. Rename one of them in the code.")
        found.space[name] = replace(_range_of(wanted, constants, finder), name=name, default=constants[0].value)
        varied.notes.append(f"Varying {name} {in_words(found.space[name])}, in place of {_listed(constants)}.")
    for place in varied.places:
        if place["kind"] == "cell":
            found.sites.setdefault(place["name"], place["span"])
        elif len(place["path"]) == 1:
            found.in_variables[place["path"][0][1]] = place["name"]
    if any(wanted.values is None for wanted in requests):
        example = next(wanted.typed for wanted in requests if wanted.values is None)
        varied.notes[-1] += f" To choose a range, write {example}=LOW..HIGH or {example}=[A,B,C]."
    return varied


def _by_value(picks: dict[str, Constant]) -> list[tuple[str, list[Constant]]]:
    """The constants that have one value, and so stay alike, with the text that picks the first of them."""
    groups: dict[str, tuple[str, list[Constant]]] = {}
    for pick, constant in picks.items():
        groups.setdefault(identity(constant.value), (pick, []))[1].append(constant)
    return list(groups.values())


def _listed(constants: list[Constant]) -> str:
    return " and ".join(map(str, constants))


def _add_places(varied: Varied, name: str, constant: Constant, finder: ConstantFinder) -> None:
    place: VariedPlace = {"name": name, "kind": "value", "label": constant.label, "file": "", "span": [], "path": []}
    if constant.paths or constant.node is None:
        varied.places += [{**place, "path": path} for path in constant.paths]
        varied.identities.append(f"{name}: {constant.paths}")
        return
    code = finder.running.code
    file, scope = code.file_of(constant.node), code.scope_of(constant.node)
    varied.places.append(
        {**place, "kind": "cell" if file.kind == "cell" else "function", "file": file.name, "span": span(constant.node)}
    )
    if file.kind != "cell":
        varied.sources[file.name] = file.text
        varied.identities.append(f"{name}: {code.name_of(scope)}, {[*ast.walk(scope)].index(constant.node)}")


def _range_of(wanted: Wanted, constants: list[Constant], finder: ConstantFinder) -> Distribution:
    first, nodes = constants[0], finder.running.nodes
    # What it is passed as says what it is too: in `nn.Dropout(p)`, `p` is a dropout.
    keywords = [n for n in nodes if isinstance(n, ast.keyword) and n.arg and last_name(n.value) == first.name]
    owners = [*first.owners, *(called(finder.running.parents[keyword]) for keyword in keywords)]
    names = dict.fromkeys([wanted.name, first.name, *first.aliases, *(str(keyword.arg) for keyword in keywords)])
    constant = ConstantRange(first.value, names, owners)
    try:
        if wanted.values is not None:
            distribution: Distribution | None = constant.given(wanted.values)
        else:
            distribution = constant.inferred([*first.choices] or _compared_with(first, nodes))
    except ValueError as error:
        raise DeclarationError(
            f"--vary {wanted.typed}: {str(error).rstrip('.')}. {flag.SYNTAX.format(wanted.typed)}"
        ) from None
    if distribution is None:
        raise DeclarationError(
            f"--vary needs to be told what {wanted.typed} may be, as nothing follows from {first}. "
            + flag.SYNTAX.format(wanted.typed)
        )
    return distribution


def _compared_with(constant: Constant, nodes: list[ast.AST]) -> list[Any]:
    """For a string: itself, and those that the code tests it against, as in `if optimizer == "sgd"`."""
    options = [constant.value]
    for node in nodes if type(constant.value) is str else ():
        match node:
            case ast.Compare(left=subject, ops=[ast.Eq()], comparators=[other]):
                options += [literal_value(other)] * (_key(subject) == constant.name)
            case ast.Match(subject=subject, cases=cases) if _key(subject) == constant.name:
                options += [literal_value(c.pattern.value) for c in cases if isinstance(c.pattern, ast.MatchValue)]
            case ast.Subscript(value=ast.Dict(keys=keys), slice=subject) if _key(subject) == constant.name:
                options += [literal_value(key) for key in keys if key]
    return [*dict.fromkeys(option for option in options if type(option) is str)]


def _key(node: ast.expr) -> Any:
    return literal_value(node.slice) if isinstance(node, ast.Subscript) else last_name(node)
