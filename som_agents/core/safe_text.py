"""Keeps text from users and models as text, in terminals and spreadsheets."""

import unicodedata

# These reorder the text that follows them, so a model's reply could disguise the figures beside it.
_OVERRIDES, _EMBEDDINGS = "\u202d\u202e", "\u202a\u202b\u202c\u2066\u2067\u2068\u2069"


def printable(text: object) -> str:
    """Without escapes and other control characters. Line breaks stay, as do the joiners of scripts and emoji."""
    text = str(text)
    return text if text.replace("\n", "").isprintable() else "".join(map(_printable, text))


def _printable(character: str) -> str:
    if character.isspace():
        return character if character == "\n" else " "
    if character in _OVERRIDES or unicodedata.category(character) in ("Cc", "Cs"):
        return "\ufffd"
    return "" if character in _EMBEDDINGS else character


def csv_cell(text: str) -> str:
    """With an apostrophe before anything that a spreadsheet would run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
