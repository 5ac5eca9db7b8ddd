"""Reads `--config` and `--set`, and refuses a mistake with the nearest thing that is valid."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from gputide.base.decoding import read_text
from gputide.base.errors import UsageError
from gputide.base.spelling import intended_name
from gputide.config.schema import Config

KEYS: dict[str, FieldInfo] = {
    f"{section}.{field.alias or name}": field
    for section, settings in Config()
    for name, field in type(settings).model_fields.items()
}

STORE_URL_VARIABLE = "GPUTIDE_STORE_URL"

_SECTIONS = ", ".join(Config.model_fields)
# What word processors and web pages make of quotes and spaces.
_PLAIN = str.maketrans("\u201c\u201d\u201e\u2018\u2019\u00a0\u202f", '"""\'\'  ')


def load_config(path: Path | None = None, assignments: Sequence[str] = ()) -> Config:
    """For code that starts a site of its own, which is simulated unless it has `site.hosts`."""
    config = config_of(read_settings(path, assignments))
    return config if config.site.hosts else config.as_simulated()


def read_settings(path: Path | None, assignments: Sequence[str]) -> dict[str, Any]:
    """The settings that the file, the environment and `--set` give, by key. Later ones win."""
    values: dict[str, Any] = {}
    if path:
        values = _known(_flatten(_read_toml(path)), where=f"in {path}")
        values = _with_full_paths(values, path.parent)
    if store_url := os.getenv(STORE_URL_VARIABLE, "").strip():
        values["store.url"] = store_url
    values |= _known(map(_parse_assignment, assignments), where="in --set")
    return _with_full_paths(values, Path())


def config_of(settings: Mapping[str, Any]) -> Config:
    sections: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    try:
        config = Config.model_validate(sections)
    except ValidationError as error:
        raise UsageError("\n".join(map(_explain, error.errors()))) from None
    return config.as_simulated() if config.simulated else config


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}") from None
    try:
        return _parse_toml("\n".join(text.splitlines()) + "\n")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Write one `key = value` a line, "
            'with text in "straight quotes"'
        ) from None


def _parse_toml(text: str) -> dict[str, Any]:
    """Valid TOML is taken as written, since a curly quote may belong to a value."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(text.translate(_PLAIN))


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise UsageError(f"--set {assignment} has no value; write it like --set policy.calm_s=5")
    try:
        return key, _parse_toml(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text


def _known(pairs: Iterable[tuple[str, Any]], where: str) -> dict[str, Any]:
    values = dict(pairs)
    for key, value in values.items():
        if key not in KEYS:
            raise UsageError(f"unknown setting {key} {where}; {_key_hint(key)}")
        if isinstance(value, bool) and KEYS[key].annotation is not bool:
            raise UsageError(f"{key} is not a switch, so it cannot be {str(value).lower()} {where}")
        if isinstance(value, str) and not value.strip() and KEYS[key].default is None:
            values[key] = None
    return values


def _with_full_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Makes paths absolute, because a site's processes run in another folder than the command."""

    def full(key: str, value: object) -> object:
        if key == "model.class" and isinstance(value, str):
            # Imported here so that commands start quickly.
            from gputide.models.custom.code import with_full_path

            return with_full_path(value, folder)
        is_path = isinstance(value, str) and Path in get_args(KEYS[key].annotation)
        if isinstance(value, list) and Path in get_args(KEYS[key].annotation):
            return [full(key, each) for each in value]
        return (folder / os.path.expanduser(str(value))).absolute() if is_path else value  # noqa: PTH111

    return {key: full(key, value) for key, value in values.items()}


def _key_hint(key: str) -> str:
    section, _, name = key.lower().rpartition(".")
    # By the name alone, since a shared section would make any two keys look alike.
    intended = intended_name(name, {known.split(".")[1] for known in KEYS})
    if namesakes := [known for known in KEYS if known.split(".")[1] == intended]:
        (nearest,) = difflib.get_close_matches(key.lower(), namesakes, n=1, cutoff=0)
        return f"did you mean {nearest}?"
    if siblings := [known for known in KEYS if known.startswith(f"{section}.")]:
        return f"that section has {', '.join(siblings)}"
    return f"the sections are {_SECTIONS}"


def _value_hint(given: object, choices: Sequence[str]) -> str:
    intended = intended_name(str(given), choices)
    return f"did you mean {intended}?" if intended else f"use {' or '.join(choices)}"


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"][:2]))
    given, field = error["input"], KEYS[key]
    rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if key == "site.hosts":
        return _explain_host(error, rule)
    if not field.repr:  # It may hold a password.
        return f"{key} {rule}"
    shown = str(given) if isinstance(given, Path) else given
    refusal = f"{key} cannot be {shown!r}: {rule.partition(', unable')[0]}"
    if key == "slo.target" and re.fullmatch(r"[5-9][0-9](\.[0-9]{1,3})? ?%?", str(given)):
        return f"{refusal}; it is a share, so did you mean {float(str(given).rstrip('%')) / 100:g}?"
    bounds = error.get("ctx", {})
    if (bound := bounds.get("ge", bounds.get("le"))) is not None:
        return f"{refusal}; the nearest valid value is {bound:g}"
    if field.annotation is bool:
        return f"{refusal}; {_value_hint(given, ['true', 'false'])}"
    if error["type"] == "literal_error":
        return f"{refusal}; {_value_hint(given, get_args(field.annotation))}"
    if field.default not in (None, ()):
        return f"{refusal}; the default is {field.default}"
    return refusal


def _explain_host(error: ErrorDetails, rule: str) -> str:
    match error["loc"][2:]:
        case (int(index), *names) if names:
            if error["type"] == "extra_forbidden":
                rule = "a host has only name, address, gpus and chassis_ids"
            shown = "" if error["type"] == "missing" else f" cannot be {error['input']!r}"
            return f"site.hosts, host number {index + 1}: {names[0]}{shown}: {rule}"
    return f"site.hosts: {rule}; give each host a [[site.hosts]] table, as `gputide init` does"
