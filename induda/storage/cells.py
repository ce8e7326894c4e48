"""Users' text in a CSV file that a spreadsheet will open."""

import re


def as_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A plain number is no formula."""
    is_formula = re.match(r"\s*[=+\-@]", text) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text


def from_cell(cell: str) -> str:
    return cell[1:] if cell == as_cell(cell[1:]) else cell
