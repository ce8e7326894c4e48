"""The command line: `app` reads the arguments, and a module for each command does the work."""

from induda.cli.app import main

__all__ = ["main"]
