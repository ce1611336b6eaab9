"""Storing text with the names of secret environment variables in place of their values.

Whoever reads the text back gets the value that their own process has, so a token can be rotated.
"""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from tune_magic.model.spaces import plain
from tune_magic.serialization.secret_variables import Secret, secrets_in

_FORMS: dict[str, Callable[[str], str]] = {
    "": str,
    "|repr": lambda text: repr(text)[1:-1],
    "|escaped": lambda text: repr(f'{text}"')[1:-2],
    "|json": lambda text: json.dumps(text)[1:-1],
    "|utf8-json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "|quoted": lambda text: quote(text, safe="", errors="surrogatepass"),
    "|query": lambda text: quote_plus(text, errors="surrogatepass"),
    "|unquoted": unquote,
}
"""The ways in which everyday code writes a value out, by the ending that each gives a placeholder."""
_PLACEHOLDER = re.compile(r"\$\{secret:([^{}|#]+)(?:#(\d+))?(\|[\w-]+)?\}")
_LABEL = r"(?i:pass(?:word|wd|phrase)?|pwd?|secret|token|(?:api|secret)_?key)"
_ENDS_IN_LABEL = re.compile(rf"{_LABEL}\Z")
_INTRODUCED = re.compile(rf"""(?:{_LABEL}["']?\s*[:=]\s*["']?|://[^/\s:@]*:)\Z""")
_LONGEST_BYTES = 4096
_UNMISTAKABLE = 12
"""The length from which a secret is masked even inside a longer word."""
_given: ContextVar[Mapping[str, str] | None] = ContextVar("given", default=None)
_is_kept_masked: ContextVar[bool] = ContextVar("kept masked", default=False)


@contextmanager
def kept_masked() -> Iterator[None]:
    """Meanwhile, what is loaded keeps its placeholders, as it is about to be written elsewhere."""
    before = _is_kept_masked.set(True)
    try:
        yield
    finally:
        _is_kept_masked.reset(before)


@contextmanager
def also_of(variables: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile, count `variables` as part of this process's environment, because trials will have them."""
    before = _given.set(variables)
    try:
        yield
    finally:
        _given.reset(before)


class Secrets:
    """The secrets in an environment, which by default is this process's as it is now."""

    def __init__(self, environment: Mapping[str, str] | None = None, only_certain: bool = False) -> None:
        """`only_certain` leaves out the values that may be data, whose change would be an edit."""
        variables = {**os.environ, **(_given.get() or {})} if environment is None else environment
        self._by_text: dict[str, tuple[str, str, Secret]] = {}
        for name, found in sorted((n, found) for n, value in variables.items() if (found := secrets_in(n, value))):
            for index, secret in enumerate(found):
                for form, text in _forms_of(secret.text) if secret.is_certain or not only_certain else ():
                    self._by_text.setdefault(text, (name, f"#{index}{form}" if index else form, secret))
        self._encoded = [re.escape(text.encode(errors="surrogatepass")) for text in self._by_text]
        self.found: set[str] = set()
        """The variables whose values `mask` has replaced."""

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self._by_text, key=len, reverse=True))))

    def occur_in(self, chunks: Iterable[Any]) -> bool:
        """Whether any of the chunks of bytes holds a secret. This is far quicker than looking at
        each string in them.
        """
        return any(re.search(text, chunk) for chunk in chunks for text in self._encoded)

    def mask(self, text: str, label: str = "") -> str:
        """`text` with placeholders for its secrets. `label` names the variable, key or attribute that holds it."""
        if not any(secret in text for secret in self._by_text):
            return text
        return self._pattern.sub(functools.partial(self._replacement, label), text)

    def _replacement(self, label: str, match: re.Match[str]) -> str:
        """The placeholder for a match. An ordinary word, such as `postgres`, gets one only if labelled a password."""
        name, form, secret = self._by_text[match[0]]
        text, (start, end) = match.string, match.span()
        if len(match[0]) < _UNMISTAKABLE and (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
            return match[0]
        if secret.is_ordinary:
            is_labelled = text == match[0] and _ENDS_IN_LABEL.search(label)
            if not (is_labelled or _INTRODUCED.search(text[max(0, start - 80) : start])):
                return match[0]
        self.found.add(name)
        return f"${{secret:{name}{form}}}"

    def mask_leaf(self, value: Any, label: str = "") -> Any:
        """Mask a string, or bytes that are short text. Other bytes may record their own length, as bytecode does."""
        if type(value) in (bytes, bytearray) and len(value) <= _LONGEST_BYTES and value.isascii() and 0 not in value:
            return type(value)(self.mask(value.decode(), label).encode())
        return self.mask(value, label) if type(value) is str else value

    def mask_nested(self, value: Any, label: str = "") -> Any:
        if type(value) is dict:
            return {key: self.mask_nested(item, str(key)) for key, item in value.items()}
        return plain.replace_leaves(value, lambda leaf: self.mask_leaf(leaf, label))

    def mask_output(self, data: bytes) -> bytes:
        if not self.occur_in([data]):
            return data
        return self.mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


@functools.lru_cache(maxsize=256)
def _forms_of(text: str) -> list[tuple[str, str]]:
    return [(form, write(text)) for form, write in _FORMS.items()]


def unmask(value: Any, environment: Mapping[str, str] = os.environ) -> Any:
    """Text with its secrets back. The placeholder of one that `environment` lacks stays, to say what is missing."""
    if type(value) in (bytes, bytearray):
        return type(value)(unmask(value.decode(), environment).encode())
    if type(value) is not str or "${secret:" not in value or _is_kept_masked.get():
        return value

    def restored(match: re.Match[str]) -> str:
        held = environment.get(match[1])
        if held is None:
            return match[0]
        texts, index = [secret.text for secret in secrets_in(match[1], held)] or [held], int(match[2] or 0)
        return _FORMS.get(match[3] or "", str)(texts[index]) if index < len(texts) else match[0]

    return _PLACEHOLDER.sub(restored, value)


def names_in(text: str) -> set[str]:
    """The variables that masked text stands for."""
    return {name for name, *_ in _PLACEHOLDER.findall(text)}
