"""Any text as LaTeX that prints it, with pdfLaTeX's own fonts and no package."""

import re
import unicodedata

from ad2a.report.cells import NUMBERS, plain

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega"
)
_MATHS = {chr(ord("α") + at): name for at, name in enumerate(_GREEK.split()) if name != "-"}
_MATHS |= {sign.upper(): _MATHS[sign].removeprefix("var").title() for sign in "γδθλξπσφψω"}
_MATHS |= {"→": "rightarrow", "±": "pm", "×": "times", "≤": "leq", "≥": "geq", "·": "cdot", "µ": "mu"}
_MATHS |= {"†": "dagger", "‡": "ddagger", "§": "S"}
_LETTERS = {
    "ß": "ss",
    "æ": "ae",
    "Æ": "AE",
    "œ": "oe",
    "Œ": "OE",
    "ø": "o",
    "Ø": "O",
    "ł": "l",
    "Ł": "L",
    "ı": "i",
}
_SIGNS = (
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*`"}  # after \\ or \midrule, a bare one would start an argument
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"−": "$-$", "²": "$^2$", "³": "$^3$", "°": r"$^\circ$", "’": "{'}", "–": "{--}", "—": "{---}"}
    | {sign: f"$\\{name}$" for sign, name in _MATHS.items()}
    | {sign: f"{{\\{name}}}" for sign, name in _LETTERS.items()}
)
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvc", strict=True))


def _known(letter: str) -> str | None:
    if letter in _SIGNS or letter.isascii():
        return _SIGNS.get(letter, letter)
    accented = re.fullmatch(f"([A-Za-z])([{_COMBINING}])", unicodedata.normalize("NFD", letter))
    return f"\\{_ACCENTS[accented[2]]}{{{accented[1]}}}" if accented else None


def _letter(letter: str) -> str:
    """pdfLaTeX stops at a letter that it lacks, so it gets the letter's number. XeLaTeX and LuaLaTeX get the letter."""
    return _known(letter) or rf"\ifdefined\Umathchar{{}}{letter}\else{{\tiny U+{ord(letter):04X}}}\fi{{}}"


def _letter_width(letter: str) -> float:
    if re.fullmatch(r"[a-ln-vx-z0-9 .,()-]", letter):
        return 4.8
    if not _known(letter):
        return 29
    return 9 if unicodedata.normalize("NFD", letter)[0] in "MWÆŒ→—" else 7.2


def width(text: str) -> float:
    """The most points that it takes in type of 8 points."""
    return sum(map(_letter_width, text))


def escape(text: str, room: float = float("inf")) -> str:
    """A word that is wider than `room` gets places at which it may be hyphenated."""
    if NUMBERS.fullmatch(text) and width(text) <= room:
        return text.replace("-", "$-$")
    words = []
    for word in unicodedata.normalize("NFC", plain(text)).replace(" -> ", " → ").split(" "):
        pieces = [""]
        for letter in word:
            if pieces[-1] and width(word) > room and width(pieces[-1] + letter + "-") > room:
                pieces.append("")
            pieces[-1] += letter
        words.append(r"\-".join("".join(map(_letter, piece)) for piece in pieces))
    return re.sub(r"(?<![\\{])([-',])(?=\1)", r"\1{}", " ".join(words))  # a pair would become one sign
