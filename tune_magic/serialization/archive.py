"""The file that holds a run's code, or a checkpoint.

It is a signature, the length of a JSON header, that header, and the small pieces. Large pieces are files of their
own, named by content, so each is stored once however many archives use it.
"""

import itertools
import json
import mmap
import struct
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tune_magic.serialization import streams
from tune_magic.serialization.streams import Piece, Stream

_SIGNATURE = b"tune_magic pack\n"
_LENGTH = struct.Struct("<Q")
SHARE_FROM = 128 << 10
_MAP_FROM = 8 << 20
"""The size from which a piece is mapped and not read. A mapping holds a file descriptor, so small ones are read."""


@dataclass(frozen=True)
class Packed:
    """An archive that is ready to be written: its own file, and its large pieces by digest."""

    file: Piece
    parts: dict[str, Piece]
    omitted: dict[str, int] = field(default_factory=dict)
    """The sizes of the large pieces that are not in `parts`, as they are stored already."""

    @property
    def size(self) -> int:
        return self.file.size + sum(piece.size for piece in self.parts.values())

    def with_meta(self, meta: Mapping[str, Any]) -> "Packed":
        """The same archive, with more entries in its meta."""
        _, _, header, *inline = self.file.chunks
        content = json.loads(bytes(header))
        content["meta"].update(meta)
        return replace(self, file=_file(content, inline))

    def detached(self, stored_parts: Container[str] = ()) -> "Packed":
        """A copy that owns its bytes, and omits the large pieces whose digests are in `stored_parts`."""
        omitted = {digest: piece.size for digest, piece in self.parts.items() if digest in stored_parts}
        parts = {digest: Piece([b"".join(self.parts[digest].chunks)]) for digest in self.parts.keys() - omitted}
        file = Piece([*self.file.chunks[:3], b"".join(self.file.chunks[3:])])
        return Packed(file, parts, self.omitted | omitted)


class _StoredPiece(Piece):
    """Stands for a large piece that is stored already, and has none of its bytes."""

    def __init__(self, piece: Piece) -> None:
        super().__init__(())
        self.size, self.digest = piece.size, piece.digest


def detached(stream: Stream, stored_parts: Container[str]) -> Stream:
    """A copy that owns its bytes, and omits the large pieces whose digests are in `stored_parts`."""

    def copied(piece: Piece) -> Piece:
        if piece.size >= SHARE_FROM and piece.digest in stored_parts:
            return _StoredPiece(piece)
        return piece if all(type(chunk.obj) is bytes for chunk in piece.chunks) else Piece([b"".join(piece.chunks)])

    segments = {name: copied(piece) for name, piece in stream.segments.items()}
    return replace(stream, segments=segments, buffers=[[*map(copied, pieces)] for pieces in stream.buffers])


def pack(sections: Mapping[str, Stream], meta: Mapping[str, Any], share_from: int = SHARE_FROM) -> Packed:
    inline: list[Any] = []
    parts: dict[str, Piece] = {}
    omitted: dict[str, int] = {}
    offset = 0

    def place(piece: Piece) -> str | list[int]:
        nonlocal offset
        if isinstance(piece, _StoredPiece):
            omitted[piece.digest] = piece.size
            return piece.digest
        if piece.size >= share_from:
            parts[piece.digest] = piece
            return piece.digest
        inline.extend(piece.chunks)
        offset += piece.size
        return [offset - piece.size, piece.size]

    def place_all(buffers: list[Piece]) -> Iterator[Any]:
        """Small arrays are bundled, so that a long list of them is stored once, as one large array would be."""
        for is_small, group in itertools.groupby(buffers, lambda piece: piece.size < share_from):
            if is_small:
                yield {"bundle": place(_bundle(list(group)))}
            else:
                yield from map(place, group)

    index = {
        name: {
            "segments": {key: place(piece) for key, piece in stream.segments.items()},
            "buffers": [entry for buffers in stream.buffers for entry in place_all(buffers)],
        }
        for name, stream in sections.items()
    }
    return Packed(_file({"meta": meta, "sections": index}, inline), parts, omitted)


def _file(content: Mapping[str, Any], inline: list[Any]) -> Piece:
    """An archive's own file. Its first three chunks are the signature, the header's length and the header."""
    header = json.dumps(content).encode()
    return Piece([_SIGNATURE, _LENGTH.pack(len(header)), header, *inline])


def with_meta(path: Path, meta: Mapping[str, Any]) -> Piece:
    """The file of an archive that is like the stored one, with more entries in its meta."""
    header, inline = _split(path)
    return _file(header | {"meta": {**header["meta"], **meta}}, [inline])


def _split(path: Path) -> tuple[dict[str, Any], memoryview]:
    """An archive's header, and its small pieces."""
    data, start = memoryview(path.read_bytes()), len(_SIGNATURE) + _LENGTH.size
    (length,) = _LENGTH.unpack_from(data, len(_SIGNATURE))
    return json.loads(bytes(data[start : start + length])), data[start + length :]


def _bundle(pieces: list[Piece]) -> Piece:
    """One piece that holds the number of `pieces`, the size of each, and then their bytes."""
    sizes = struct.pack(f"<{len(pieces) + 1}Q", len(pieces), *(piece.size for piece in pieces))
    return Piece([sizes, *(chunk for piece in pieces for chunk in piece.chunks)])


def _unbundle(data: memoryview) -> Iterator[bytearray]:
    (count,) = _LENGTH.unpack_from(data)
    start = _LENGTH.size * (count + 1)
    for size in struct.unpack_from(f"<{count}Q", data, _LENGTH.size):
        yield bytearray(data[start : start + size])
        start += size


class Archive:
    """Opens a file that has passed its checksum. `find_part` gives the verified file for a digest."""

    def __init__(self, path: Path, find_part: Callable[[str], Path]) -> None:
        header, self._inline = _split(path)
        self.meta: dict[str, Any] = header["meta"]
        self._sections = header["sections"]
        self._find_part = find_part

    def names(self, section: str) -> list[str]:
        """The names of a section's values."""
        return list(self._sections[section]["segments"])

    def parts(self) -> set[str]:
        places = (
            entry["bundle"] if isinstance(entry, dict) else entry
            for section in self._sections.values()
            for entry in (*section["segments"].values(), *section["buffers"])
        )
        return {place for place in places if isinstance(place, str)}

    def load(
        self, section: str, namespace: dict[str, Any], definitions: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Unpickle a section. This runs whatever its author put in it."""
        index = self._sections[section]
        segments = {name: self._read(place) for name, place in index["segments"].items()}
        return streams.load(
            segments, self._buffers(index["buffers"]), namespace, {} if definitions is None else definitions
        )

    def _buffers(self, entries: list[Any]) -> Iterator[Any]:
        for entry in entries:
            if isinstance(entry, dict):
                yield from _unbundle(memoryview(self._read(entry["bundle"])))
            else:
                yield self._read(entry)

    def _read(self, place: str | list[int]) -> Any:
        if not isinstance(place, str):
            return bytearray(self._inline[place[0] : place[0] + place[1]])
        path = self._find_part(place)
        size = path.stat().st_size
        with path.open("rb") as file:
            if size >= _MAP_FROM:
                # Copy on write: a node's trials share the pages, and one that writes gets its own.
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            data = bytearray(size)
            file.readinto(data)
            return data
