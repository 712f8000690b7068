"""The marker that makes a folder at a URL unreadable while one writer replaces its files.

A writer puts its marker in the folder and then lists it, so of two at once at least one sees the
other and waits; the one with the greater name steps back. A writer keeps rewriting its marker,
which tells it from a dead writer's.
"""

import itertools
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dsparse.io.access import urls
from dsparse.io.access.places import Place
from dsparse.io.atomic.locks import unique_name
from dsparse.io.atomic.targets import UNFINISHED, is_marker

_BEAT_SECONDS, _DEAD_SECONDS = 2.0, 30.0
_POLL_SECONDS = 0.3
_ABANDONED = b"A write has not finished replacing this folder, so its files are incomplete.\n"


class Marker:
    def __init__(self, folder: Place, ending: str) -> None:
        self.folder, self.name = folder, unique_name(UNFINISHED) + ending
        self.dead: set[str] = set()  # the markers of writers that have stopped
        self.is_torn = False  # the folder's files are incomplete, so the marker must stay
        self._beats = itertools.count()

    def _beat(self) -> None:
        (self.folder / self.name).write(b"%s%d\n" % (_ABANDONED, next(self._beats)))

    def require_removable(self) -> None:
        """Many a bucket may be added to but not deleted from, and there a marker would stay."""
        if self.folder.protocol in urls.OBJECT_STORES:
            try:
                self.folder.remove_files([self.name])
            except PermissionError as error:
                cause = f"Writing a folder needs permission to delete ({error.strerror})"
                raise PermissionError(error.errno, cause, self.folder.name) from None

    def _remove(self) -> None:
        try:
            self.folder.remove_files([self.name])
        except OSError as error:
            error.strerror = f"{error.strerror}. The folder is blocked until this file is deleted"
            raise

    def _rivals(self) -> set[str]:
        return set(filter(is_marker, self.folder.listing())) - self.dead - {self.name}

    def _wait_for_turn(self) -> None:
        first_seen: dict[tuple[str, bytes], float] = {}
        is_placed = False
        while True:
            rivals = self._rivals()
            if is_placed and rivals and min(rivals) < self.name:
                self._remove()
                is_placed = False
            elif is_placed or not rivals:
                self._beat()
                is_placed = True
                if not (rivals := self._rivals()):
                    return
            for name in rivals:
                with suppress(FileNotFoundError):
                    now, content = time.monotonic(), (self.folder / name).read()
                    unchanged = now - first_seen.setdefault((name, content), now)
                    if content == _ABANDONED or unchanged > _DEAD_SECONDS:
                        self.dead.add(name)
            time.sleep(random.uniform(0, _POLL_SECONDS))

    @contextmanager
    def held(self) -> Iterator[None]:
        ended, lost = threading.Event(), threading.Event()

        def renew() -> None:
            if (self.folder / self.name).info_or_none() is None:
                lost.set()
            self._beat()

        def keep_renewing() -> None:
            while not ended.wait(_BEAT_SECONDS):
                with suppress(OSError):
                    renew()

        thread = threading.Thread(target=keep_renewing, daemon=True)
        try:
            self._wait_for_turn()
            thread.start()
            try:
                yield
            finally:
                ended.set()
                thread.join()
            if lost.is_set() or (self.folder / self.name).info_or_none() is None:
                self.is_torn = True
                raise TimeoutError(
                    f"This write stalled for {_DEAD_SECONDS:g} s, and another went on to replace "
                    f"{self.folder.name}. Their files may be mixed, so write it again."
                )
        finally:
            if self.is_torn:
                with suppress(OSError):  # then it only takes longer to be found dead
                    (self.folder / self.name).write(_ABANDONED)
            else:
                self._remove()
