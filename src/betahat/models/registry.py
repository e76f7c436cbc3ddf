"""Every model, by the name of its function. Each is imported when it is first used."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name

from betahat.models.registration import Model

_HOMES = {
    "ols": "linear.ols:OLS",
    "fwls": "linear.feasible:FWLS",
    "gls": "linear.autoregressive:GLS",
    "polynomial": "linear.polynomial:POLYNOMIAL",
    "select": "linear.selection:SELECT",
    "logit": "glm.logistic:LOGIT_MODEL",
    "probit": "glm.logistic:PROBIT_MODEL",
    "poisson": "glm.poisson:POISSON_MODEL",
    "glm": "glm.general:GLM",
    "ridge": "penalised.elastic_net:RIDGE",
    "lasso": "penalised.elastic_net:LASSO",
    "elastic_net": "penalised.elastic_net:ELASTIC_NET",
    "quantile": "resistant.quantile:QUANTILE",
    "robust": "resistant.mm:ROBUST",
    "bayes": "bayes.conjugate:BAYES",
}


class _Models(Mapping[str, Model]):
    def __init__(self) -> None:
        self._imported: dict[str, Model] = {}

    def __getitem__(self, name: str) -> Model:
        if name not in self._imported:
            self._imported[name] = resolve_name(f"betahat.models.{_HOMES[name]}")
        return self._imported[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_HOMES)

    def __len__(self) -> int:
        return len(_HOMES)


MODELS: Mapping[str, Model] = _Models()
