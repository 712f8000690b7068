"""Run writers on threads, of which only one moves at a time, and switch between them at will."""

import sys
import threading
import time

import dask

_NO_FILES = {"fspath", "_path_normpath", "getpid", "urandom", "cpu_count", "sched_getaffinity"}


def is_system_call(event, frame, function):
    """For local files: any call into the operating system."""
    module = getattr(function, "__module__", None) if event == "c_call" else None
    if module in ("posix", "fcntl"):
        # lstat only resolves links in the path, and would add a step for each folder above it.
        return function.__name__ not in {*_NO_FILES, "lstat"}
    return module is not None and function is open


def race(writers, turns, is_step=is_system_call):
    """Each writer in rotation takes as many steps as the next of `turns`; then all run on.

    A writer that sleeps is waiting for another, so it loses its turn. Returns each writer's
    exception or None, and its count of steps.
    """
    count, turns = len(writers), iter(turns)
    errors, steps, running = [None] * count, [0] * count, set(range(count))
    gates, left = [threading.Semaphore(0) for _ in writers], next(turns)

    def pass_on(me):
        nonlocal left
        left = next(turns, float("inf"))
        gates[min(running, key=lambda other: (other - me - 1) % count)].release()

    def run(me):
        def profile(frame, event, function):
            nonlocal left
            is_waiting = event == "c_call" and function is time.sleep
            if is_waiting or is_step(event, frame, function):
                if is_waiting or left <= 0:
                    pass_on(me)
                    gates[me].acquire()
                left -= 1
                steps[me] += 1

        gates[me].acquire()
        sys.setprofile(profile)
        try:
            writers[me]()
        except Exception as error:
            errors[me] = error
        finally:
            sys.setprofile(None)
            running.remove(me)
            if running:
                pass_on(me)

    threads = [threading.Thread(target=run, args=(me,), daemon=True) for me in range(count)]
    with dask.config.set(scheduler="sync"):  # so that a writer's tasks are among its steps
        for thread in threads:
            thread.start()
        gates[0].release()
        for thread in threads:
            thread.join(60)
    assert not running, "the writers wait for each other"
    return errors, steps
