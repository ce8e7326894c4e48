"""Loaded into each stage's process: splits its time into start-up, loading, saving and compute."""

import atexit
import builtins
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

STARTED = time.perf_counter()
SPENT = {"start-up": 0.0, "loading": 0.0, "saving": 0.0}
TO_WRAP = {
    "induda.storage.tensors": {"read_tensors": "loading", "write_tensors": "saving"},
    "induda.storage.tables": {"read_table": "loading", "write_table": "saving"},
}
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


def wrapping_import(name: str, *arguments: Any, plain: Any = __import__, **options: Any) -> Any:
    module = plain(name, *arguments, **options)
    for function, part in TO_WRAP.pop(name, {}).items():
        setattr(sys.modules[name], function, timed(part, getattr(sys.modules[name], function)))
    return module


def record() -> None:
    parts = SPENT | {"compute": time.perf_counter() - STARTED - sum(SPENT.values())}
    with open(os.environ["PROBE_LOG"], "a") as log:
        print(json.dumps([os.environ["DVC_STAGE"], parts]), file=log)


if "DVC_STAGE" in os.environ:
    builtins.__import__ = timed("start-up", wrapping_import)
    atexit.register(record)
