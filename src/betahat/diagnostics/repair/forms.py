"""A candidate repair of a formula: powers of its variables, and terms added to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from betahat.diagnostics.repair.powers import Power
from betahat.formula.editing import Sides, with_variables
from betahat.formula.syntax import Expr


@dataclass(frozen=True)
class Addition:
    """New columns: a variable's next power or its spline, a product of two, or the intercept."""

    kind: Literal["intercept", "power", "spline", "interaction"]
    variables: tuple[Expr, ...] = ()
    size: int = 1
    """The exponent of a power, or the degrees of freedom of a spline."""


@dataclass(frozen=True)
class Form:
    """What a repair changes. `Form()` is the formula as it stands."""

    response: Power | None = None
    powers: frozenset[tuple[Expr, Power]] = frozenset()
    additions: tuple[Addition, ...] = ()

    def with_power(self, variable: Expr, power: Power | None) -> "Form":
        """The form with a predictor on another scale, or on its own for None."""
        others = {pair for pair in self.powers if pair[0] != variable}
        powers = frozenset(others | {(variable, power)} if power else others)
        return Form(self.response, powers, self.additions)

    def with_addition(self, addition: Addition) -> "Form":
        """The form with one more addition. A spline takes over from its variable's others."""
        kept = self.additions
        if addition.kind == "spline":
            kept = tuple(each for each in kept if addition.variables[0] not in each.variables)
        return Form(self.response, self.powers, (*kept, addition))

    @property
    def texts(self) -> Mapping[str, str]:
        """How each changed predictor is written, by its old text."""
        return {variable.text: power.text for variable, power in self.powers}

    def term(self, addition: Addition) -> str:
        """How an addition is written, in the powers of this form."""
        texts = [self.texts.get(variable.text, variable.text) for variable in addition.variables]
        match addition.kind:
            case "power":
                base = texts[0][1:] if texts[0].startswith("I(") else texts[0]
                return f"I({base}^{addition.size})"
            case "spline":
                return f"ns({texts[0]}, {addition.size})"
            case "interaction":
                return ":".join(texts)
        return "1"

    def formula(self, old: Sides) -> str:
        """The text for `update`, with a dot for a right side that is only added to."""
        replacements, added = dict(self.texts), []
        for addition in self.additions:
            if addition.kind == "spline":
                replacements[addition.variables[0].text] = self.term(addition)
            else:
                added.append(self.term(addition))
        left = self.response.text if self.response else old.left
        if not replacements:
            return f"{left} ~ {' + '.join(['.', *added])}"
        right = " + ".join([with_variables(old.right, replacements), *added])
        return replace(old, left=left, right=right).text
