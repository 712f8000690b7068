"""What the scripts share: their common options, and starting or joining a cluster."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def options(doc: str, file: str, size: int, unit: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", help=f"{file}; by default the data is generated")
    parser.add_argument("--size", type=positive, default=size, help=f"{unit} to generate ({size})")
    parser.add_argument("--into", type=Path, default=Path("results"), help="a folder (results)")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--workers", type=positive, help="start this many worker processes")
    place.add_argument("--scheduler", metavar="ADDRESS", help="join a running cluster")
    return parser


@contextmanager
def running(
    parser: argparse.ArgumentParser, words: list[str] | None
) -> Iterator[argparse.Namespace]:
    """Yields the parsed arguments, with dsparse on the cluster they name, or else on threads."""
    arguments = parser.parse_args(words)
    arguments.into.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if arguments.workers or arguments.scheduler:
            from distributed import Client, LocalCluster  # slow to import; threads do not need it

            cluster = arguments.scheduler or stack.enter_context(
                LocalCluster(
                    n_workers=arguments.workers,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                )
            )
            stack.enter_context(dask.config.set(scheduler=stack.enter_context(Client(cluster))))
        yield arguments
