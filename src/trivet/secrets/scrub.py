"""Every secret that this process has seen, so that none is shown."""

import base64

REDACTED = "REDACTED"
_SHORTEST = 6  # anything shorter would blank out ordinary words
_SHORTEST_PIECE = 16

_known: set[str] = set()


def remember(secret: str) -> str:
    """Also remembers the lines and the base64 of `secret`, since programs quote it in those forms."""
    pieces = {line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_PIECE}
    if len(secret) >= _SHORTEST:
        _known.update({secret, base64.b64encode(secret.encode()).decode(), *pieces})
    return secret


def scrub(text: str) -> str:
    for secret in sorted((each for each in _known if each in text), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text
