"""Which coefficients a table of fits shows, in what order, and under what names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import INTERCEPT
from betahat.errors import OptionError, suggestion
from betahat.formula.syntax import Expr, stored_columns
from betahat.present.tables.variable_names import bare, in_words


@dataclass(frozen=True)
class TermRow:
    """A coefficient, and the variables that it is a product of."""

    name: str
    variables: tuple[Expr, ...]

    @property
    def names(self) -> set[str]:
        """All by which it can be renamed: its own name, and its variables' and their columns'."""
        parts = ((each.label, *stored_columns(each)) for each in self.variables)
        return {bare(self.name), *(bare(name) for own in parts for name in own)}

    def answers_to(self, wanted: str) -> bool:
        """Whether that names this coefficient, or its whole term."""
        term = ":".join(each.label for each in self.variables)
        return bare(wanted) in (bare(self.name), bare(term))

    def label(self, names: Mapping[str, str]) -> str:
        """Its own new name, or else one made from those of its variables."""
        name = bare(self.name)
        pattern = ":".join(f"{re.escape(bare(each.label))}(.*?)" for each in self.variables)
        if name in names or (parts := re.fullmatch(pattern, name, re.S)) is None:
            return names.get(name, name)
        return " × ".join(  # noqa: RUF001
            in_words(variable, names) + _level(level)
            for variable, level in zip(self.variables, parts.groups(), strict=True)
        )


def _level(suffix: str) -> str:
    """What follows a variable for one of its levels. A truth needs nothing."""
    return "" if suffix == "[True]" else re.sub(r"^\[(.*)\]$", r": \1", suffix, flags=re.S)


def term_rows(names: Iterable[str], designs: Iterable[Design]) -> list[TermRow]:
    """Each name once, with the intercept last."""
    variables = {
        design.names[column]: tuple(term)
        for design in designs
        for term, columns in design.layout.term_columns.items()
        for column in columns
    }
    in_order = sorted(dict.fromkeys(names), key=lambda name: name == INTERCEPT)
    return [TermRow(name, variables.get(name, ())) for name in in_order]


def _unknown(option: str, wanted: str, rows: Sequence[TermRow]) -> OptionError:
    hint = suggestion(wanted, [bare(row.name) for row in rows], "terms")
    return OptionError(f"{option} names {wanted!r}, which is in none of the fits. {hint}")


def _named(option: str, wanted: str | Sequence[str], rows: Sequence[TermRow]) -> list[TermRow]:
    found: list[TermRow] = []
    for name in [wanted] if isinstance(wanted, str) else map(str, wanted):
        if not (own := [row for row in rows if row.answers_to(name)]):
            raise _unknown(option, name, rows)
        found += own
    return list(dict.fromkeys(found))


def chosen(
    rows: Sequence[TermRow],
    keep: str | Sequence[str] | None,
    drop: str | Sequence[str],
    order: str | Sequence[str],
) -> list[TermRow]:
    """The coefficients to show, in order."""
    kept = rows if keep is None else _named("keep", keep, rows)
    shown = set(kept) - set(_named("drop", drop, rows))
    return [row for row in dict.fromkeys([*_named("order", order, rows), *kept]) if row in shown]


def new_names(
    rename: Mapping[str, str], rows: Sequence[TermRow], others: Iterable[str]
) -> dict[str, str]:
    """The user's names, each of which must be for a row, one of its variables or `others`."""
    renamed = {bare(str(old)): str(new) for old, new in rename.items()}
    known = {*map(bare, others), *(name for row in rows for name in row.names)}
    for old in renamed:
        if old not in known:
            raise _unknown("rename", old, rows)
    return renamed
