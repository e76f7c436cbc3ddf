"""Whether a binomial response holds single outcomes, or proportions of several trials."""

from dataclasses import replace

from betahat.design.preparation import specification_for
from betahat.design.trials import has_fractions, is_cbind
from betahat.design.variables.specification import ResponseCoding
from betahat.errors import OptionError
from betahat.models.families.binomial import Binomial
from betahat.models.families.family import Family
from betahat.models.options import Options, roles_of
from betahat.sources.source import Source


def suited_to_response(
    family: Family, formula: str, source: Source, options: Options
) -> tuple[Family, ResponseCoding]:
    """The family for this response, and how to code it."""
    if not isinstance(family, Binomial):
        return family, family.coding
    reserved = roles_of(options).named(source)
    response = specification_for(formula, source, reserved, family.coding).terms.response
    if is_cbind(response):
        if "weights" in options:
            raise OptionError(
                "cbind() gives the trials already. Use counts= for repeated rows, or "
                "sampling_weights= for survey weights."
            )
        if "event" in options:
            raise OptionError("The event is the first count in cbind(), so leave out event=.")
    elif (
        response is None
        or "event" in options
        or "weights" not in options
        or not has_fractions(source, response)
    ):
        return family, family.coding
    return replace(family, grouped=True), "proportion"
