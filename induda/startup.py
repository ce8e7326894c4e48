"""Making a short-lived process start and end quickly."""

import atexit
import gc


def spare_the_collector() -> None:
    """Importing torch and timm makes a million objects that live to the end. Scanning them again
    and again, and once more at exit, would take over a second in every stage."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
