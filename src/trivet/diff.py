"""A readable difference between two trees of settings, with no secret in it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from trivet.secrets.scrub import REDACTED, scrub

Path = tuple[str, ...]

_SENSITIVE = re.compile(
    r"(?i)(secret|token|password|passphrase|credentials?|auth|\w+key|crt|contents?|"
    r"environment|env|(?<!meta)data|configFiles|variables|headers)$"
)
_KEY_HOLDERS = re.compile(r"(?i)(ca|serviceAccount|clientIdentity|tls)$")
_LONGEST = 160


def flatten(tree: Any, at: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each value by its path. A list is one value; an empty list or mapping, or a null, is none."""
    if isinstance(tree, Mapping):
        for key, value in tree.items():
            yield from flatten(value, (*at, str(key)))
    elif tree is not None and tree != []:
        yield at, tree


def changed_paths(old: Mapping[Path, Any], new: Mapping[Path, Any]) -> list[Path]:
    return [path for path in dict.fromkeys([*new, *old]) if old.get(path) != new.get(path)]


def describe(old: Mapping[Path, Any], new: Mapping[Path, Any]) -> list[str]:
    """A value that leaves is not shown: it may be a secret that we no longer know."""
    lines = []
    for path in changed_paths(old, new):
        name = ".".join(path)
        if path not in new:
            lines.append(f"- {name}")
        elif path not in old:
            lines.append(f"+ {name}: {_shown(path, new[path])}")
        elif REDACTED in (after := _shown(path, new[path], whole=True)):
            lines.append(f"~ {name}: changed, to {_cut(after)}")
        else:
            lines.append(f"~ {name}: {_shown(path, old[path])} -> {_cut(after)}")
    return lines


def _shown(path: Path, value: Any, *, whole: bool = False) -> str:
    text = json.dumps(_masked(path, value), ensure_ascii=False, default=str)
    return text if whole else _cut(text)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def _masked(path: Path, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _masked((*path, str(key)), each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(path, each) for each in value]
    if isinstance(value, bool):
        return value
    is_key = len(path) > 1 and path[-1] == "key" and _KEY_HOLDERS.search(path[-2])
    if is_key or any(_SENSITIVE.search(part) for part in path):
        return REDACTED
    return scrub(value) if isinstance(value, str) else value
