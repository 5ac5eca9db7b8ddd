"""The bearer-token check of the FastAPI services."""

import hmac
from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request


def require_token(token: str) -> Callable[[Request], Awaitable[None]]:
    expected = f"Bearer {token}".encode()

    async def check(request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), expected):
            raise HTTPException(
                401,
                "the token is missing or wrong; send it as 'Authorization: Bearer TOKEN'",
                headers={"WWW-Authenticate": "Bearer"},
            )

    return check
