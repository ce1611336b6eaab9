"""Parsing the magic line into words and options, however people type or paste it."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tune_magic.model.errors import DeclarationError, did_you_mean, nearest
from tune_magic.model.objectives import Objective
from tune_magic.model.plugins import Plugin
from tune_magic.model.settings.options import BY_SPELLING, OPTIONS, SCHEDULERS, SEARCHERS, Option, with_objectives
from tune_magic.model.settings.tracking import names_tracker
from tune_magic.schedulers.settings import SchedulerSettings

_DASHES = r"\-\u2010-\u2015\u2212"
_FLAG = re.compile(rf"[{_DASHES}]{{1,3}}([A-Za-z][\w{_DASHES}]*)(?:=(.*))?", re.DOTALL)
_KEYWORD = re.compile(r"([a-z_]+)=(?!=)(.*)", re.DOTALL)
_CLOSERS = {"'": "'", '"': '"', "\u2018": "\u2019\u2018", "\u2019": "\u2019", "\u201c": "\u201d\u201c"}
_CLOSERS |= {"\u201d": "\u201d", "\u201e": "\u201c\u201d"}
_DOLLAR = re.compile(r"\$(?:\{(\w+)\}|([^\W\d]\w*))")
_ATTRIBUTE = re.compile(r"\.([^\W\d]\w*)")
_MORE_OPTIONS = re.compile(r"\s*(--|[\u2013\u2014]-?)[a-z]")
_BACKSLASH = re.compile(r"\\\s*(#.*)?$")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
_TRUTHS = ("True", "true", "False", "false")


@dataclass
class Line:
    words: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    last_flag: dict[int, str] = field(default_factory=dict)
    """For each word, the flag and value just before it, in case the word was meant as more of that value."""


@dataclass(frozen=True)
class _Token:
    text: str
    literal: bool
    """Whether it began with a quote or an expansion, and so cannot be a flag."""


def join_continued(line: str, cell: str) -> tuple[str, str]:
    """Move options that continue into the cell up to the line. Blank rows replace them, to keep the line numbers."""
    rows = cell.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    pieces = [line.rstrip()]
    for index, row in enumerate(rows):
        pieces[-1], continued = _BACKSLASH.subn("", pieces[-1])
        if row.strip()[:1] in ("", "#"):  # Such as an option that is commented out.
            continue
        if not continued and not _MORE_OPTIONS.match(row):
            break
        pieces.append(row.rstrip())
        rows[index] = ""
    pieces[-1] = _BACKSLASH.sub("", pieces[-1])
    return "\n".join(pieces), "\n".join(rows)


def parse_line(text: str, namespace: dict[str, Any], switches: Iterable[Option] = ()) -> Line:
    """Parse the line against the option table, and against `switches`, which are a verb's own flags."""
    known = BY_SPELLING | {spelling: switch for switch in switches for spelling in (switch.name, *switch.aliases)}
    tokens = list(_tokens(text.translate(_INVISIBLE), namespace))
    line, previous, objectives = Line(), "", list[Objective]()
    while tokens:
        token = tokens.pop(0)
        flag = _as_flag(token)
        if flag is None:
            if not token.literal and re.match(rf"[{_DASHES}]+(\D|$)", token.text):
                raise DeclarationError(f"{token.text!r} is not how an option is written. Write it as in --samples 20.")
            line.last_flag[len(line.words)] = previous
            line.words.append(token.text)
            previous = ""
            continue
        option, value = _look_up(flag[0], known), flag[1]
        if option.placeholder is None:
            if value is None and tokens and tokens[0].text in _TRUTHS:
                value = tokens.pop(0).text
            if value is not None and value not in _TRUTHS:
                raise DeclarationError(f"{option.flag} takes no value.")
            line.options[option.name], previous = value not in ("False", "false"), ""
            continue
        if not value and tokens and tokens[0] == _Token("=", False):
            tokens.pop(0)
        if not value and option.name == "here" and not _gives_trial(tokens, is_named=bool(line.words)):
            value = "best"
        if not value:
            if not tokens or _as_flag(tokens[0], keywords=False):
                raise DeclarationError(f"{option.flag} needs a value: {option.flag} {option.placeholder}")
            value = tokens.pop(0).text
        while tokens and _continues(option, value, tokens[0]):
            value = f"{value.removesuffix(',')}," if option.name == "track" else value
            value += f" {tokens.pop(0).text}"
        _set(line.options, option, value, namespace)
        objectives += [Objective(name, mode) for mode in ("min", "max") for name in line.options.pop(mode, ())]
        previous = f"{option.flag} {value}"
    line.options = with_objectives(line.options, objectives)
    return line


def _gives_trial(tokens: list[_Token], is_named: bool) -> bool:
    """Whether the word after `--here` is its value, rather than an option or the experiment's name."""
    if not tokens or _as_flag(tokens[0]):
        return False
    return is_named or bool(re.fullmatch(r"(?i)best|defaults|\d+", tokens[0].text))


def _continues(option: Option, value: str, token: _Token) -> bool:
    """Whether the token is more of a value that is typed in several words: `accuracy >= 0.9`, `1h 30m`, `4 GB`."""
    word = token.text
    if option.name == "vary":  # `epochs=5..20` is a constant with its range, while `epochs=5` is an option.
        return not _as_flag(token, keywords=not re.search(r"=.*(\.\.|[\[(|])", word))
    if _as_flag(token):
        return False
    if option.name == "track":
        return names_tracker(word)
    if option.name in ("stop", "require", "until"):
        return word[:1] in tuple("<>=≥≤") or value[-1:] in tuple("<>=≥≤")
    if option.placeholder not in ("TIME", "SIZE"):
        return False
    units = r"(?i)[kmgt]i?b?|m?s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?"
    return bool(re.fullmatch(units if value[-1:].isdigit() else r"\d+[a-z]*", word))


def _as_flag(token: _Token, keywords: bool = True) -> tuple[str, str | None] | None:
    if token.literal:
        return None
    found = _FLAG.fullmatch(token.text) or _FLAG.fullmatch(token.text.removesuffix(","))
    if not found and keywords and (keyword := _KEYWORD.fullmatch(token.text)) and keyword[1] in BY_SPELLING:
        found = keyword  # `samples=20`, as in Python.
    return (found[1], found[2]) if found else None


def _look_up(typed: str, known: dict[str, Option]) -> Option:
    key = re.sub(f"[{_DASHES}]", "_", typed).lower()
    if key in known:
        return known[key]
    if key in ("h", "help"):
        raise DeclarationError("For help, run %%tune? in a cell of its own.")
    starts = [spelling for spelling in OPTIONS if spelling.startswith(key) and len(key) > 2]
    match = nearest(key, starts or known, cutoff=0 if starts else 0.6)
    hint = f"Did you mean {known[match].flag}?" if match else "%%tune? lists them."
    raise DeclarationError(f"There is no option --{typed}. {hint}")


def _set(options: dict[str, Any], option: Option, text: str, namespace: dict[str, Any]) -> None:
    value: Any = text if option.name == "store" else text.removesuffix(",")
    if option.variable:
        value = look_up_variable(value, option.flag, namespace)
    elif option.name == "stop" and value.isidentifier() and value in namespace:
        value = namespace[value]
    elif option.name in ("search", "scheduler") and value.partition(".")[0] in namespace:
        held = look_up_variable(value, option.flag, namespace)
        # A variable named `asha` may hold its settings, or may be the experiment of that name.
        value = held if _is_searcher_or_scheduler(held) or value.lower() not in (*SEARCHERS, *SCHEDULERS) else value
    try:
        value = option.read(value, option.flag)
    except DeclarationError as error:
        if isinstance(value, str) and value.isidentifier() and value in namespace:
            raise DeclarationError(f"{error} For the value of that variable, write {option.flag} ${value}.") from None
        raise
    if option.name in options:
        if (
            option.name not in ("stop", "require", "until", "env", "vary", "track")
            or callable(value)
            or callable(options[option.name])
        ):
            raise DeclarationError(f"{option.flag} is given twice.")
        value = options[option.name] + value
    options[option.name] = value


def _is_searcher_or_scheduler(value: Any) -> bool:
    packages = ("optuna.samplers", "ray.tune.search", "ray.tune.schedulers")
    foreign = any(base.__module__.startswith(packages) for base in type(value).__mro__)
    return foreign or isinstance(value, SchedulerSettings | Plugin)


def look_up_variable(text: str, flag: str, namespace: dict[str, Any]) -> Any:
    """The value of a name such as `train` or `models.train`."""
    first, *attributes = text.split(".")
    if not all(part.isidentifier() for part in (first, *attributes)):
        raise DeclarationError(f"{flag} takes the name of a variable, with no $ or braces, not {text!r:.60}.")
    if first not in namespace:
        hint = did_you_mean(first, namespace) or " Run the cell that defines it first."
        raise DeclarationError(f"{flag} names {first}, which is not defined.{hint}")
    value = namespace[first]
    for attribute in attributes:
        if not hasattr(value, attribute):
            raise DeclarationError(
                f"{flag} names {text}, but there is no {attribute}.{did_you_mean(attribute, dir(value))}"
            )
        value = getattr(value, attribute)
    return value


def _tokens(text: str, namespace: dict[str, Any]) -> Iterator[_Token]:
    """Split as a shell would, but take curly quotes too. `$n` and `{n}` expand within their word, spaces and all."""
    at = 0
    while at < len(text):
        if text[at].isspace():
            at += 1
            continue
        if text[at] == "#":
            at = text.find("\n", at) if "\n" in text[at:] else len(text)
            continue
        word, closers, literal = "", "", text[at] in (*_CLOSERS, "$", "{")
        while at < len(text) and (closers or not text[at].isspace()):
            character = text[at]
            if not closers and character == "#" and not text[at + 1 : at + 2].strip():
                break
            if closers and character in closers:
                closers, at = "", at + 1
            elif not closers and character in _CLOSERS:
                closers, at = _CLOSERS[character], at + 1
            elif text[at : at + 2] in ("$$", "{{", "}}") or (not closers and text[at : at + 2] == "\\ "):
                word, at = word + text[at + 1], at + 2
            elif character == "$" and (found := _DOLLAR.match(text, at)):
                value, at = _variable(found[1] or found[2], namespace), found.end()
                # `$args.samples` is an attribute, while in `$name.old` the dot is text.
                while found[2] and (dot := _ATTRIBUTE.match(text, at)) and not callable(getattr(value, dot[1], str)):
                    value, at = getattr(value, dot[1]), dot.end()
                word += str(value)
            elif character == "{":
                expanded, at = _expression(text, at, namespace)
                word += expanded
            else:
                word, at = word + character, at + 1
        if closers:
            raise DeclarationError(f"A quote is not closed: {closers[0]}{word}")
        yield _Token(word, literal)


def _variable(name: str, namespace: dict[str, Any]) -> Any:
    if name in namespace:
        return namespace[name]
    if name in os.environ:
        return os.environ[name]
    raise DeclarationError(f"${name} is not defined.{did_you_mean(name, namespace)}")


def _expression(text: str, start: int, namespace: dict[str, Any]) -> tuple[str, int]:
    depth = 0
    for end in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[end], 0)
        if depth == 0:
            source = text[start : end + 1]
            if re.match(r"\{\s*['\"][^'\"]*['\"]\s*:", source):
                raise DeclarationError(f"Put the dictionary {source} in a variable, and give that variable's name.")
            try:
                return str(eval(f"f'''{source}'''", namespace)), end + 1
            except Exception as error:
                raise DeclarationError(f"{source} cannot be worked out: {type(error).__name__}: {error}") from None
    raise DeclarationError(f"A brace is not closed: {text[start:]}")
