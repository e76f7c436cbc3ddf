from datetime import date, datetime, time

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.api.reading import read
from tests.support import close

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.fixture
def column(save):
    """Read cells as the column v, beside a column of other cells."""

    def values(cells, separator=",", beside="7", **options):
        quoted = [f'"{cell}"' if separator in cell else cell for cell in cells]
        text = "".join(f"{beside}{separator}{cell}\n" for cell in quoted)
        source = read(save(f"k{separator}v\n{text}"), **options)
        return source.to_polars(["v"]).to_series().to_list()

    return values


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6]),
        (["1.234,5", "12", "0,25"], [1234.5, 12, 0.25]),
        (["1\xa0234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5", "2'000"], [1234.5, 2000]),
        (["12,34,567", "1,200"], [1234567, 1200]),
        (["950", "1,200"], [950, 1200]),
        (["$1,234", "-$5", "($7.50)"], [1234, -5, -7.5]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["5%", "12.5 %", "0"], [5, 12.5, 0]),
        (["\u22121.5", "2.5-", "+3", ".5", "1E3"], [-1.5, -2.5, 3, 0.5, 1000]),
        (["1.234", "25.461"], [1.234, 25.461]),
        (["1", "", "NA", "N/A", "#N/A", "NaN", "?", ".", " 2 "], [1, *[None] * 7, 2]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["None", "NA", "some"], ["None", "NA", "some"]),
        (["0", "1", "3+"], ["0", "1", "3+"]),
        (["01", "02", "12"], [1, 2, 12]),
        (["01", "1", "001"], ["01", "1", "001"]),
        (["9007199254740993", "9007199254740992"], [2**53 + 1, 2**53]),
        (["1" * 25, "1" * 24 + "2"], ["1" * 25, "1" * 24 + "2"]),
        (["09:30:00", "14:00:05"], [time(9, 30), time(14, 0, 5)]),
        (["$5", "€5"], ["$5", "€5"]),
        (["5%", "0.05"], ["5%", "0.05"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
    ],
)
def test_values(cells, expected, column):
    assert column(cells) == expected


def test_a_marker_may_be_written_like_the_numbers(column):
    assert column(["-99,5", "3,5"], ";", missing="-99,5") == [None, 3.5]
    assert column(["-999", "-999.0", "4"], missing=-999) == [None, None, 4]


def test_other_columns_settle_a_doubtful_mark(column):
    assert column(["1.234", "2.500"], ";", beside="0,5") == [1234, 2500]
    assert column(["1.234", "2.500"], ";", beside="0.5") == [1.234, 2.5]
    assert column(["1,234", "2,500"], beside="0.5") == [1234, 2500]


@pytest.mark.parametrize(("mark", "other", "separator"), [(",", ".", ","), (".", ",", ";")])
def test_a_mark_that_nothing_settles_is_asked_about(mark, other, separator, column):
    cells = [f"1{mark}234", f"2{mark}567"]
    with pytest.raises(bh.DataError, match=r"'v' .* decimals or thousands.* --decimal|\(--decimal"):
        column(cells, separator)
    assert column(cells, separator, decimal=mark) == [1.234, 2.567]
    assert column(cells, separator, decimal=other) == [1234, 2567]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%d%b%Y"),
    ],
)
def test_dates(form, column):
    days = [date(2024, 2, 1), date(1999, 1, 31)]
    assert column([day.strftime(form) for day in days]) == days


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T15:04:00",
        "2024-01-31 15:04",
        "1/31/2024 3:04 PM",
        "2024-01-31T15:04:00.000Z",
        "2024-01-31 17:04:00+02:00",
    ],
)
def test_moments(cell, column):
    assert column([cell, cell]) == [datetime(2024, 1, 31, 15, 4)] * 2


def test_day_and_month_are_never_guessed(column):
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(bh.DataError, match=r"'01/02/2024'.*day first or the month first.*dates="):
        column(cells)
    assert column(cells, dates="dmy") == [date(2024, 2, 1), date(2024, 4, 3)]
    assert column(cells, dates="mdy") == [date(2024, 1, 2), date(2024, 3, 4)]
    with pytest.raises(bh.DataError, match="holds dates, but has '01/13/2024'"):
        column(["13/01/2024", "01/13/2024"])
    with pytest.raises(bh.DataError, match="year first"):
        column(["24-01-31", "24-02-15"])
    with pytest.raises(bh.DataError, match=r"holds dates, but has '31/02/2024' in line 4"):
        column(["13/01/2024", "14/01/2024", "31/02/2024"])


@pytest.fixture
def long_file(save):
    """A file whose column v has one odd cell, far from where a reader would sample it."""

    def write(usual, odd):
        cells = [usual(at) for at in range(60_000)]
        cells[25_000] = odd
        rows = (f"{at % 11}.25,{at % 7}.25,{cell}\n" for at, cell in enumerate(cells))
        return save("y,x,v\n" + "".join(rows))

    return write


@pytest.fixture
def _long_blocks(either_way, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.text.blocks.BLOCK_BYTES", 100_000)


@pytest.mark.usefixtures("_long_blocks")
class TestLateValues:
    @pytest.mark.parametrize(
        ("usual", "odd", "expected"),
        [
            (str, "2.5", 2.5),
            (lambda at: f"{at}.5", "N/A", None),
            (lambda at: f"{at % 999}.5", '"1,234.5"', 1234.5),
            (lambda at: "", "late", "late"),
            (lambda at: "01/02/2024", "13/02/2024", date(2024, 2, 13)),
        ],
    )
    def test_are_read(self, usual, odd, expected, long_file):
        assert read(long_file(usual, odd)).to_polars(["v"])[25_000, 0] == expected

    @pytest.mark.parametrize(("odd", "expected"), [("2,5", 2.5), ("2.5", 2.5), ("1.234,5", 1234.5)])
    def test_a_first_decimal_may_have_either_mark(self, odd, expected, save):
        path = save("y;v\n" + "1;7\n" * 100_000 + f"1;{odd}\n" + "1;7\n" * 170_000)
        assert read(path).to_polars()[100_000, "v"] == expected

    def test_a_doubtful_mark_is_asked_about(self, save):
        path = save("y;v\n" + "1;7\n" * 100_000 + "1;1.234\n" + "1;7\n" * 170_000)
        with pytest.raises(bh.DataError, match="decimals or thousands"):
            read(path).to_polars()
        assert read(path, decimal=",").to_polars()[100_000, "v"] == 1234

    def test_a_typo_is_named_and_fails_only_its_own_column(self, long_file):
        path = long_file(lambda at: f"{at % 50}.5", "1O.5")
        with pytest.raises(bh.DataError, match=f"'v' .* '1O.5' in line 25,002 of .*{path.name}"):
            bh.ols("y ~ v", path)
        rows = np.arange(60_000)
        close(bh.ols("y ~ x", path).coef, np.polyfit(rows % 7 + 0.25, rows % 11 + 0.25, 1)[::-1])
        assert bh.ols("y ~ v", read(path, missing="1O.5")).nobs == 59_999

    @pytest.mark.parametrize("odd", ["01", str(2**53 + 1)])
    def test_a_code_is_kept_exactly_or_refused(self, odd, long_file, either_way):
        path = long_file(lambda at: str(at % 3), odd)
        assert read(path, text="v").to_polars(["v"])[25_000, 0] == odd
        if either_way == "held":
            assert str(read(path).to_polars(["v"])[25_000, 0]) == odd
            return
        with pytest.raises(bh.DataError, match=f"'{odd}' in line 25,002 .*text="):
            read(path).to_polars(["v"])


@pytest.mark.parametrize("codes", [[str(2**60 + at) for at in range(3)], ["001", "01", "1"]])
def test_codes_stay_apart_as_levels(codes, save):
    rows = [f"{10 * at + shift},{code}\n" for at, code in enumerate(codes) for shift in (0, 2)]
    close(bh.ols("y ~ factor(id)", save("y,id\n" + "".join(rows))).coef, [1, 10, 20])


def test_a_doubtful_point_in_a_workbook_s_text_is_asked_about(tmp_path):
    pl.DataFrame({"y": [1, 2], "v": ["139.750", "79.125"]}).write_excel(path := tmp_path / "t.xlsx")
    with pytest.raises(bh.DataError, match="decimals or thousands"):
        read(path).to_polars()
    assert read(path, decimal=",").to_polars()["v"].to_list() == [139_750, 79_125]
