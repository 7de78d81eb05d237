"""The ZIP archive that holds a trace or a capture: a manifest, tensors, and other JSON."""

from __future__ import annotations

import json
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from onnxscope.reading import Source
from onnxscope.trace.file.fields import typed
from onnxscope.trace.file.values import ALIGNMENT, ValueReader, ValueWriter
from onnxscope.trace.saved.damage import open_file, our_kind, size_of
from onnxscope.values import HostArray, Value

_MANIFEST, _TENSORS, _VALUES = "manifest.json", "tensors.bin", "values.json"
_HEADER = struct.Struct("<4s22xHH")  # Of a member: its mark, and the lengths of what follows.
_ZIP64_FIELD = 20
_PADDING_FIELD = 0xD935  # As Android's zipalign writes it.


class Format(NamedTuple):
    """A kind of archive. Its files end in its `name`, and every earlier version is read too."""

    name: str
    version: int
    noun: str

    def is_in(self, path: Path) -> bool:
        """Tell by a file's first bytes, or else by its name."""
        with suppress(OSError, ValueError), open_file(path) as file:
            if kind := our_kind(file.read(256)):
                return kind == self.noun
        return path.suffix.lower() == f".{self.name}"

    def write_manifest(self, archive: zipfile.ZipFile, fields: Mapping[str, Any]) -> None:
        write_json(archive, _MANIFEST, {"format": self.name, "version": self.version, **fields})

    def read_manifest(self, archive: zipfile.ZipFile) -> dict[str, Any]:
        match read_json(archive, _MANIFEST) if _MANIFEST in archive.namelist() else None:
            case {"format": self.name, "version": int(version)} if version > self.version:
                raise ValueError(
                    f"it has version {version} of the format, and this onnxscope reads up to "
                    f"{self.version}. Upgrade onnxscope"
                )
            case {"format": self.name, "version": int(version)} as manifest if version > 0:
                return typed(manifest, dict)
            case {"format": "onnxtrace" | "onnxcapture" as name} if name != self.name:
                noun = name.removeprefix("onnx")
                raise ValueError(f"it is a {noun}, not a {self.noun}. Open it with open_{noun}")
        raise ValueError(
            f"it is a ZIP archive without a {self.noun}'s manifest. If it holds saved values, such "
            "as an .npz file, pass its path to compare"
        )


@contextmanager
def writing_values(
    archive: zipfile.ZipFile, file: IO[bytes], elsewhere: Mapping[int, str]
) -> Iterator[ValueWriter]:
    with archive.open(_aligned(_TENSORS, file.tell()), "w", force_zip64=True) as data:
        yield (values := ValueWriter(data, elsewhere))
    write_json(archive, _VALUES, values.rows)


def read_values(
    archive: zipfile.ZipFile, file: IO[bytes], path: Path, weights: Mapping[str, HostArray]
) -> list[Value]:
    reader = ValueReader(Source(path), _span(archive, file), weights)
    for found in typed(read_json(archive, _VALUES), list):
        reader.add(found)
    return reader.values


def _aligned(name: str, header_start: int) -> zipfile.ZipInfo:
    """Pad a member's header, so that its content can be mapped as arrays."""
    member, field = zipfile.ZipInfo(name), struct.Struct("<HH")
    padding = -(header_start + _HEADER.size + len(name) + _ZIP64_FIELD + field.size) % ALIGNMENT
    member.extra = field.pack(_PADDING_FIELD, padding) + bytes(padding)
    return member


def _span(archive: zipfile.ZipFile, file: IO[bytes]) -> range:
    """Return where the tensors lie in the file."""
    member = archive.getinfo(_TENSORS)
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it has been compressed, so its tensors cannot be read one by one")
    if 0 <= member.header_offset <= (size := size_of(file)) - _HEADER.size:
        file.seek(member.header_offset)
        mark, *lengths = _HEADER.unpack(file.read(_HEADER.size))
        start = member.header_offset + _HEADER.size + sum(lengths)
        if mark == b"PK\x03\x04" and start + member.file_size <= size:
            return range(start, start + member.file_size)
    raise ValueError("its tensors are not where it says")


def write_json(archive: zipfile.ZipFile, name: str, content: Any) -> None:
    text = json.dumps(content, allow_nan=False, separators=(",", ":"))
    archive.writestr(zipfile.ZipInfo(name), text)


def read_json(archive: zipfile.ZipFile, name: str) -> Any:
    return json.loads(archive.read(name))
