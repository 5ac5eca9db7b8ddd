"""One id for a shopper, whether a user or an anonymous session."""

_MARK = "\x1f"  # ASCII's unit separator, which the importer refuses in an id
SESSION_PREFIX = f"{_MARK}session:"


def user_shopper(user_id: str) -> str:
    """The user's own id, escaped in the one case where it could pass for a session's."""
    return _MARK + user_id if user_id.startswith(_MARK) else user_id


def session_shopper(session_id: str) -> str:
    return SESSION_PREFIX + session_id
