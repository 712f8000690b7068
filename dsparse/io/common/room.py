"""Refuse a file that a tensor's shape or fill makes too large, before the disk is full."""

import os
import shutil

from dsparse.io.access.places import Place
from dsparse_blocks.core.memory import require_within

_REMOTE_ROOM = 1 << 44  # bytes assumed free at a URL; one process would need days to write them


def require_disk(place: Place, nbytes: int, what: str) -> None:
    room = shutil.disk_usage(os.path.dirname(place.url)).free if place.is_local else _REMOTE_ROOM
    require_within(nbytes, room, what, "A .dsparse store takes only what the tensor stores.")
