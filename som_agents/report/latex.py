"""Text and tables as LaTeX that compiles with no package, under pdfLaTeX as well as XeLaTeX and LuaLaTeX."""

import re
import unicodedata

Entry = tuple[str, str]
"""A text, and the numbers of its footnotes."""

# What fits in a line of the article class.
_CHARS_IN_A_LINE, _COLUMNS_IF_WRAPPED = 60, 4

_SYMBOLS = {character: f"\\{character}" for character in "&%$#_{}"}
_SYMBOLS |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_SYMBOLS |= {"<": "$<$", ">": "$>$", "≤": r"$\le$", "≥": r"$\ge$", "−": "$-$", '"': "''", "`": r"\`{}"}
# pdfLaTeX reads these by itself.
_NATIVE = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿČčĆćĚěŁłŃńŘřŠšŚśŽžŹźŻżĞğŞşİı±–—…’“”†·→]")


def latex(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"(?<![^\s\[(])-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", escaped))


def latex_table(grid: list[list[Entry]], notes: list[Entry]) -> str:
    """One that is wider than the line is set smaller and wraps its entries, and may go on in further tables."""
    widths = [2 + max(len(latex(text)) for text, _ in column) for column in zip(*grid, strict=True)]
    if sum(widths) <= _CHARS_IN_A_LINE:
        lines = [_tabular("l" + "c" * (len(widths) - 1), grid, wraps=False)]
    else:
        starts = range(1, len(widths), _COLUMNS_IF_WRAPPED)
        blocks = ([[row[0], *row[start : start + _COLUMNS_IF_WRAPPED]] for row in grid] for start in starts)
        tables = (_tabular("p{9em}" + "p{6.5em}" * (len(block[0]) - 1), block, wraps=True) for block in blocks)
        lines = [r"{\footnotesize\setlength{\tabcolsep}{3pt}", *(rf"\noindent{t}\par\smallskip" for t in tables), "}"]
    footnotes = (rf"\noindent {_raised(mark)}{' ' * bool(mark)}{latex(text)}\par" for text, mark in notes)
    return "\n".join([*lines, r"\par\smallskip{\footnotesize\raggedright", *footnotes, "}\n"])


def _tabular(columns: str, grid: list[list[Entry]], *, wraps: bool) -> str:
    def entry(text: str, marks: str) -> str:
        if not wraps:
            return f"{{{latex(text)}}}{_raised(marks)}"
        # TeX would break neither a spec nor a row of code points.
        breakable = re.sub(r"(\\fi\{\}|(?<![\\\d])[:,=/]|\\_)(?=\S)", r"\1\\allowbreak{}", latex(text))
        return rf"\raggedright {{{breakable}}}{_raised(marks)}"

    head, *body = (" & ".join(entry(*pair) for pair in row) + r" \tabularnewline" for row in grid)
    rule = r"\hline"
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", rule, head, rule, *body, rule, r"\end{tabular}"])


def _raised(marks: str) -> str:
    return f"$^{{{marks}}}$" * bool(marks)


def _character(character: str) -> str:
    if character in _SYMBOLS or _NATIVE.fullmatch(character):
        return _SYMBOLS.get(character, character)
    if re.fullmatch("[\u03b1-\u03be\u03c0\u03c1\u03c3-\u03c9]", character):  # The small Greek letters that TeX names.
        return f"$\\{unicodedata.name(character).split()[-1].lower().replace('lamda', 'lambda')}$"
    # pdfLaTeX stops at a character that it has no font for, so there the code point stands in.
    return rf"\ifdefined\Umathcode {character}\else [U+{ord(character):04X}]\fi{{}}"
