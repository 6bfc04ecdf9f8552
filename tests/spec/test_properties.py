"""Seeded damage to the examples: the loader explains or accepts, and what it accepts survives being written again."""

import random

import pytest

from trivet.spec import SpecError
from trivet.spec.yamlio import dump, parse_documents

EXAMPLES = ["minimal", "two-servers-and-a-pi", "full", "k0s", "existing"]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    10**19,
    1.5,
    float("inf"),
    "",
    " ",
    "é\n",
    "\0",
    "~nobody/x",
    "²",
    "::",
    "https://[",
]
ODD_VALUES += ["255.255.255.255", "fe80::1%a", "0.0.0.0/0", "::/0", [], [[]], [None], {}, {"": None}, "dhcp", "witness"]
ODD_KEYS = ["absent", "count", "talos", "k0s", "ssh", "vm", "cp-2", "addressing", "patches", "existing", "bgp", "[key]"]
ODD_BYTES = [bytes([byte]) for byte in b"\t\n\0\xff:-[]{}&*!|>'\"%@#?, 0"] + [
    b"<<: ",
    b"\n---\n",
    b"\xe2\x80\xa8",
    b"&a ",
]


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


def with_damaged_values(text, chance):
    [document] = parse_documents(text, "example")
    for _ in range(chance.randint(1, 3)):
        (parent, key), (other, other_key) = chance.choices(list(slots(document)), k=2)
        value = chance.choice(ODD_VALUES) if chance.random() < 0.6 else other[other_key]
        [[value]] = parse_documents(dump([value]), "copy")
        action = chance.random()
        if action < 0.35:
            del parent[key]
        else:
            parent[chance.choice(ODD_KEYS) if action < 0.55 and isinstance(parent, dict) else key] = value
    return dump(document)


def with_damaged_bytes(text, chance):
    data = bytearray(text.encode())
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data))
        data[start : start + chance.choice((0, 1, 20))] = chance.choice(ODD_BYTES)
    return bytes(data)


@pytest.mark.parametrize("damage", [with_damaged_values, with_damaged_bytes])
@pytest.mark.parametrize("example", EXAMPLES)
def test_damage_never_ends_in_a_traceback(files, example, damage):
    outcomes = set()
    for seed in range(120):
        content = damage(files.example(example), random.Random(seed))
        try:
            cluster = files.load(content)
        except SpecError as error:
            outcomes.add("explained")
            assert len(str(error).splitlines()) == len(error.problems) > 0, seed
        else:
            outcomes.add("accepted")
            assert files.load(dump(*parse_documents(files.path.read_text(), "accepted"))) == cluster, seed
    assert outcomes == {"explained", "accepted"}
