import numpy as np
import pandas as pd
import pytest

from jaxmargin import InputError


def table(cells):
    return "when;y\n" + "".join(f"{cell};{i % 2}\n" for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates_are_days_since_1970_and_later_ones_can_be_read(form, read):
    step = "1D" if "%M" not in form else "1530min"
    moments = pd.date_range("2019-01-01", periods=1300, freq=step)
    days = (moments - pd.Timestamp("1970-01-01")) / pd.Timedelta("1D")
    dataset = read(table(moments[:-1].strftime(form)))
    np.testing.assert_allclose(dataset.train.x[:, 0], days[:-1], rtol=1e-12)
    for row in (1, -1):  # The second of January could have either order.
        later = read(table([moments[row].strftime(form)]), like=dataset.schema)
        assert later.train.x[0, 0] == pytest.approx(days[row], rel=1e-12)


def test_an_order_that_does_not_show_is_asked_for(read):
    text = table(["01/01/1970", "01/02/1970"])
    with pytest.raises(InputError, match=r"line 3.*'01/02/1970'.*`day_first=True`"):
        read(text)
    assert read(text, day_first=True).train.x.tolist() == [[0], [31]]
    assert read(text, day_first=False).train.x.tolist() == [[0], [1]]


def test_a_false_date_is_named(read):
    with pytest.raises(InputError, match=r"line 4.*'2021-02-30' is not a date"):
        read(table(["2021-02-01", "2021-02-02", "2021-02-30"]))


def test_zones_and_durations(read):
    assert read(table(["1970-01-02T06:00+06:00"] * 2)).train.x[0] == 1
    assert read(table(["2 days 06:00:00", "12:00"])).train.x.tolist() == [[2.25], [0.5]]


def test_a_time_of_day_first_in_a_row_is_not_libsvm(read):
    rows = read("12:00,5.1,a\n18:00,4.9,b\n").train
    assert rows.x.tolist() == [[0.5, 5.1], [0.75, 4.9]]


@pytest.mark.parametrize(
    "cell", ["1970-04", "1970 Q2", "Apr 1970", "1970 Apr", "1-Apr-70"]
)
def test_a_month_or_a_quarter_is_its_first_day(cell, read):
    assert read(table([cell] * 2)).train.x[0] == 90
