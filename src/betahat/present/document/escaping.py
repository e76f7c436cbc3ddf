"""Keep users' text as text in each output format."""

import re
import unicodedata

from betahat.errors import printable

_LATEX = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # At the start of a table row, these would be read as options of the \\ before them.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "\N{MINUS SIGN}": "$-$",
}
_GREEK_LETTER = re.compile(r"GREEK (SMALL|CAPITAL) LETTER ([A-Z]+)")
_GREEK_CAPITALS = "GAMMA DELTA THETA LAMDA XI PI SIGMA UPSILON PHI PSI OMEGA"
_MARKDOWN = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=^\d)\.(?= )")


def html(text: str) -> str:
    """Text for an HTML element or attribute."""
    from html import escape

    return escape(printable(text))


def markdown(text: str) -> str:
    """Text for a Markdown paragraph or table cell."""
    if re.fullmatch(r"-[\d.e+-]+", text):
        return text
    safe = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKDOWN.sub(lambda found: "\\" + found[0], safe)


def _latex_letter(letter: str) -> str:
    if not letter.isascii() and (greek := _GREEK_LETTER.fullmatch(unicodedata.name(letter, ""))):
        case, name = greek.groups()
        # LaTeX has no command for a Greek letter that looks like a Latin one.
        has_command = name != "OMICRON" if case == "SMALL" else name in _GREEK_CAPITALS.split()
        if has_command:
            name = name.replace("LAMDA", "LAMBDA")
            return f"$\\{name.lower() if case == 'SMALL' else name.title()}$"
    return _LATEX.get(letter, letter)


def latex(text: str) -> str:
    """Text for LaTeX. Scripts other than Latin and Greek need a Unicode engine."""
    return "".join(map(_latex_letter, printable(text))).replace("--", "-{}-")


def spreadsheet(text: str) -> str:
    """Text for a CSV cell, marked so that a spreadsheet does not run it as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
