"""Running a command, and reporting a user's error."""

import os
import sys
import warnings
from collections.abc import Sequence

from dsparse.cli.cluster import running_on
from dsparse.cli.parser import make_parser
from dsparse.cli.report import one_line
from dsparse.run.progress import is_terminal

# What bad input or a missing extra raises. Anything else is a bug, and keeps its traceback.
_USER_ERRORS = (OSError, ValueError, TypeError, IndexError, OverflowError, MemoryError, ImportError)

_FAILED, _INTERRUPTED = 1, 130


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, FileExistsError):
        return str(error).replace("pass overwrite=True", "pass --overwrite")
    return str(error) or type(error).__name__


def _show_warning(message: Warning | str, *origin: object) -> None:
    """Without the line of Python that it came from, which means nothing in a shell."""
    advice = str(message).replace("pass square=False", "pass --read-option square=False")
    print(f"dsparse: warning: {one_line(advice)}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    args = make_parser().parse_args(argv)
    if args.progress is None:
        args.progress = is_terminal()
    try:
        with warnings.catch_warnings(), running_on(args.workers, args.scheduler):
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            args.job(args)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would flush again on exit, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except _USER_ERRORS as error:
        print(f"dsparse: error: {one_line(_cause(error))}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        print("dsparse: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0
