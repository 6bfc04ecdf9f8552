"""YAML text to plain data that remembers its lines, within fixed limits."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from trivet.spec.problems import Flaw, Key, Problem, SpecError
from trivet.spec.scalars import resolve

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 500_000
MAX_EXPANDED_BYTES = 64 * 2**20

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TOO_DEEP = f"nests deeper than {MAX_DEPTH} levels; flatten it"
_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", _CORE + "str"}
_KNOWN_TAGS = {None, *_TEXT_TAGS, *(_CORE + name for name in ("int", "float", "bool", "null", "map", "seq", "merge"))}
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_ODD_SPACE = re.compile("[\xa0\u2000-\u200b\u202f\u3000\ufeff]")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FIXES = {
    "mapping values are not allowed": "check the indentation, and quote a value that holds ': '",
    "could not find expected ':'": "write `key: value`, with a space after the colon",
    "expected ',' or": "close the bracket, or put a comma between the items",
    "unexpected end of stream": "close the quotes",
    "cannot start any token": "put the value in quotes",
    "alphabetic or numeric": "put a value that starts with * or & in quotes",
    "escape": "use single quotes around text with backslashes",
}


@dataclass
class Source:
    """The documents of one file. `duplicates` are left for the caller, who may have more to report with them."""

    name: str
    documents: list[Any] = field(default_factory=list)
    duplicates: list[Problem] = field(default_factory=list)
    # By the id of a mapping or list: itself (so that the id stays taken), its first line, and its entries' lines.
    places: dict[int, tuple[Any, int, dict[Any, int]]] = field(default_factory=dict)

    def line_of(self, collection: object) -> int:
        return self.places[id(collection)][1] if id(collection) in self.places else 1

    def locate(self, flaw: Flaw) -> Problem:
        """Place a flaw at its key in the first document, or at the nearest key above it that was written."""
        value = self.documents[0]
        line = self.line_of(value)
        shown: list[str | int] = []
        for part in flaw.key:
            lines = self.places[id(value)][2] if id(value) in self.places else {}
            if part in lines:
                line, value = lines[part], value[part]
            elif isinstance(part, int):
                continue  # one value stood for a list
            else:
                value = None
            shown.append(part)
        return Problem(self.name, line, _dotted(tuple(shown)), flaw.message, flaw.code)


def _dotted(key: Key) -> str:
    # In `{token:VALUE}`, with its space forgotten, the value has become part of the key.
    parts = (f"[{part}]" if isinstance(part, int) else "." + re.sub("(?s):.+", ":...", part[:100]) for part in key)
    return "".join(parts).removeprefix(".")


def refusal(name: str, line: int | None, code: str, message: str) -> SpecError:
    return SpecError([Problem(name, line, "", message, code)])


def read_text(path: Path) -> str:
    """A file's text, in whichever Unicode encoding it was saved."""
    name = str(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise refusal(name, None, "no-file", "there is no such file; check the path") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise refusal(name, None, "no-file", f"cannot be read ({reason}); check the path and its rights") from None
    if len(data) > MAX_BYTES:
        raise refusal(name, None, "too-large", f"is larger than {MAX_BYTES >> 20} MiB; is it the right file?")
    unmarked = "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8"
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), unmarked)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise refusal(name, line, "encoding", "is neither UTF-8 nor UTF-16 text; save it as UTF-8") from None


def parse(text: str, name: str) -> Source:
    """Parse every document that is not empty."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if found := _FORBIDDEN.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise refusal(name, line, "encoding", f"holds the control character U+{ord(found[0]):04X}; delete it")
    try:
        return _Builder(Source(name), yaml.parse(text, _Parser)).build()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text.split("\n"), name) from None
    except UnicodeError:
        raise refusal(name, None, "encoding", "holds a %-escape that is no character; remove the tag") from None


def _explain(error: yaml.MarkedYAMLError, lines: list[str], name: str) -> SpecError:
    """Name the cause of a syntax error without quoting the line, which may hold a secret."""
    found = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    began = min(error.context_mark.line if error.context_mark else found, found)
    for number in (found, began, max(found - 1, 0)):
        if lines[number].startswith("```"):
            return refusal(name, number + 1, "syntax", "is a Markdown fence; delete the lines that start with ```")
        if re.match(r"[ -]*\t", lines[number]):
            return refusal(name, number + 1, "tab", "is indented with a tab, which YAML forbids; use spaces")
        if odd := _ODD_SPACE.search(lines[number]):
            message = f"holds U+{ord(odd[0]):04X}, which only looks like a space; retype the spaces"
            return refusal(name, number + 1, "syntax", message)
    cause = error.problem or "cannot be parsed"
    if "nesting depth" in cause:  # the scanner reads ahead, and can reach its own limit first
        return refusal(name, found + 1, "too-deep", _TOO_DEEP)
    fix = next((fix for sign, fix in _FIXES.items() if sign in cause), "check the indentation and the quotes")
    line = found if "block" in (error.context or "") else began
    return refusal(name, line + 1, "syntax", f"is not valid YAML ({cause}); {fix}")


class _Builder:
    """Builds values from the parser's events. An alias is a copy, so that changing one place changes no other."""

    def __init__(self, source: Source, events: Iterator[Any]) -> None:
        self.source = source
        self.events = events
        self.anchors: dict[str, Any] = {}
        self.values = 0
        self.bytes = 0

    def build(self) -> Source:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors.clear()
                document = self.value(next(self.events), ())
                if document is not None:
                    self.source.documents.append(document)
        return self.source

    def refuse(self, line: int, key: Key, code: str, message: str) -> SpecError:
        return SpecError([Problem(self.source.name, line, _dotted(key[:8]), message, code)])

    def count(self, line: int, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.refuse(line, (), "too-deep", _TOO_DEEP)
        if self.values > MAX_VALUES or self.bytes > MAX_EXPANDED_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_EXPANDED_BYTES >> 20} MiB"
            raise self.refuse(line, (), "too-large", f"exceeds {limits} with its aliases expanded; repeat less")

    def value(self, event: Any, key: Key) -> Any:
        line = event.start_mark.line + 1
        self.count(line, len(key))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = "this alias has no finished anchor above it; define the &anchor first, or quote the value"
                raise self.refuse(line, key, "unknown-alias", message)
            return self.copy(self.anchors[event.anchor], line, len(key))
        if event.tag not in _KNOWN_TAGS:
            raise self.refuse(line, key, "tag", "YAML tags are not supported; quote a value that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag in _TEXT_TAGS or (event.tag is None and event.style)
            value = event.value if is_text else resolve(event.value, str(key[-1]) if key else "")
        elif isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(line, key)
        else:
            value = self.sequence(line, key)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def sequence(self, line: int, key: Key) -> list[Any]:
        items: list[Any] = []
        lines = {}
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            lines[len(items)] = event.start_mark.line + 1
            items.append(self.value(event, (*key, len(items))))
        self.source.places[id(items)] = (items, line, lines)
        return items

    def mapping(self, first_line: int, key: Key) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        lines: dict[str, int] = {}
        own: set[str] = set()
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            name = self.name(event, key)
            value = self.value(next(self.events), (*key, name))
            if name == "<<" and not getattr(event, "style", None):
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self.refuse(line, key, "syntax", "<< merges only mappings; write `<<: *anchor`")
                    for inherited in (each for each in merged if each not in entries):
                        entries[inherited] = merged[inherited]
                        lines[inherited] = self.source.places[id(merged)][2][inherited]
            elif name in own:
                message = f"is already given on line {lines[name]}; keep one of the two"
                self.source.duplicates.append(
                    Problem(self.source.name, line, _dotted((*key, name)), message, "duplicate-key")
                )
            else:
                own.add(name)
                entries[name], lines[name] = value, line
        self.source.places[id(entries)] = (entries, first_line, lines)
        return entries

    def name(self, event: Any, key: Key) -> str:
        """Keys are always text, as typed."""
        name = self.value(event, key)
        if isinstance(event, yaml.ScalarEvent):
            return str(event.value)
        if not isinstance(name, str):
            message = "a key must be text; quote a value that starts with {{ or ["
            raise self.refuse(event.start_mark.line + 1, key, "syntax", message)
        return name

    def copy(self, value: Any, line: int, depth: int) -> Any:
        self.count(line, depth)
        twin: Any
        if isinstance(value, dict):
            self.bytes += sum(map(len, value))
            twin = {name: self.copy(item, line, depth + 1) for name, item in value.items()}
        elif isinstance(value, list):
            twin = [self.copy(item, line, depth + 1) for item in value]
        else:
            self.bytes += len(value) if isinstance(value, str) else 0
            return value
        self.source.places[id(twin)] = (twin, *self.source.places[id(value)][1:])
        return twin
