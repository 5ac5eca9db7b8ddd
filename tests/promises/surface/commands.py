"""Commands, their arguments and their flags."""

import functools
import inspect
from enum import EnumType
from typing import Literal, get_args, get_origin

import typer

from gputide.cli import app
from tests.promises.pin import REQUIRED


@functools.cache
def every_command():
    """By name, such as `gputide jobs show`. Groups are among them."""

    def walk(name, command):
        yield name, command
        for word, each in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", each)

    return dict(walk("gputide", typer.main.get_command(app)))


def lines():
    for name, command in every_command().items():
        yield f"command {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            # An argument is known by its place.
            spellings = [*each.opts, *each.secondary_opts]
            if each in arguments:
                spellings = [f"argument-{arguments.index(each) + 1}"]
            for spelling in spellings:
                for kind in _takes(command, each):
                    yield f"command {name} {spelling}: {kind}{REQUIRED * each.required}"


def _takes(command, parameter):
    if getattr(parameter, "is_flag", False):
        return ["switch"]
    annotation = inspect.signature(command.callback).parameters[parameter.name].annotation
    several = ["several"] * (parameter.multiple or parameter.nargs < 0)
    return ([f'"{each}"' for each in _choices(annotation)] or ["value"]) + several


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    if isinstance(annotation, EnumType):
        return [each.value for each in annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]
