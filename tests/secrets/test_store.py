from pathlib import Path

import pyrage
import pytest

from trivet.errors import InputError
from trivet.secrets import age, store

FILE = Path("home.secrets.sops.yaml")


async def test_format_1_opens_for_ever(project):
    opened = await store.read(FILE)
    assert (opened.cluster_name, opened.cluster_id) == ("home", "v1-b4be184a7db3b1b3")
    assert opened.values == {"example": "correct horse battery"}
    assert opened.derive("backup") == "9bd4b5313e6e77d410ded0e38d2b36e307b4b4a4370218f5ba1a22a9f8f4c08f"


async def test_awkward_values_come_back_and_none_is_left_plain(project, monkeypatch):
    Path(".sops.yaml").write_text("creation_rules: [{encrypted_regex: '^(data|stringData)$', age: age1x}]")
    monkeypatch.setenv("SOPS_PGP_FP", "0" * 40)
    values = {"a_unencrypted": "in-plain-sight", "123": "123", "true": "true", "null": "~", "sops": "ENC[x]"}
    values |= {"lines": " one\r\n\ttwo \n\n", "unicode": "pässwörd 🔑 \u2028"}
    async with store.editing(FILE) as opened:
        opened.data["values"] = dict(values)
    assert (await store.read(FILE)).values == values
    assert "in-plain-sight" not in FILE.read_text()


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("sops_age_key_file", None, "no age key at"),
        ("sops_age_key_file", lambda _: str(pyrage.x25519.Identity.generate()), "wrong age key"),
        ("sops_age_key_file", lambda text: text.strip()[:-3], "age key in .* is damaged"),
        (FILE, None, "put its secrets file back"),
        (FILE, lambda text: text[:2000], "not a file that sops encrypted"),
        (FILE, lambda text: text.replace("seed:", "weed:"), "is damaged"),
    ],
)
async def test_what_cannot_be_opened_says_why(project, name, spoil, cause):
    path = Path(name)
    path.write_text(spoil(path.read_text())) if spoil else path.unlink()
    with pytest.raises(InputError, match=cause):
        await store.read(FILE)


def test_recipients_come_and_go_but_nobody_locks_themselves_out(cli):
    (own,), mate = age.own_recipients(), pyrage.x25519.Identity.generate()
    assert "last recipient" in cli("secret", "recipients", "remove", own, status=3)
    assert str(mate) not in cli("secret", "recipients", "add", str(mate), status=2)
    cli("secret", "recipients", "add", str(mate.to_public()))
    assert "lock you out" in cli("secret", "recipients", "remove", own, status=3)
    age.key_file().write_text(str(mate))
    cli("secret", "recipients", "remove", own)
    assert cli("secret", "recipients", "list").split() == [str(mate.to_public())]
