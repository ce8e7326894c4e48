"""Settings for a whole process. Commands and stages make them; `import induda` does not."""

import atexit
import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_process() -> None:
    # Importing torch and timm makes a million objects that live to the end. Scanning them again
    # and again, and once more at exit, would take over a second in every stage
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # glibc hands each large tensor back to the system, and page faults then cost up to a third
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 256 << 20)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 1 << 30)
