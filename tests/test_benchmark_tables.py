import re

import pytest

from benchmarks import sweep, tables
from benchmarks.data import Draw, numeric
from benchmarks.harness import Workload, require_agreement

FRESH = {"first": 3.0, "memory": 10.0, "later": 4.0}


def test_the_ratio_is_the_median_over_seeds_beside_each_seeds_fastest_peer():
    times = [(1.0, 8.0, 2.0), (2.0, 6.0, 9.0), (1.0, 7.0, 20.0)]
    runs = [FRESH | {"ours": ours, "peers": {"a": a, "b": b}} for ours, a, b in times]
    row = tables.summarise("tall", Workload(None, target=4, aim=8), runs)
    assert tables.line(row) == (
        "| tall | 1 s | 3 s | 4 MB (10) | a 7 s | 3.0 | 2.0 to 7.0 | 4 (8), **missed** |"
    )


@pytest.mark.parametrize("name", ["README.md", "docs/speed.md"])
def test_a_new_table_replaces_the_old_and_nothing_else(name):
    page = (tables.ROOT / name).read_text(encoding="utf-8")
    rewritten = tables.with_table(tables.with_table(page, "| older |"), "| newer |")
    before, _, after = re.split("<!-- (?:end of )?timings -->", page)
    assert rewritten == f"{before}<!-- timings -->\n| newer |\n<!-- end of timings -->{after}"


def test_a_seed_repeats_its_data_and_other_seeds_vary_it():
    def frame(seed):
        draw = Draw(seed, "tall")
        return draw.roughen(numeric(draw.rows(900), draw.near(12, "columns"), draw.seed()))

    frames = [frame(seed) for seed in range(12)]
    assert frame(0).equals(frames[0])
    assert all(600 <= each.height <= 1200 for each in frames)
    assert len({each.shape for each in frames}) > 9
    assert {each.drop_nulls().height < each.height for each in frames} == {True, False}
    assert len({dtype for each in frames for dtype in each.dtypes}) == 4


def test_a_peer_with_other_numbers_is_refused():
    with pytest.raises(AssertionError, match="the peer"):
        require_agreement([1.0, 2.0], [1.0, 2.001], 1e-6, "the peer")


@pytest.mark.parametrize(
    ("cells", "seconds", "flagged"),
    [(200, 2.0, False), (200, 1.0, False), (100, 2.0, True), (140, 3.0, True), (140, 0.5, True)],
)
def test_a_cliff_is_a_change_of_time_that_size_does_not_explain(cells, seconds, flagged):
    assert sweep.is_cliff((100, 1.0), (cells, seconds)) is flagged
