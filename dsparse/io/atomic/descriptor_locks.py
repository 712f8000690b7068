"""The system's exclusive lock on an open file. It ends with its process, however that ends."""

import sys

if sys.platform == "win32":
    import msvcrt

    def try_lock(handle: int) -> bool:
        """False if another handle holds the lock. Raises OSError if the file system has none."""
        try:
            msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)  # the first byte, which need not exist
        except PermissionError:
            return False
        return True

    def unlock(handle: int) -> None:
        msvcrt.locking(handle, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def try_lock(handle: int) -> bool:
        """False if another handle holds the lock. Raises OSError if the file system has none."""
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):  # SMB mounts give the second
            return False
        return True

    def unlock(handle: int) -> None:
        fcntl.flock(handle, fcntl.LOCK_UN)
