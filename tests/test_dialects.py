import pytest

import betahat as bh
from betahat.cli.dispatch import dispatch
from tests.support import D


@pytest.mark.parametrize(
    ("term", "hint"),
    [
        ("cbind(x, z)", "the whole response"),
        ("shift(x)", "Write lag"),
        ("np.maximum(x, 0)", "pmax"),
        ("max(x, 0)", "pmax"),
        ("C(g, Treatment('b'))", "ref="),
        ("i.x", r"factor\(x\)"),
        ("x##z", r"a \* b"),
        ("lgo(x)", "Did you mean 'log'"),
        *((f"{name}(x)", "The functions are") for name in ("sinh", "asin", "cosh", "round")),
    ],
)
def test_functions(term, hint):
    with pytest.raises(bh.FormulaError, match=hint):
        bh.ols(f"y ~ {term}", D)


@pytest.mark.parametrize(
    ("model", "options", "hint"),
    [
        (bh.ols, {"vcov": "robust"}, 'vcov="HC1"'),
        (bh.ols, {"robust": True}, 'vcov="HC1"'),
        (bh.ols, {"cov_type": "HC3"}, "vcov="),
        (bh.ols, {"vcov": "cluster"}, "in cluster="),
        (bh.ols, {"freq_weights": "w"}, "in counts="),
        (bh.ols, {"offset": "z"}, r"offset\(z\)"),
        (bh.ols, {"wieghts": "w"}, "Did you mean 'weights'"),
        (bh.lasso, {"alpha": 1}, "penalty=.*l1_ratio="),
        # Frequencies are not precision weights, and there are no counts to offer instead.
        (bh.fwls, {"fweights": "w"}, "The options are"),
    ],
)
def test_options(model, options, hint):
    with pytest.raises(bh.OptionError, match=hint):
        model("y ~ x", D, **options)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("fit --robust", "--vcov HC1"),
        ("fit --lambda 1", "--penalty"),
        ("fit --no-constant", "0 \\+ x"),
        ("fit --model logistic", "--model logit"),
        ("regress", "Write fit"),
    ],
)
def test_command_line(line, hint):
    with pytest.raises(bh.OptionError, match=hint):
        dispatch([*line.split(), "mpg ~ wt", "example:mtcars"])
