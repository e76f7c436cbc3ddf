"""How often the default 95% intervals of `quantile` and `robust` hold the truth.

python -m benchmarks.resistant_coverage [DRAWS [ROWS]]
"""

import sys

from tests.models.resistant_cases import ERRORS, coverage

TAUS = (0.1, 0.25, 0.5, 0.9, None)


def main(draws=1000, rows=100):
    titles = [f"tau {tau}" if tau else "robust" for tau in TAUS]
    print(f"| Errors | {' | '.join(titles)} |\n|---|{'--:|' * len(TAUS)}")
    for name in ERRORS:
        cells = [f"{coverage(name, tau, rows, draws).min():.1%}" for tau in TAUS]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
