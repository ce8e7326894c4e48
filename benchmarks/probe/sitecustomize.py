"""Loaded into each stage's process: splits its time into start-up, loading, saving and compute."""

import atexit
import builtins
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STARTED = time.perf_counter()
SPENT = {"start-up": 0.0, "loading": 0.0, "saving": 0.0}
inside = False


def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        global inside
        if inside or threading.current_thread() is not threading.main_thread():
            return function(*arguments, **options)
        inside, start = True, time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            inside = False
            SPENT[part] += time.perf_counter() - start

    return call


def time_tensors(module: Any) -> None:
    module.read_tensors = timed("loading", module.read_tensors)
    module.write_tensors = timed("saving", module.write_tensors)


def time_tables(module: Any) -> None:
    module.read_table = timed("loading", module.read_table)
    module.write_table = timed("saving", module.write_table)


def time_rows(module: Any) -> None:
    @contextmanager
    def write_rows(*arguments: Any, plain: Any = module.write_rows) -> Iterator[Any]:
        with plain(*arguments) as append:
            yield timed("saving", append)

    module.write_rows = write_rows
    module.Rows.take = timed("loading", module.Rows.take)


def time_waits(module: Any) -> None:
    """Threads only read rows and decode images, so a wait for one is loading."""
    module.Future.result = timed("loading", module.Future.result)


TO_WRAP = {
    "induda.storage.tensors": time_tensors,
    "induda.storage.tables": time_tables,
    "induda.storage.rows": time_rows,
    "concurrent.futures": time_waits,
}


def wrapping_import(name: str, *arguments: Any, plain: Any = __import__, **options: Any) -> Any:
    module = plain(name, *arguments, **options)
    if wrap := TO_WRAP.pop(name, None):
        wrap(sys.modules[name])
    return module


def record() -> None:
    parts = SPENT | {"compute": time.perf_counter() - STARTED - sum(SPENT.values())}
    with open(os.environ["PROBE_LOG"], "a") as log:
        print(json.dumps([os.environ["DVC_STAGE"], parts]), file=log)


if "DVC_STAGE" in os.environ:
    builtins.__import__ = timed("start-up", wrapping_import)
    atexit.register(record)
