"""What is public stays. `public_api.txt` lists it: a line may be added, or gain an option."""

import dataclasses
import inspect
import re
from contextlib import suppress
from pathlib import Path

from public import CONSTANTS, PUBLIC, RECORDS

import dsparse as ds
import dsparse.pytorch
from dsparse.io.registry import FORMATS, keywords_of

LISTING = Path(__file__).parents[1] / "public_api.txt"
FILE_CALLS = {"open_tensor": "ds.read", "read_labels": "ds.read_labels", "write_tensor": "write"}


def described(name, member):
    if name in RECORDS:
        return f"{name}: {', '.join(field.name for field in dataclasses.fields(member))}"
    if inspect.isclass(member) and issubclass(member, Exception):
        return f"{name}: a {member.__base__.__name__}"
    if not inspect.isfunction(member):
        return name
    parameters = list(inspect.signature(member).parameters.values())[name.startswith("Tensor.") :]
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def file_options():
    for action, call in FILE_CALLS.items():
        shared = inspect.signature(PUBLIC.get(call, ds.Tensor.write)).parameters
        for format in FORMATS:
            with suppress(ValueError):  # the format cannot do it
                options = [key for key in keywords_of(action, format) if key not in shared]
                yield f"options of {call} for {format}: {', '.join(sorted(options)) or 'none'}"


def sparse_layers():
    for name in dsparse.pytorch.__all__:
        member = getattr(dsparse.pytorch, name)
        if name == "ConvAlgo":
            yield f"pytorch.{name}: {', '.join(member.__members__)}"
        else:
            call = member.__init__ if inspect.isclass(member) else member
            yield described(f"pytorch.{name}", call).replace("self, ", "")
    for name, member in vars(dsparse.pytorch.SparseConvTensor).items():
        if name[0] != "_":
            call = getattr(member, "__func__", member)
            yield re.sub(r"(self|cls),? ?", "", described(f"SparseConvTensor.{name}", call))


def test_the_listing_is_what_is_public():
    present = {described(name, member) for name, member in PUBLIC.items()} | set(file_options())
    present |= set(sparse_layers()) | set(CONSTANTS)
    listed = set(LISTING.read_text().splitlines())
    faults = [
        f"Changed or gone, which breaks programs: {line}" for line in sorted(listed - present)
    ]
    faults += [f"To keep it for good, list it: {line}" for line in sorted(present - listed)]
    assert not faults, "\n".join(faults)


def test_every_public_name_has_an_example():
    bare = [name for name, member in PUBLIC.items() if ">>> " not in (member.__doc__ or "")]
    assert not bare


def undocumented_parameters(function):
    """The parameters that are neither in backticks nor in a `name, name: meaning` line."""
    prose = inspect.getdoc(function).partition(">>> ")[0]
    lists = re.findall(r"^(\w+(?:, \w+)*): ", prose, re.MULTILINE)
    named = {*re.findall(r"`(\w+)`", prose), *", ".join(lists).split(", "), "self"}
    return [name for name in inspect.signature(function).parameters if name not in named]


def test_every_parameter_is_named_before_the_example():
    functions = {name: member for name, member in PUBLIC.items() if inspect.isfunction(member)}
    missing = {name: undocumented_parameters(function) for name, function in functions.items()}
    assert functions and not {name: names for name, names in missing.items() if names}


def test_a_parameter_in_plain_prose_or_only_in_the_example_is_not_named():
    def function(a, quoted, listed, also_listed, late):
        """Return a `quoted` value.

        listed, also_listed: a meaning.

        >>> "`late`"
        """

    assert undocumented_parameters(function) == ["a", "late"]


def test_every_field_of_a_plan_is_described():
    for record in RECORDS.values():
        fields = [field.name for field in dataclasses.fields(record)]
        assert re.findall(r"^(\w+): ", inspect.getdoc(record), re.MULTILINE) == fields
