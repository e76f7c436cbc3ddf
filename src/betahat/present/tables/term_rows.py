"""Which coefficients a table of fits shows, in what order, and under what names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import INTERCEPT
from betahat.errors import OptionError, suggestion


def _bare(name: str) -> str:
    """Backticks belong to formulas, not to a paper."""
    return name.replace("`", "")


@dataclass(frozen=True)
class TermRow:
    """A coefficient, and the labels of the variables that it is a product of."""

    name: str
    variables: tuple[str, ...]

    def answers_to(self, wanted: str) -> bool:
        """Whether that names this coefficient, or its whole term."""
        return _bare(wanted) in (_bare(self.name), _bare(":".join(self.variables)))

    def label(self, renamed: Mapping[str, str]) -> str:
        """Its own new name, or else one made from those of its variables."""
        name, variables = _bare(self.name), [*map(_bare, self.variables)]
        if name in renamed or not renamed.keys() & variables:
            return renamed.get(name, name)
        parts = re.fullmatch(":".join(f"{re.escape(each)}(.*?)" for each in variables), name, re.S)
        if parts is None:
            return name
        return " × ".join(  # noqa: RUF001
            renamed.get(variable, variable) + re.sub(r"^\[(.*)\]$", r": \1", level, flags=re.S)
            for variable, level in zip(variables, parts.groups(), strict=True)
        )


def term_rows(names: Iterable[str], designs: Iterable[Design]) -> list[TermRow]:
    """Each name once, with the intercept last."""
    variables = {
        design.names[column]: tuple(variable.label for variable in term)
        for design in designs
        for term, columns in design.layout.term_columns.items()
        for column in columns
    }
    in_order = sorted(dict.fromkeys(names), key=lambda name: name == INTERCEPT)
    return [TermRow(name, variables.get(name, ())) for name in in_order]


def _unknown(option: str, wanted: str, rows: Sequence[TermRow]) -> OptionError:
    hint = suggestion(wanted, [_bare(row.name) for row in rows], "terms")
    return OptionError(f"{option} names {wanted!r}, which is in none of the fits. {hint}")


def _named(option: str, wanted: str | Sequence[str], rows: Sequence[TermRow]) -> list[TermRow]:
    found: list[TermRow] = []
    for name in [wanted] if isinstance(wanted, str) else map(str, wanted):
        if not (own := [row for row in rows if row.answers_to(name)]):
            raise _unknown(option, name, rows)
        found += own
    return list(dict.fromkeys(found))


def labelled(
    rows: Sequence[TermRow],
    keep: str | Sequence[str] | None,
    drop: str | Sequence[str],
    order: str | Sequence[str],
    rename: Mapping[str, str],
) -> dict[str, str]:
    """The label of each coefficient to show, in order."""
    kept = rows if keep is None else _named("keep", keep, rows)
    shown = set(kept) - set(_named("drop", drop, rows))
    renamed = {_bare(str(old)): str(new) for old, new in rename.items()}
    known = {_bare(name) for row in rows for name in (row.name, *row.variables)}
    for old in renamed:
        if old not in known:
            raise _unknown("rename", old, rows)
    in_order = [*_named("order", order, rows), *kept]
    return {row.name: row.label(renamed) for row in in_order if row in shown}
