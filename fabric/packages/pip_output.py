"""Turns what pip printed into a cause that anyone may read."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

_MASK = "***"
# An index may take its token as the user, the password, a part of the path or the query.
_URL = re.compile(r"\b(?!file:)([a-z][\w+]*://)([^\s/]*@)?([^\s/?#'\"]+)([^\s'\"]*)")
_SHORTEST_VALUE = 4
_SHORTEST_TOKEN_IN_A_PATH = 8
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".git")
# pip names the path that it retried, which may hold a token.
_RETRY = re.compile(r"WARNING: Retrying .* after connection broken by '(.*)': \S*$")
_ERROR = re.compile(r"\s*(?:(?:ERROR|error|fatal): (.*)|([\w.]+(?:Error|Exception): .*))")
_NO_CAUSE = ("subprocess-exited-with-error", "metadata-generation-failed", "ResolutionImpossible")
_CONFLICT = re.compile(r"^The conflict is caused by:\n((?: +.*\n)+)", re.MULTILINE)
_MOST_LINES = 4
_LONGEST_LINE = 300


def masked(text: str, values: Iterable[str], lines: Iterable[str]) -> str:
    """The text without these values of variables, or what URLs in them or in `lines` may hide."""
    values = list(values)
    secrets = {*values, *(part for each in (*values, *lines) for part in _secrets_of_urls(each))}
    for secret in sorted(secrets, key=len, reverse=True):
        # A URL keeps its host, which says what could not be reached.
        if len(secret) >= _SHORTEST_VALUE and not _URL.fullmatch(secret):
            text = text.replace(secret, _MASK)
    return _URL.sub(lambda url: f"{url[1]}{url[3]}{f'/{_MASK}' if url[4] else ''}", text)


def _secrets_of_urls(text: str) -> Iterator[str]:
    for _, login, _, rest in _URL.findall(text):
        path, _, query = rest.partition("#")[0].partition("?")
        steps = [s for s in path.split("/") if len(s) >= _SHORTEST_TOKEN_IN_A_PATH]
        for part in (
            *login.removesuffix("@").split(":"),
            *(step for step in steps if not step.endswith(_ARCHIVES)),
            *(pair.rpartition("=")[2] for pair in query.split("&")),
        ):
            yield from (part, unquote(part))


def cause(output: str, mask: Callable[[str], str]) -> str:
    """Why pip failed, in its own words and on one line. `mask` hides a line's secrets."""
    lines = output.splitlines()
    errors = [found[1] or found[2] for found in map(_ERROR.match, lines) if found]
    errors = [error for error in dict.fromkeys(errors) if not error.startswith(_NO_CAUSE)]
    said = errors[-_MOST_LINES:] or [line for line in lines if line.strip()][-1:]
    if conflict := _CONFLICT.search(output):
        said += conflict[1].splitlines()[:_MOST_LINES]
    # An index that cannot be reached would otherwise read like a package that does not exist.
    said += [f"a connection failed: {found[1]}" for found in map(_RETRY.search, lines) if found][
        -1:
    ]
    said += [line for line in lines if "Expected sha" in line or "  Got  " in line][:2]
    words = "; ".join(" ".join(mask(line).split())[:_LONGEST_LINE].rstrip(".") for line in said)
    return "".join(filter(str.isprintable, words))
