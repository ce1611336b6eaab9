"""What compiled code refers to, and what it does, whatever its layout and comments."""

import dis
from collections.abc import Iterator
from types import CodeType
from typing import Any

_LAYOUT = {"NOP", "EXTENDED_ARG"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def global_reads(code: CodeType) -> list[str]:
    """The global names that `code`, or anything defined in it, reads."""
    names: dict[str, None] = {}
    for inner in nested(code):
        own = set()
        for instruction in dis.get_instructions(inner):
            if instruction.opname == "STORE_NAME":  # In a class body.
                own.add(instruction.argval)
            elif instruction.opname == "LOAD_GLOBAL" or (
                instruction.opname in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS") and instruction.argval not in own
            ):
                names[instruction.argval] = None
    return list(names)


def arguments_of(code: CodeType, *operations: str) -> set[str]:
    """The names that these operations act on, in `code` or anything defined in it."""
    return {i.argval for inner in nested(code) for i in dis.get_instructions(inner) if i.opname in operations}


def imports(code: CodeType) -> set[str]:
    """`from a import b` gives both `a` and `a.b`, as `b` may be a module."""
    found, module = set(), ""
    for inner in nested(code):
        for instruction in dis.get_instructions(inner):
            if instruction.opname == "IMPORT_NAME":
                found.add(module := instruction.argval)
            elif instruction.opname == "IMPORT_FROM":
                found.add(f"{module}.{instruction.argval}")
    return {name for name in found if name[:1] not in ("", ".")}


def meaning(code: CodeType) -> list[Any]:
    """`code` as nested plain values, with no file name, line number or instruction that only marks a line."""
    everything = list(dis.get_instructions(code))
    position = {}
    kept: list[dis.Instruction] = []
    for instruction in everything:
        position[instruction.offset] = len(kept)
        if instruction.opname not in _LAYOUT:
            kept.append(instruction)
    steps = []
    previous = None
    for instruction in reversed(kept):
        argument = instruction.argval
        if instruction.opcode in _JUMPS:
            argument = position[argument]
        elif instruction.opcode in dis.hasconst and instruction.arg is not None:
            argument = code.co_consts[instruction.arg]
        if isinstance(argument, CodeType):
            argument = meaning(argument)
        elif previous is not None and previous.argval == "__firstlineno__":
            argument = None
        steps.append((instruction.opname, argument))
        previous = instruction
    handlers = [
        (position.get(entry.start), position.get(entry.end), position[entry.target])
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    arguments = code.co_argcount + code.co_kwonlyargcount
    shape = code.co_posonlyargcount, code.co_argcount, code.co_varnames[:arguments], code.co_flags & 0x3AC
    return [shape, steps, handlers]
