"""Small facts about addresses."""

import asyncio
import ssl
from enum import Enum

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from trivet.errors import UnreachableError

_KNOCK_SECONDS = 2


class Knock(Enum):
    OPEN = "open"
    REFUSED = "connection refused"
    SILENT = "no answer"


def url_host(address: object) -> str:
    return f"[{address}]" if ":" in str(address) else str(address)


async def knock(address: str, port: int, timeout: float = _KNOCK_SECONDS) -> Knock:
    try:
        async with asyncio.timeout(timeout):
            _, writer = await asyncio.open_connection(address, port)
    except ConnectionRefusedError:
        return Knock.REFUSED
    except OSError:
        return Knock.SILENT
    writer.transport.abort()
    return Knock.OPEN


def unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def is_issued_by(certificate: x509.Certificate, authority_pem: str) -> bool:
    try:
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(authority_pem.encode()))
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


async def served_certificate(address: str, port: int) -> x509.Certificate:
    """Whatever the server shows, unverified. Nothing is sent to it."""
    context = unverified_context()
    context.set_alpn_protocols(["h2", "http/1.1"])
    try:
        async with asyncio.timeout(10):
            _, writer = await asyncio.open_connection(address, port, ssl=context)
    except OSError as error:
        raise UnreachableError(f"{url_host(address)}:{port} does not answer ({error or 'timed out'})") from error
    certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return x509.load_der_x509_certificate(certificate)
