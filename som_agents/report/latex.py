"""Any text as LaTeX that compiles with no package, under pdfLaTeX as well as XeLaTeX and LuaLaTeX."""

import unicodedata

_SYMBOLS = {character: f"\\{character}" for character in "&%$#_{}"}
_SYMBOLS |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_SYMBOLS |= {"<": "$<$", ">": "$>$", "≤": r"$\le$", "≥": r"$\ge$", "×": r"$\times$", "±": r"$\pm$", "−": "$-$"}
_SYMBOLS |= {"–": "--", "—": "---", "…": r"\dots{}", "’": "'", "“": "``", "”": "''", '"': "''"}
_SYMBOLS |= {"ß": r"\ss{}", "ø": r"\o{}"}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon "
    "phi chi psi omega"
)
_SYMBOLS |= {chr(0x3B1 + i): "o" if name == "o" else f"$\\{name}$" for i, name in enumerate(_GREEK.split())}


def latex(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    # pdfLaTeX stops at a character that it has no font for, so there the code point stands in.
    return rf"\ifdefined\Umathcode {character}\else [U+{ord(character):04X}]\fi{{}}"
