"""What is public stays. `public_api.txt` lists it: a line may be added, or gain an option."""

import dataclasses
import inspect
import re
from contextlib import suppress
from pathlib import Path

from public import PUBLIC, RECORDS

import dsparse as ds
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
    given = list(inspect.signature(member).parameters.values())[name.startswith("Tensor.") :]
    return f"{name}{inspect.Signature([own.replace(annotation=own.empty) for own in given])}"


def file_options():
    for action, call in FILE_CALLS.items():
        shared = inspect.signature(PUBLIC.get(call, ds.Tensor.write)).parameters
        for format in FORMATS:
            with suppress(ValueError):  # the format cannot do it
                options = [own for own in keywords_of(action, format) if own not in shared]
                yield f"options of {call} for {format}: {', '.join(sorted(options)) or 'none'}"


def test_the_listing_is_what_is_public():
    present = {described(*own) for own in PUBLIC.items()} | set(file_options())
    listed = set(LISTING.read_text().splitlines())
    faults = [f"Changed or gone, which breaks programs: {own}" for own in sorted(listed - present)]
    faults += [f"To keep it for good, list it: {own}" for own in sorted(present - listed)]
    assert not faults, "\n".join(faults)


def test_every_public_name_has_an_example():
    bare = [name for name, own in PUBLIC.items() if ">>> " not in (own.__doc__ or "")]
    assert not bare


def test_every_field_of_a_plan_is_described():
    for record in RECORDS.values():
        fields = [field.name for field in dataclasses.fields(record)]
        assert re.findall(r"^(\w+): ", inspect.getdoc(record), re.MULTILINE) == fields
