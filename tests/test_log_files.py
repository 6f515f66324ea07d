"""Logs in workbooks, Parquet and archives, without a header, and with times as people write them."""

import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest

from sb3_stateagg import ODAQ, Log, cli
from sb3_stateagg.data import limits
from tests.test_log import BODY, CLEAN, GERMAN, HEADER, lists, read, story, timed

pytestmark = pytest.mark.filterwarnings("error")
FRAME = pd.read_csv(io.StringIO(CLEAN))
POSITIONS = {"observations": [1, 2], "actions": 3, "reward": 4, "episode": 0, "terminated": 5}


def workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


# Formats


@pytest.mark.parametrize("name", ["a.csv.gz", "A.CSV.GZ", "a.csv.bz2", "a.csv.xz", "a.zip", "a.xlsx", "a.parquet"])
def test_formats(name, tmp_path):
    path = tmp_path / name
    write = {".xlsx": FRAME.to_excel, ".parquet": FRAME.to_parquet}.get(path.suffix, FRAME.to_csv)
    write(path, index=False)
    with path.open("rb") as file:
        for log in (read(path), read(file), read(path, **POSITIONS)):
            assert lists(log) == lists(read(CLEAN))
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ValueError, match=f"Cannot read the file as {path.suffix.lower()}"):
        read(path)


def test_archives_hold_any_text_and_count_unpacked(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(("Tank, °C\n" + GERMAN + "\n" * 5000).encode("cp1252")))
    with gzip.open(path) as unpacked:
        assert lists(read(path, encoding="cp1252")) == lists(read(unpacked, encoding="cp1252")) == lists(read(CLEAN))
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit"):
        read(path)


def test_a_sheet_is_read_as_a_csv_file_is(tmp_path):
    times = pd.date_range("2024-03-05 23:59:58", periods=6, freq="s").to_pydatetime()
    rows = [[time, x, 1.234] for time, x in zip(times, [0, "1", "#N/A", 3, 4, 5], strict=True)]
    table = [["Tank 3"], [], ["T", "X", "U"], [None, "m", "%"], *rows[:4], [], *rows[4:], ["Total", 13, 7]]
    path = workbook(tmp_path / "a.xlsx", Notes=[["x is the level"]], Log=table)
    with pytest.warns(match=r"at row 7 \(no value for x\)\."):
        log = Log.from_csv(path, "x", "u", "u", time="t")
    assert (story(log), log.rewards.tolist()) == ("0>1| 3>4 4>5|", [1.234] * 3)


def test_several_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", May=[["x", "u"], [0, 1], [1, 1]], June=[["x", "u"], [5, 1], [6, 1]])
    assert story(Log.from_csv(path, "x", "u", "u", sheet="June")) == "5>6|"
    for sheet, message in [(None, "Pass sheet='May'"), ("July", "no sheet 'July'.*'May', 'June'")]:
        with pytest.raises(ValueError, match=message):
            Log.from_csv(path, "x", "u", "u", sheet=sheet)


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        BODY.replace(",", " "),
        BODY.replace(",", "\t"),
        GERMAN.split("\n", 1)[1],
        "Tank 3\nDate,2024\n\n" + BODY,
        HEADER + "\n,m,m3/h,%,1/s,\n" + BODY,
        FRAME.set_axis(range(6), axis=1).to_csv(),
    ],
    ids=["commas", "spaces", "tabs", "semicolons", "title", "header", "numbered header"],
)
def test_columns_by_position(text):
    log = read(text, **POSITIONS)
    assert lists(log) == lists(read(CLEAN))
    assert log.observation_names == ["column 1", "column 2"]


def test_positions_and_numbers_as_names():
    assert story(Log.from_csv(io.StringIO("2,0,1\n1,2,0\n0,1,2\n"), 0, 1, 2)) == "2>1 1>0|"
    assert story(Log.from_csv(io.StringIO("205,101\n1,7\n0,8\n"), 101, 205, 205)) == "7>8|"
    with pytest.raises(ValueError, match=r"no column 6\. Positions count from 0, and the last is 5"):
        read(BODY, **POSITIONS | {"reward": 6})
    with pytest.raises(ValueError, match="no header, give every column by its position"):
        read(BODY)


def test_arrow_columns():
    text = "t,day,clock,x,u,none\n" + "".join(
        f"2024-03-05 08:00:0{i},2024-03-0{i + 1},08:00:0{i},{x},1,\n"
        for i, x in zip([0, 1, 2, 3, 4, 6, 7], "01B3467", strict=True)
    ).replace("B", "Bad")
    for engine in ("c", "pyarrow"):
        frame = pd.read_csv(io.StringIO(text), dtype_backend="pyarrow", engine=engine)
        before = frame.copy()
        for time in ("t", "day", "clock"):
            with pytest.warns(match=r"row 2 \(no value for x, the reward\); row 5 \(time jumps"):
                assert story(Log.from_dataframe(frame, "x", "u", lambda rows: -rows.x, time=time)) == "0>1| 3>4| 6>7|"
        assert frame.equals(before)


# Times


@pytest.mark.parametrize(
    "form",
    [
        *("%d-%b-%y %H:%M:%S", "%d.%m.%y %H:%M", "%m/%d/%y %I:%M %p", "%y-%m-%d %H:%M", "%y/%m/%d %H:%M:%S,%f"),
        *(
            "%b %d, %y %H:%M",
            "%d %B %Y %H:%M",
            "%H:%M %d/%m/%Y",
            "%a %b %d %H:%M:%S %Y",
            "%Y%m%d %H:%M",
            "%d/%m/%y %H:%M+0100",
        ),
        *("%d-%b-%y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d"),
    ],
)
def test_dates(form):
    times = pd.date_range("2024-04-25", periods=30, freq="12h" if "%M" in form else "D").delete(20)
    texts = times.strftime(form)
    for spelled in (texts, texts.str.upper(), texts.str.replace(r"\b0(\d[/.])", r"\1", regex=True)):
        with pytest.warns(match="time jumps"):
            assert [gap.first_row for gap in timed(spelled).gaps] == [22]


def test_a_column_may_mix_layouts():
    assert len(timed(["24.04.24 23:59:59", "24.04.24 23:59:59.5", "25.04.24", "25.04.24 00:00:00.5"])) == 3


def test_two_digit_years_do_not_settle_the_day_and_month():
    midnight = ["1/2/24 23:58", "1/2/24 23:59", "2/2/24 0:00", "2/2/24 0:01"]
    with pytest.raises(ValueError, match="time_format='%d/%m/%y %H:%M'"):
        timed(midnight)
    assert len(timed(midnight, time_format="%d/%m/%y %H:%M")) == 3


@pytest.mark.parametrize(("zone", "day"), [("America/New_York", "2024-03-10"), ("Europe/Berlin", "2024-10-27")])
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S %Z", "%d.%m.%Y %H:%M %Z", "%m/%d/%y %I:%M %p %Z", "%a %b %d %H:%M:%S %Z %Y"]
)
def test_summer_time(zone, day, form):
    times = pd.date_range(day, periods=12, freq="30min", tz=zone).delete(9)
    for time_format in (None, form):
        with pytest.warns(match="time jumps"):
            assert [gap.first_row for gap in timed(times.strftime(form), time_format=time_format).gaps] == [11]


def test_an_unknown_zone_matters_only_beside_another():
    times = ["2024-03-29 01:58 IST", "2024-03-29 01:59 IST", "2024-03-29 03:00 IDT"]
    assert len(timed(times[:2])) == 1
    with pytest.raises(ValueError, match=r"Row 2.*'IST'.*offset"):
        timed(times)
    assert len(timed([time.replace("IST", "+02:00").replace("IDT", "+03:00") for time in times])) == 2


@pytest.mark.parametrize(
    ("period", "jitter", "drift"), [(1.02, 0, 0), (1.2, 0, 0.1), (1.45, 0.05, 0), (1, 0.4, 0), (0.3, 0, 0)]
)
def test_stamps_rounded_to_seconds_make_no_gaps_but_a_pause_does(period, jitter, drift):
    rng = np.random.default_rng(0)
    seconds = rng.normal(period, drift, 2000).cumsum() + rng.uniform(0, jitter * 2, 2000) + 5 * (np.arange(2000) >= 700)
    stamps = pd.to_datetime(seconds.round(), unit="s").strftime("%H:%M:%S")
    with pytest.warns(match="time jumps"):
        assert [gap.first_row for gap in timed(stamps).gaps] == [702]


def test_rows_lost_at_random_are_not_taken_for_rounding():
    kept = np.flatnonzero(np.random.default_rng(0).random(5000) > 0.1)
    with pytest.warns(match="time jumps"):
        assert len(timed(kept).gaps) == (np.diff(kept) > 1).sum()


# The commands


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder with ``data.csv``, and return its error message, if any."""

    def run(line):
        monkeypatch.setattr("sys.argv", ["sb3-stateagg", *line.split()])
        try:
            cli.main()
        except SystemExit:
            return capsys.readouterr().err.splitlines()[-1]
        return ""

    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)
    return run


NAMED = "--observations level flow --actions valve --reward reward --episode run"


@pytest.mark.filterwarnings("default")
def test_commands_replace_only_their_own_results(run, tmp_path):
    def refused(line):
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        message = run(line)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return message

    FRAME.to_csv("data.zip")
    assert "data.zip is the input" in refused(f"fit data.zip {NAMED}")
    for output in ("", "-o data", "-o data.zip"):
        assert "data.zip exists" in refused(f"fit data.csv {NAMED} {output}")
    ODAQ("MlpPolicy", "CartPole-v1").save("data.zip")
    assert "data.zip exists" in refused(f"fit data.csv {NAMED}")
    assert run(f"fit data.csv {NAMED} -o data.zip") == run(f"fit data.csv {NAMED}") == ""

    (tmp_path / "policy.h").write_text("/* Uses sb3_stateagg. */", encoding="utf-8")
    assert "is the input" in refused("export data.zip ./data.zip")
    for line in ("export data data.zip", "export data.zip data.csv", "export data.zip"):
        assert "exists" in refused(line)
    for output in ("own.h", "own.h", "own.onnx", "own.onnx"):
        assert run(f"export data.zip {output}") == ""


@pytest.mark.filterwarnings("default")
def test_the_command_reads_an_archive_by_position(run):
    FRAME.to_csv("bare.csv.gz", index=False, header=False)
    assert run("fit bare.csv.gz --observations 1,2 --actions 3 --reward 4 --episode 0") == ""
    assert ODAQ.load("bare.zip").replay_buffer.transitions.obs[:, 0].tolist() == [1.25, 1.5, 0.75, 0.875]


def test_the_command_names_a_missing_engine_or_encoding(run, monkeypatch):
    FRAME.to_excel("data.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "to read .xlsx files. Install sb3_stateagg with its extra, '.[tables]'" in run(f"fit data.xlsx {NAMED}")
    for encoding in ("nonsense", "hex"):
        assert f"no text encoding called '{encoding}'" in run(f"fit data.csv {NAMED} --encoding {encoding}")
