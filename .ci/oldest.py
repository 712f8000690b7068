"""Prints what users install, core and extras, pinned to the lower bounds in pyproject.toml."""

import re
import tomllib
from pathlib import Path

DEVELOPERS_EXTRAS = {"bench", "lint", "test"}


def oldest(pyproject: str) -> list[str]:
    project = tomllib.loads(pyproject)["project"]
    requirements = list(project["dependencies"])
    for extra, listed in project["optional-dependencies"].items():
        if extra not in DEVELOPERS_EXTRAS:
            requirements += listed
    pins = set()
    for requirement in requirements:
        if not (match := re.fullmatch(r"([\w.-]+)>=([\d.]+)", requirement)):
            raise ValueError(f"{requirement!r} in pyproject.toml is not of the form name>=version")
        if match[1] != "torch":  # the `test` extra names the one release that tests compare with
            pins.add(f"{match[1]}=={match[2]}")
    return sorted(pins)


if __name__ == "__main__":
    print(*oldest(Path("pyproject.toml").read_text(encoding="utf-8")), sep="\n")
