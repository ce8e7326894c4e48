"""Faults that users see as one message, with no traceback."""


class IndudaError(Exception):
    """A run failed for a reason that the message explains."""

    exit_code = 1


class InputError(IndudaError):
    """Bad data or parameters. Trying again cannot help, so the Prefect flow does not."""

    exit_code = 2


def gist(fault: BaseException) -> str:
    """The start of a library's message, which may be empty or run to pages, for use in ours."""
    return " ".join(" ".join(str(fault).splitlines()[:2]).split()).rstrip(".") or repr(fault)
