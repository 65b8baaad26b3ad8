"""Keeps text from users and models as text, in terminals and spreadsheets."""


def printable(text: object) -> str:
    """Without escapes and other control characters. Line breaks stay."""
    text = str(text)
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else " " if c.isspace() else "\ufffd" for c in text)


def csv_cell(text: str) -> str:
    """With an apostrophe before anything that a spreadsheet would run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
