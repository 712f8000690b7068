"""Parsers for the values of command-line flags."""

import argparse
import ast
from contextlib import suppress
from typing import Any

import numpy as np

from dsparse_blocks.core.dtypes import DType, value_dtype


def _refused(wanted: str, text: str) -> argparse.ArgumentTypeError:
    return argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise _refused("a whole number from 1 up", text)
    return int(text)


def address(text: str) -> str:
    if not text.strip():
        raise _refused("an address such as tcp://127.0.0.1:8786", text)
    return text


def number(text: str) -> float:
    for kind in (int, float):  # a float would round a large integer
        with suppress(ValueError):
            return kind(text)
    raise _refused("a number", text)


def integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.replace("x", ",").split(",")))
    except ValueError:
        raise _refused("whole numbers between commas, such as 3,4", text) from None


def per_axis(text: str) -> int | tuple[int, ...]:
    numbers = integers(text)
    return numbers[0] if len(numbers) == 1 else numbers


def padding(text: str) -> Any:
    if text in ("same", "valid"):
        return text
    with suppress(argparse.ArgumentTypeError):
        numbers = integers(text)
        if len(numbers) in (1, 2, 4):
            return (numbers[:2], numbers[2:]) if len(numbers) == 4 else per_axis(text)
    raise _refused("same, valid, P, H,W or TOP,BOTTOM,LEFT,RIGHT", text)


def chunks(text: str) -> Any:
    with suppress(argparse.ArgumentTypeError):
        return per_axis(text)
    return text


def columns(text: str) -> list[int | str]:
    return [int(name) if name.removeprefix("-").isdecimal() else name for name in text.split(",")]


def dtype(text: str) -> DType:
    try:
        return value_dtype(np.dtype(text))
    except (TypeError, ValueError, SyntaxError):
        raise _refused("a numeric dtype such as float32", text) from None


def option(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where a value that is not a Python literal is a string."""
    name, equals, value = text.partition("=")
    name = name.replace("-", "_")
    if not equals or not name.isidentifier():
        raise _refused("NAME=VALUE", text)
    if name == "fill_value":
        with suppress(argparse.ArgumentTypeError):  # inf and nan are no literals
            return name, number(value)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    return name, value
