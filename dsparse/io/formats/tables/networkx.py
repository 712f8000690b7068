"""networkx's edge lists, as in `0 1 {'weight': 4}`. The dicts are matched as text, never run."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.text.columns import split_lines

ENDS_IN_ATTRIBUTES = re.compile(r"[\s,;|]\{('.*)?\}\s*$")

_EDGE = r"^(.*?[\s,;|])\{((?:'.*)?)\}\s*$"
_BARE_EDGE = r"^\s*[^\s,;|#%]+([\s,;|])[^\s,;|]+"
_STRING = r"""('weight')|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]"""
_WEIGHT = r"^(?:.*,)?\s*'weight':\s*(?:np\.\w+\(([^,()]+)\)|([^,\s]+))\s*(?:,.*)?$"


def with_plain_weights(data: bytes) -> bytes:
    """The same lines, with each edge's weight in place of its dict, or 1 if it has none."""
    lines = split_lines(data)
    attributes = pc.replace_substring_regex(lines, _EDGE, r"\2")
    # Neither a string nor an inner dict holds the edge's own weight.
    attributes = pc.replace_substring_regex(attributes, _STRING, r"\1")
    while (flat := pc.replace_substring_regex(attributes, r"\{[^{}]*\}", "")) != attributes:
        attributes = flat
    weights = pc.if_else(
        pc.match_substring_regex(attributes, _WEIGHT),
        pc.replace_substring_regex(attributes, _WEIGHT, r"\1\2"),
        pc.if_else(pc.match_substring(attributes, "'weight':"), "{...}", "1"),
    )
    plain = pc.if_else(
        pc.match_substring_regex(lines, _EDGE),
        pc.binary_join_element_wise(pc.replace_substring_regex(lines, _EDGE, r"\1"), weights, ""),
        pc.replace_substring_regex(lines, rf"({_BARE_EDGE})\s*$", r"\1\21"),
    )
    joined: bytes = (
        pc.binary_join(pa.ListArray.from_arrays([0, len(plain)], plain), "\n")[0]
        .as_buffer()
        .to_pybytes()
    )
    return joined + b"\n"
