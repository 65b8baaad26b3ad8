"""Text and tables as LaTeX that compiles with no package, under pdfLaTeX as well as XeLaTeX and LuaLaTeX."""

import re
import unicodedata

Entry = tuple[str, str]
"""A text, and the numbers of its footnotes."""

# In tenths of an em: the article class's line and the space between columns, in the usual size and in a small one.
_LINE, _GAP, _SMALL_LINE, _SMALL_GAP = 345, 12, 404, 7
_ROW_NAME, _COLUMN_NAME = 120, 56
_FIGURES = re.compile(r"\[-?\d[^]]*\]|\S+")

_SYMBOLS = {character: f"\\{character}" for character in "&%$#_{}"}
_SYMBOLS |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_SYMBOLS |= {"<": "$<$", ">": "$>$", "≤": r"$\le$", "≥": r"$\ge$", "×": r"$\times$", "±": r"$\pm$", "−": "$-$"}
_SYMBOLS |= {"–": r"\textendash{}", "—": r"\textemdash{}", "…": r"\dots{}", "’": "'", "“": "``", "”": "''", '"': "''"}
_SYMBOLS |= {"ß": r"\ss{}", "ø": r"\o{}", "`": r"\`{}", "→": r"$\to$", "†": r"\dag{}", "·": r"$\cdot$"}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon "
    "phi chi psi omega"
)
_SYMBOLS |= {chr(0x3B1 + i): "o" if name == "o" else f"$\\{name}$" for i, name in enumerate(_GREEK.split())}
_SYMBOLS |= {chr(0x391 + i): f"$\\{_GREEK.split()[i].title()}$" for i in (2, 3, 7, 10, 13, 15, 18, 21, 23, 24)}


def latex(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"(?<![^\s\[(])-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", escaped))


def latex_table(grid: list[list[Entry]], notes: list[Entry]) -> str:
    """One that is wider than the line is set smaller and wraps its entries, and may go on in further tables."""
    widths = [max(_width(*entry) for entry in column) for column in zip(*grid, strict=True)]
    if sum(widths) + _GAP * len(widths) <= _LINE:
        rows = [[f"{{{latex(text)}}}{_raised(marks)}" for text, marks in row] for row in grid]
        lines = [_tabular("l" + "c" * (len(widths) - 1), rows, r"\\")]
    else:
        tables = (rf"\noindent{table}\par\smallskip" for table in _wrapped(grid, min(widths[0], _ROW_NAME)))
        lines = [r"{\footnotesize\setlength{\tabcolsep}{3pt}", *tables, "}"]
    footnotes = (rf"\noindent {_raised(mark)}{' ' * bool(mark)}{latex(text)}\par" for text, mark in notes)
    return "\n".join([*lines, r"\par\smallskip{\footnotesize\raggedright", *footnotes, "}\n"])


def _wrapped(grid: list[list[Entry]], names_width: int) -> list[str]:
    parts = (_width(part, marks) for row in grid[1:] for text, marks in row[1:] for part in _FIGURES.findall(text))
    least = max([_COLUMN_NAME, *parts])
    count, room = len(grid[0]) - 1, _SMALL_LINE - _SMALL_GAP - names_width
    most = max(1, room // (least + _SMALL_GAP))
    each = -(-count // -(-count // most))  # As many in the last table as in the first, if that can be.
    width = min(2 * least, room // each - _SMALL_GAP)

    def name(text: str) -> str:
        # TeX would break neither a spec nor a row of code points.
        return re.sub(r"(\\fi\{\}|(?<!\\)[:,=/]|\\_)(?=\S)", r"\1\\allowbreak{}", latex(text))

    def figures(text: str, marks: str) -> str:
        return " ".join(latex(part).replace(" ", "~") for part in _FIGURES.findall(text)) + _raised(marks)

    head, *body = grid
    rows = [[name(text) for text, _ in head], *([name(row[0][0]), *(figures(*e) for e in row[1:])] for row in body)]
    rows = [[rf"\raggedright {{{first}}}", *(rf"\centering {{{text}}}" for text in rest)] for first, *rest in rows]
    blocks = ([[row[0], *row[start : start + each]] for row in rows] for start in range(1, count + 1, each))
    columns = (f"p{{{names_width / 10}em}}", f"p{{{width / 10}em}}")
    return [_tabular(columns[0] + columns[1] * (len(block[0]) - 1), block, r"\tabularnewline") for block in blocks]


def _tabular(columns: str, rows: list[list[str]], end: str) -> str:
    head, *body = (f"{' & '.join(row)} {end}" for row in rows)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )


def _raised(marks: str) -> str:
    return f"$^{{{marks}}}$" * bool(marks)


def _width(text: str, marks: str) -> int:
    """On the high side."""

    def of(character: str) -> float:
        if "[U+" in _character(character):
            return 46
        if character in " .,:;'[]()il":
            return 3.4
        return 5 if character.isdigit() else 5.6 if character.islower() and character not in "mw" else 8.5

    return round(sum(map(of, text)) + 4 * len(marks))


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    # pdfLaTeX stops at a character that it has no font for, so there the code point stands in.
    return rf"\ifdefined\Umathcode {character}\else [U+{ord(character):04X}]\fi{{}}"
