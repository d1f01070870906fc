"""The text of a table's cells and of its column names."""

import json
import re
import unicodedata
from typing import Any

import numpy as np

# What a spreadsheet would run as a formula, after any of the apostrophes that prevent it.
FORMULA = re.compile(r"'*(?: *[=+\-@]|[\t\r])")


def csv_cell(value: Any) -> str:
    """An SQL value for a CSV or TSV file: a series as JSON, and text such that no spreadsheet runs it."""
    if isinstance(value, np.ndarray):
        value = json.dumps(value.tolist(), separators=(",", ":"))
    if not isinstance(value, str):
        return "" if value is None else value.hex() if isinstance(value, bytes) else repr(value)
    text = "'" + value if FORMULA.match(value) else value
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def plain(cell: str) -> str:
    """A cell's text without surrounding spaces or a guard, and with its accents in one form."""
    text = unicodedata.normalize("NFC", cell.strip())
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def folded(name: str) -> str:
    """A name without the case, spacing and punctuation in which people's spellings differ."""
    text = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", text) or text
