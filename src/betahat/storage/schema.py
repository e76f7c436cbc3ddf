"""The saved form of one fit, in the current version of the format.

Every key here is part of the format. A new key needs a default when it is read; any other
change needs a new version and a migration.
"""

from dataclasses import asdict, fields

from betahat.design.frame import Tally
from betahat.inference.covariance.effective_rows import EffectiveRows
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.sandwich import implied_covariance
from betahat.inference.covariance.satterthwaite import ClusterMoments
from betahat.inference.covariance.withheld import WithheldMoments
from betahat.inference.repair_record import RepairRecord
from betahat.inference.result import Result
from betahat.linalg.basis import Basis
from betahat.models.absorbed.reporting import folded
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.protocol import Estimate, HasBread, Saved
from betahat.models.registration import Model
from betahat.models.registry import MODELS
from betahat.models.tuning.folds import CrossValidation
from betahat.models.tuning.selection import Selection
from betahat.storage.absorbed import restored_effects, saved_effects
from betahat.storage.designs import restored_design, saved_design
from betahat.storage.withholding import moments_to_save


def _saved_family(family: Family) -> Saved:
    own = {each.name: getattr(family, each.name) for each in fields(family) if each.name != "link"}
    return {"name": family.name, "link": family.link.name, "parameters": own}


def _restored_family(saved: Saved, model: Model) -> Family:
    kind = {family.name: family for family in model.families}[saved["name"]]
    return kind({link.name: link for link in kind.links}[saved["link"]], **saved["parameters"])


def _saved_equation(equation: Equation) -> Saved:
    absorbed = folded(equation).absorbed
    return {
        "design": saved_design(equation.design),
        "family": _saved_family(equation.family),
        "kept": equation.kept,
        "estimates": equation.estimates,
        "aliases": equation.aliases,
        "basis": {"columns": equation.basis.columns, "mix": equation.basis.mix},
        "coef": equation.coef,
        "to_terms": equation.to_terms,
        "absorbed": absorbed and saved_effects(absorbed),
    }


def _restored_equation(saved: Saved, model: Model) -> Equation:
    return Equation(
        design=restored_design(saved["design"]),
        family=_restored_family(saved["family"], model),
        basis=Basis(saved["basis"]["columns"], saved["basis"]["mix"]),
        coef=saved["coef"],
        kept=saved["kept"],
        estimates=saved["estimates"],
        to_terms=saved["to_terms"],
        aliases=saved["aliases"],
        absorbed=restored_effects(saved["absorbed"]) if saved.get("absorbed") else None,
    )


def saved_tally(tally: Tally) -> Saved:
    """What became of the rows."""
    return {
        "total": tally.total,
        "used": tally.used,
        "nobs": tally.nobs,
        "missing": tally.missing,
        "zero_weight": tally.zero_weight,
        "set_aside": tally.set_aside,
        "log_weights": tally.log_weights,
        "ranges": tally.ranges,
    }


def restored_tally(saved: Saved) -> Tally:
    """The inverse of `saved_tally`."""
    return Tally(
        total=saved["total"],
        used=saved["used"],
        nobs=saved["nobs"],
        missing=saved["missing"],
        zero_weight=saved["zero_weight"],
        set_aside=saved["set_aside"],
        log_weights=saved["log_weights"],
        ranges={name: (low, high) for name, (low, high) in saved["ranges"].items()},
    )


def _saved_moments(
    moments: ClusterMoments | WithheldMoments | EffectiveRows | None,
) -> Saved | None:
    if moments is None:
        return None
    if isinstance(moments, EffectiveRows):
        return asdict(moments)
    if isinstance(moments, WithheldMoments):
        return {
            "whiten": moments.whiten,
            "marks": moments.marks,
            "degrees": moments.degrees,
            "least_df": moments.least_df,
        }
    return {
        "whiten": moments.whiten,
        "coupling": moments.coupling,
        "own": moments.own,
        "shared": moments.shared,
        "obliqueness": moments.obliqueness,
        "vetted": True,
    }


def _restored_moments(
    saved: Saved | None,
) -> ClusterMoments | WithheldMoments | EffectiveRows | None:
    if saved is None:
        return None
    if "by_leverage" in saved:
        return EffectiveRows(saved["by_leverage"], saved["plain"], saved["nobs"], saved["rank"])
    if "marks" in saved:
        return WithheldMoments(saved["whiten"], saved["marks"], saved["degrees"], saved["least_df"])
    arrays = saved["whiten"], saved["coupling"], saved["own"], saved["shared"]
    return ClusterMoments(*arrays, saved["obliqueness"], saved["vetted"])


def _saved_covariance(result: Result) -> Saved | None:
    """Nothing where the estimate itself implies it."""
    covariance, estimate = result.covariance, result.estimate
    if covariance is None or (
        isinstance(estimate, HasBread) and covariance.kind == estimate.covariance_kind
    ):
        return None
    return {
        "kind": covariance.kind,
        "description": covariance.description,
        "matrix": covariance.matrix,
        "term_errors": covariance.term_errors,
        "df": covariance.df,
        "term_df": covariance.term_df,
        "unknowable": covariance.unknowable,
        "rounding": covariance.rounding,
        "wishart": covariance.is_wishart,
        "clusters": _saved_moments(moments_to_save(result)),
    }


def _restored_covariance(saved: Saved | None, estimate: Estimate) -> Covariance | None:
    if saved is None:
        return implied_covariance(estimate) if isinstance(estimate, HasBread) else None
    return Covariance(
        kind=saved["kind"],
        description=saved["description"],
        matrix=saved["matrix"],
        term_errors=saved["term_errors"],
        df=saved["df"],
        clusters=_restored_moments(saved["clusters"]),
        unknowable=saved["unknowable"],
        term_df=saved["term_df"],
        rounding=saved["rounding"],
        is_wishart=saved["wishart"],
    )


def _saved_validation(curve: CrossValidation) -> Saved:
    return {
        "parameter": curve.parameter,
        "candidates": curve.candidates,
        "errors": curve.errors,
        "standard_errors": curve.standard_errors,
        "folds": curve.folds,
        "rule": curve.rule,
        "scheme": curve.scheme,
    }


def _restored_validation(saved: Saved) -> CrossValidation:
    return CrossValidation(
        parameter=saved["parameter"],
        candidates=saved["candidates"],
        errors=saved["errors"],
        standard_errors=saved["standard_errors"],
        folds=saved["folds"],
        rule=saved["rule"],
        scheme=saved.get("scheme", ""),
    )


def _saved_selection(selection: Selection) -> Saved:
    return {
        "method": selection.method,
        "criterion": selection.criterion,
        "offered": selection.offered,
        "subsets": selection.subsets,
        "sizes": selection.sizes,
        "rss": selection.rss,
        "chosen": selection.chosen,
    }


def _restored_selection(saved: Saved) -> Selection:
    return Selection(
        method=saved["method"],
        criterion=saved["criterion"],
        offered=tuple(saved["offered"]),
        subsets=tuple(map(tuple, saved["subsets"])),
        sizes=saved["sizes"],
        rss=saved["rss"],
        chosen=saved["chosen"],
    )


def saved_result(result: Result) -> Saved:
    """All that is known about a fit, but for its rows."""
    estimate = result.estimate
    return {
        "function": result.model.name,
        "options": result.options,
        "rows": saved_tally(estimate.tally),
        "equation": _saved_equation(estimate.equation),
        "method": estimate.method,
        "estimate": estimate.saved(),
        "covariance": _saved_covariance(result),
        "variance_model": result.variance_model and _saved_equation(result.variance_model),
        "cross_validation": result.validation and _saved_validation(result.validation),
        "settings": result.settings,
        "selection": result.selection and _saved_selection(result.selection),
        "measures": result.remembered,
        "repair": result.repair and result.repair.saved(),
        "notes": result.notes,
        "warnings": result.warnings,
    }


def restored_result(saved: Saved) -> Result:
    """The inverse of `saved_result`."""
    model = MODELS[saved["function"]]
    kind = {each.method: each for each in model.estimates}[saved["method"]]
    equation = _restored_equation(saved["equation"], model)
    estimate = kind.restore(equation, restored_tally(saved["rows"]), saved["estimate"])
    variance_model, curve = saved["variance_model"], saved["cross_validation"]
    return Result(
        model=model,
        options=saved["options"],
        estimate=estimate,
        covariance=_restored_covariance(saved["covariance"], estimate),
        notes=tuple(saved["notes"]),
        warnings=tuple(saved["warnings"]),
        variance_model=None
        if variance_model is None
        else _restored_equation(variance_model, model),
        validation=None if curve is None else _restored_validation(curve),
        settings=saved["settings"],
        selection=_restored_selection(saved["selection"]) if saved.get("selection") else None,
        repair=RepairRecord.restore(saved["repair"]) if saved.get("repair") else None,
        remembered=saved["measures"],
    )
