"""Declares an option once: as a dataclass field with its default and its description.

`jstl.fit`, the estimators and the commands all take their parameters and help from such fields.
"""

import dataclasses
import inspect
import textwrap
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def option(default: T, description: str, metavar: str | None = None) -> T:
    """A dataclass field with a `description` for docstrings and `--help`.

    `metavar` stands for the value in `--help`, where the usual word for its type would not do.
    """
    return dataclasses.field(
        default=default, metadata={"description": description, "metavar": metavar}
    )


def names(options: type) -> list[str]:
    return [field.name for field in dataclasses.fields(options)]


def is_default(field: dataclasses.Field, value: object) -> bool:
    # The types are compared first, as an array does not compare to a single truth value.
    return type(value) is type(field.default) and value == field.default


def documented(options: type[T]) -> type[T]:
    """Add the descriptions of a dataclass's options to its docstring."""
    return described_by(options)(options)


def described_by(options: type) -> Callable[[T], T]:
    """Add the descriptions of a dataclass's options to the docstring of what takes them."""
    descriptions = {
        field.name: field.metadata["description"]
        for declaring in filter(dataclasses.is_dataclass, reversed(options.__mro__))
        for field in dataclasses.fields(declaring)
        if field.metadata
    }

    def decorate(owner: T) -> T:
        lines = (f"    {name}: {text}" for name, text in descriptions.items())
        wrapped = (textwrap.fill(line, 96, subsequent_indent=" " * 8) for line in lines)
        owner.__doc__ = "\n".join([inspect.cleandoc(owner.__doc__ or ""), "", "Args:", *wrapped])
        return owner

    return decorate


def takes(options: Callable[P, object]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Give a function the parameters of a dataclass, for editors, type checkers and `help`."""

    def decorate(function: Callable[..., T]) -> Callable[P, T]:
        result = inspect.signature(function).return_annotation
        signature = inspect.signature(options).replace(return_annotation=result)
        vars(function)["__signature__"] = signature
        return described_by(cast(type, options))(function)

    return decorate
