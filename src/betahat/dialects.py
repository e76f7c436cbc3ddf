"""What R, Stata, statsmodels and scikit-learn call things, and betahat's way to say the same.

Statistical names that look alike often differ in meaning, as `sinh` and `sin` do. So a hint comes
from these tables, or from a plain slip of the keys, and never from mere resemblance.
"""

import re
from collections.abc import Callable, Collection, Mapping


def _by_word(table: Mapping[str, str]) -> dict[str, str]:
    return {word.casefold(): hint for words, hint in table.items() for word in words.split()}


_FUNCTIONS = _by_word(
    {
        "shift L F D": "Write lag(x), lead(x) or diff(x), and name the times in order=.",
        "Treatment": 'Choose the reference level with factor(g, ref="b").',
        "Sum contr.sum": 'Write factor(g, coding="sum").',
        "Q": "Put the column's name in backticks, as in `my column`.",
        "i as.character ordered as.ordered Categorical": "Write factor(g) for a category.",
        "interaction": "Write a:b for an interaction.",
        "standardize zscore": "Write scale(x).",
        "cr rcs": "Write ns(x, df) for a natural cubic spline.",
        "s lo pspline": "There are no penalised smooths. ns(x, 4) is a spline of fixed size.",
        "power pow square sq": "Write I(x^2).",
        "where if_else cond": "Write ifelse(condition, yes, no).",
        "minimum": "Write pmin(x, z).",
        "maximum": "Write pmax(x, z).",
        "arcsinh ihs": "Write asinh(x).",
        "std": "Write sd(x).",
        "var": "Write sd(x)^2.",
        "inlist isin": "Write I(x %in% c(1, 2)).",
        "inrange between": "Write I(x >= 1 & x <= 2).",
        "logit qlogis": "Write log(p / (1 - p)).",
        "expm1": "Write I(exp(x) - 1).",
        "tan": "Write I(sin(x) / cos(x)).",
        "sign": "Write I((x > 0) - (x < 0)).",
        "cluster": "Name the column in the option cluster=.",
        "weights": "Name the column in the option weights=.",
    }
)
_LIBRARY_PREFIX = re.compile(r"^(?:np|numpy|math|pd)\.")

# In a hint, {name} and {name=value} stand for our options, as Python or the shell spells them.
# Of hints divided by |, the first whose options the caller has is given.
_ROBUST = "Write {vcov=HC1} for the robust errors of Stata, or {vcov=HC3} for those of sandwich."
_OPTIONS = _by_word(
    {
        "robust": _ROBUST,
        "vce cov_type covtype cov se_type se vcov_type": "Write {vcov}, as in {vcov=HC1}.",
        "cov_kwds": "Name the clusters in {cluster}, or the lags in {lags}.",
        "clusters groups cluster_by": "Name the column of clusters in {cluster}.",
        "maxlags lag nlags": "Write {lags}.",
        "xtset index entity unit panel_id": "Name the units in {panel}, and the times in {order}.",
        "time order_by tsset": "Name the column of times in {order}.",
        "aweight aweights aw var_weights sample_weight": "Name the column in {weights}.",
        "fweight fweights fw freq_weights": "Name the column of frequencies in {counts}.",
        "pweight pweights pw": "Name the column in {sampling_weights}.",
        "subset if": "Write {where}.",
        "offset": "Put it in the formula, as in y ~ x + offset(z).",
        "exposure": "Put it in the formula, as in y ~ x + offset(log(t)).",
        "absorb fe fixef fixed_effects": "Put them after a bar, as in y ~ x | id + year.",
        "noconstant no_constant nocons intercept no_intercept fit_intercept": "That is set by the "
        "formula: y ~ 0 + x has no intercept.",
        "na_action na_rm dropna missing": "Incomplete rows are dropped, unless impute=True.",
        "contrasts": 'Choose a coding in the formula, as in factor(g, coding="sum").',
        "alpha": "The size of the penalty is {penalty}, and glmnet's alpha is {l1_ratio}."
        "|Write {level=0.95} for an alpha of 0.05.",
        "lambda lambda_ lam alphas": "Write {penalty}.",
        "c": "Write {penalty}, which is 1 / (n C).",
        "l1_wt": "Write {l1_ratio}.",
        "cv nfolds foldid n_folds": "Write {folds}.",
        "normalize": "Write {standardize}.",
        "random_state rng": "Write {seed}.",
        "n_jobs nthreads cores": "Write {threads}.",
        "conf_level ci": "Write {level}, as in {level=0.95}.",
        "newdata exog": "The new rows are {data}.",
        "type": "Write {scale}, as in {scale=link}.",
        "typ": "Write {type}.",
        "eform or": "Write {exponentiate}.",
        "reps r n_boot": "Write {draws}.",
        "sep delimiter delim": "Write {separator}.",
        "na_values na_strings null_values na": "Write {missing}.",
        "skip skiprows": "Write {skip_rows}.",
        "sheet_name": "Write {sheet}.",
        "out saving": "Write {output}.",
    }
)
_VALUES = {
    "vcov": _by_word(
        {
            "robust hetero heteroskedastic heteroscedastic hc stata": _ROBUST,
            "white sandwich": "Write {vcov=HC0}, or {vcov=HC3}, which is safer in small samples.",
            "nonrobust iid ols oim const unadjusted standard": "Write {vcov=classical}.",
            "cluster clustered crv1": "Name the column of clusters in {cluster}.",
            "nw newey neweywest newey_west": "Write {vcov=HAC}, with {order} and {lags}.",
            "bootstrap boot": "Fit the model, and then use its bootstrap.",
        }
    ),
    "family": _by_word(
        {
            "negbin nb nb2 nbinomial negativebinomial negative.binomial": "Write "
            "{family=negative_binomial}.",
            "quasipoisson": "Write {family=poisson}, whose errors allow for any dispersion.",
            "quasibinomial": "Write {family=binomial}, with {vcov=HC3}.",
            "logit probit cloglog": "That is a link. Write {family=binomial}, with {link}.",
        }
    ),
    "model": _by_word(
        {
            "lm regress reg linear": "Write {model=ols}.",
            "logistic": "Write {model=logit}.",
            "gamma": "Write {model=glm}, with {family=gamma}.",
            "negative_binomial negbin nb nbreg glm.nb": "Write {model=glm}, with "
            "{family=negative_binomial}.",
            "wls": "Write {model=ols}, with {weights}.",
            "glmnet enet elasticnet": "Write {model=elastic_net}.",
        }
    ),
}
_COMMANDS = _by_word(
    {
        "regress reg lm ols summary": "Write fit.",
        "summarize sum codebook skim": "Write describe.",
        "logit logistic": "Write fit, with --model logit.",
        "margins": "Write effects.",
        "esttab estout etable stargazer": "Write table.",
        "estat diagnose diagnostics": "Write check.",
        "lincom testparm": "Write test.",
    }
)
_OPTION_IN_HINT = re.compile(r"\{(\w+)(?:=([\w.]+))?\}")


def _in_python(match: re.Match[str]) -> str:
    name, value = match.groups("")
    return f'{name}="{value}"' if value[:1].isalpha() else f"{name}={value}"


def _in_shell(match: re.Match[str]) -> str:
    name, value = match.groups("")
    return f"--{name.replace('_', '-')} {value}".rstrip()


def _speller(option: str) -> Callable[[re.Match[str]], str]:
    return _in_shell if option.startswith("--") else _in_python


def _key(word: str) -> str:
    return re.sub(r"[-. ]", "_", word.removeprefix("--")).casefold()


def _slip_or_list(word: str, known: Collection[str], plural: str, likeness: float) -> str:
    from difflib import get_close_matches

    by_key = {_key(name): name for name in known}
    swapped = [key for key in by_key if sorted(key) == sorted(_key(word))]
    if near := swapped or get_close_matches(_key(word), by_key, n=1, cutoff=likeness):
        return f"Did you mean {by_key[near[0]]!r}?"
    return f"The {plural} are {', '.join(known)}." if known else f"There are no {plural}."


def function_hint(name: str, known: Collection[str]) -> str:
    """What to write for a function that formulas lack."""
    name = _LIBRARY_PREFIX.sub("", name)
    # The names are so short that one letter more or less makes another function.
    return _FUNCTIONS.get(name.casefold()) or _slip_or_list(name, known, "functions", 1.0)


def option_hint(option: str, known: Collection[str]) -> str:
    """What to write for an unknown keyword or --flag. Only `known` options are offered."""
    offered = set(map(_key, known))
    for hint in _OPTIONS.get(_key(option), "").split("|"):
        if hint and offered.issuperset(name for name, _ in _OPTION_IN_HINT.findall(hint)):
            return _OPTION_IN_HINT.sub(_speller(option), hint)
    return _slip_or_list(option, known, "options", 1.0 if _key(option) in _OPTIONS else 0.8)


def value_hint(option: str, value: str) -> str:
    """What to write for another package's value of an option; empty if it is none of theirs."""
    hint = _VALUES.get(_key(option), {}).get(_key(value), "")
    return _OPTION_IN_HINT.sub(_speller(option), hint)


def command_hint(name: str, known: Collection[str]) -> str:
    """What to write for an unknown command."""
    return _COMMANDS.get(name.casefold()) or _slip_or_list(name, known, "commands", 0.75)


def column_hint(name: str, columns: Collection[str]) -> str:
    """What to write for Stata's i.g, c.x or L.x; empty for any other name."""
    prefix, _, column = name.partition(".")
    if column not in columns:
        return ""
    if base := re.fullmatch(r"i|ib?(\d+)", prefix):
        reference = f", ref={base[1]}" if base[1] else ""
        return f"Write factor({column}{reference})."
    if re.fullmatch(r"[LFD]\d*", prefix, re.IGNORECASE):
        return _FUNCTIONS["shift"]
    return f"Write {column}: a number needs no prefix." if prefix == "c" else ""
