"""The names of the three files in Cell Ranger's folder."""

import re
from collections.abc import Sequence

from dsparse.io.access.places import Place
from dsparse.io.common.compression import COMPRESSIONS

# Cell Ranger 1 and 2 call the features genes. GEO puts a sample's name before each file's.
_STEMS = (r"matrix\.mtx", r"barcodes\.tsv", r"(features|genes)\.tsv")
_COMPRESSED = f"({'|'.join(re.escape(kind.ending) for kind in COMPRESSIONS.values())})?"
_MAX_GENOMES = 16  # a folder with more subfolders is something else, and is not searched


def names_in(folder: Place) -> list[str]:
    """The files in the folder, or if they hold no matrix those in its folder for each genome."""
    listing = folder.listing()
    names = [name for name, info in listing.items() if not info.is_folder]
    genomes = [name for name, info in listing.items() if info.is_folder]
    if matrix_prefixes(names) or len(genomes) > _MAX_GENOMES:
        return names
    return names + [
        f"{genome}/{name}" for genome in genomes for name in (folder / genome).listing()
    ]


def files_with(prefix: str, names: Sequence[str]) -> list[str]:
    """The matrix, the barcodes and the features, less any that is missing."""
    patterns = (re.compile(re.escape(prefix) + stem + _COMPRESSED) for stem in _STEMS)
    return [min(found) for pattern in patterns if (found := [*filter(pattern.fullmatch, names)])]


def matrix_prefixes(names: Sequence[str]) -> list[str]:
    """What precedes the names of each complete set of files."""
    matches = (re.fullmatch(f"(.*){_STEMS[0]}{_COMPRESSED}", name) for name in names)
    prefixes = sorted({match[1] for match in matches if match})
    return [prefix for prefix in prefixes if len(files_with(prefix, names)) == len(_STEMS)]
