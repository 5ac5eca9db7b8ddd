"""Trusts one certificate by its fingerprint, since a factory's may not name its address."""

import asyncio
import hashlib
import ssl

NOT_PINNED = "is not the pinned one"
_HANDSHAKE_S = 5


def trust_only(fingerprint: str) -> ssl.SSLContext:
    """A TLS context for asyncio. With any other certificate, the handshake itself fails.

    So no request, and no password, is ever sent to a server that has another.
    """

    class PinnedSession(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            if (seen := _fingerprint_of(self)) != fingerprint:
                raise ssl.SSLCertVerificationError(
                    ssl.SSL_ERROR_SSL, f"its certificate, with the fingerprint {seen}, {NOT_PINNED}"
                )

    context = _unchecked()
    context.sslobject_class = PinnedSession
    return context


async def fingerprint_at(host: str, port: int) -> str | None:
    """The fingerprint of the certificate that is shown there, if any. No request is sent."""
    try:
        async with asyncio.timeout(_HANDSHAKE_S):
            _, connection = await asyncio.open_connection(host, port, ssl=_unchecked())
    except OSError:
        return None
    try:
        return _fingerprint_of(connection.get_extra_info("ssl_object"))
    finally:
        connection.transport.abort()


def _fingerprint_of(session: ssl.SSLObject) -> str:
    """SHA-256 of the peer's certificate, as `openssl x509 -fingerprint -sha256` prints it."""
    return hashlib.sha256(session.getpeercert(binary_form=True) or b"").digest().hex(":").upper()


def _unchecked() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
