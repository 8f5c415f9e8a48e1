import pickle
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dasksphere as dsp

TABLE = "id,site,a,b\n007,Åby,1.5,-2.25\n008,Ely,1234.5,3\n010,Åby,0.125,4e-3\n"
VALUES = [[1.5, -2.25], [1234.5, 3], [0.125, 0.004]]
EUROPEAN = TABLE.replace(",", ";").replace(".", ",")
SAME_TABLE = {
    "plain": TABLE,
    "semicolons": TABLE.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs": TABLE.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": "".join(
        '"' + line.replace(";", '","') + '"\n' for line in EUROPEAN.splitlines()
    ),
    "aligned with spaces": TABLE.replace(",", "   "),
    "byte-order mark": "\ufeff" + TABLE,
    "CRLF": TABLE.replace("\n", "\r\n"),
    "CR": TABLE.replace("\n", "\r"),
    "CR, with a margin and a last newline": "," + TABLE[:-1].replace("\n", "\r,") + "\n",
    "capitals": TABLE.replace("id,", "ID,"),
    "blank rows": "\n" + TABLE.replace("\n", "\n\n", 2) + ",,,\n  \n",
    "title": "Survey of 2024, second part\n\n" + TABLE,
    "title from a spreadsheet": "Survey;;;\nExported;2024-01-02;;\n;;;\n" + EUROPEAN,
    "comments": "# made by hand, in the field, in May, twice\n# units: mm\n" + TABLE,
    "commented header": "# " + TABLE,
    "declared separator": "sep=;\n" + EUROPEAN,
    "trailing separators": TABLE.replace("\n", ",\n"),
    "leading empty column": "".join(f",{line}\n" for line in TABLE.splitlines()),
    "spaces around cells": TABLE.replace(",", " , "),
    "typographic minus": TABLE.replace("-2", "\N{MINUS SIGN}2"),
    "decomposed accent": TABLE.replace("Å", "A\u030a", 1),
    "no name over the IDs": TABLE.removeprefix("id"),
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_a_table_reads_alike_however_it_was_saved(write, text):
    x = dsp.read_table(write("t.csv", text))
    assert x.dims == ("sample", "feature")
    assert x.values.tolist() == VALUES
    assert x["sample"].values.tolist() == ["007", "008", "010"]
    assert x["feature"].values.tolist() == ["a", "b"]
    assert x["site"].values.tolist() == ["Åby", "Ely", "Åby"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (TABLE.replace("1234.5", '"1,234.5"'), 3, "thousands separator"),
        (EUROPEAN.replace("1234,5", "1.234,5"), 3, "thousands separator"),
        (EUROPEAN.replace("1234,5", "1234.5"), 3, "decimal mark"),
        ("a;b\n1,234;5\n2,345;6\n", 2, "decimals or thousands"),
        ("a;b\n1.234;5\n987;6\n", 2, "decimals or thousands"),
        (TABLE.replace("1234.5", "about 3"), 3, "'about 3' in column 'a'"),
        (TABLE.replace("1234.5", "#DIV/0!"), 3, "not a number"),
        (TABLE.replace("1234.5", "inf"), 3, "not a number"),
        ("a,b\n1 mm,2\n3 mm,4\n", 2, "no unit"),
        (TABLE.replace("b\n", "b\n,,mm,mm\n"), 2, "row of units"),
        (TABLE.replace("b\n", "b\ntext,text,,\n"), 2, "gives units"),
        ("site,dec,inc\n,-,-\na,10,20\nb,30,40\n", 2, "gives units"),
        ("nm,p,q\n-,-,-\n900,1,2\n902,3,4\n", 2, "has no 'nm'"),
        ("a,b\n1,5\n2,7\n3,1\n4,2\n10,15\n", 6, "sums up"),
        (TABLE + "Total,,1236.125,0.754\n", 5, "sums up"),
        (TABLE.replace(",3\n", "\n"), 3, "3 cells"),
        (TABLE.replace("1234.5", "1234,5"), 3, "5 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", 1, "commas inside numbers"),
        ("a\n1,5\n3,5\n", 1, "commas inside numbers"),
        (TABLE.replace("Ely", '"Ely'), 3, "quotes"),
        (TABLE.replace(",b", ",a"), 1, "two columns"),
        ("900,902,904,906\n0.3,0.1,0.4,0.2\n0.5,0.9,0.2,0.6\n", 1, "header=True"),
        ("a,b\n", 1, "no rows"),
        ("", None, "empty"),
        ("name,place\nx,here\ny,there\n", None, "no column of numbers"),
        (TABLE.encode("cp1252"), 2, "encoding='cp1252'"),
        (TABLE.encode("utf-16"), 1, "encoding='utf-16'"),
        ("dec,inc\n10,20\n30,120\n", 3, "swapped"),
        ("lat,lon\n10N,20\n30S,120\n", 2, "must hold numbers"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_line(write, text, line, cause):
    path = write("t.csv", text)
    with pytest.raises(dsp.FileError, match=cause) as caught:
        dsp.read_table(path)
    (problem,) = caught.value.problems
    assert (problem.path, problem.line) == (str(path), line)
    assert pickle.loads(pickle.dumps(caught.value)).problems == [problem]


def test_options_settle_what_is_ambiguous(write):
    assert dsp.read_table(write("a.csv", "a;b\n1,234;5\n2,345;6\n"), decimal=",")[0, 0] == 1.234
    spectra = write("b.csv", "900,902,904,906\n0.3,0.1,0.4,0.2\n")
    assert dsp.read_table(spectra, header=True)["feature"][0] == "900"
    assert dsp.read_table(spectra, header=False).shape == (2, 4)
    legacy = dsp.read_table(write("c.csv", TABLE.encode("cp1252")), encoding="cp1252")
    assert legacy["site"][0] == "Åby"


def test_a_table_without_a_header_keeps_its_first_row(write):
    assert dsp.read_table(write("a.txt", "3 1 2\n4 6 5\n")).values.tolist() == [
        [3, 1, 2],
        [4, 6, 5],
    ]
    named = dsp.read_table(write("b.csv", "s1,3,1\ns2,4,6\n"))
    assert named["sample"].values.tolist() == ["s1", "s2"]


def test_row_names_as_r_and_pandas_write_them(write):
    from_r = dsp.read_table(write("r.txt", '"a" "b"\n"p" 1 5\n"q" 3 4\n'))
    assert from_r.sel(sample="q", feature="a") == 3
    assert dsp.read_table(write("e.csv", "a,b,\n1,5,p\n3,4,q\n")).equals(from_r)
    from_pandas = dsp.read_table(write("p.csv", ",0,1\n0,1.5,2\n1,3.5,4\n"))
    assert from_pandas.values.tolist() == [[1.5, 2], [3.5, 4]]


@pytest.mark.parametrize("mark", ["", "n/a", "NA", "NaN", " Null ", "nA", '"NA"', "-", "<NA>"])
def test_a_missing_mark_means_the_same_in_every_column(write, mark):
    rows = [f"sub-1\t{mark}\t{mark}\t{mark}\t", "sub-2\tF\t2\t3\t", f"sub-3\tM\t{mark}\t4\t{mark}"]
    x = dsp.read_table(write("t.tsv", "\n".join(["participant_id\tsex\ta\tb\tnotes", *rows])))
    np.testing.assert_array_equal(x, [[np.nan, np.nan], [2, 3], [np.nan, 4]])
    assert x["sex"].values.tolist() == ["", "F", "M"]


def test_a_missing_mark_is_no_group(write, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(12, 5)))
    ids = [f"sub-{number:02}" for number in range(12)]
    people = pd.DataFrame({"participant_id": ids, "sex": ["F", "M"] * 5 + ["n/a"] * 2})
    path = write("participants.tsv", people.to_csv(sep="\t", index=False))
    for name, table in {"a.zarr": path, "b.zarr": people}.items():
        x = dsp.ingest(tmp_path / "x.npy", tmp_path / name, ids=ids, covariates=table)
        with pytest.raises(dsp.InputError, match="missing"):
            dsp.compare(x, "sex", space="euclidean").compute()


def test_the_marks_of_missing_values_can_be_chosen(write):
    path = write("t.csv", "region,a,b\nNA,-999.0,1\nEU,2,\n-999,3,4\nAF,5,7\n")
    with pytest.raises(dsp.FileError, match="missing=-999"):
        dsp.read_table(path)
    x = dsp.read_table(path, missing=-999)
    np.testing.assert_array_equal(x, [[np.nan, 1], [2, np.nan], [3, 4], [5, 7]])
    assert x["region"].values.tolist() == ["", "EU", "", "AF"]
    assert dsp.read_table(path, missing=float("nan"))[0, 0] == -999
    assert dsp.read_table(path, missing="")["region"][0] == "NA"
    assert dsp.read_table(write("u.csv", "a,b\nbdl,1\nBDL,2\n3,4\n"), missing="bdl").count() == 4


def test_an_empty_column_is_a_feature_if_it_stands_among_them(write):
    x = dsp.read_table(write("t.csv", "notes,a,b,c,d2\n,1,,2,\n,3,NA,4,\n"))
    assert x["feature"].values.tolist() == ["a", "b", "c", "d2"]


def test_a_column_that_starts_empty_is_still_a_feature(write):
    x = dsp.read_table(write("t.csv", "a,b,c\n" + "1,,3\n" * 4000 + "1,2.5,3\n"))
    assert x[-1].values.tolist() == [1, 2.5, 3]


@pytest.mark.parametrize(("delimiter", "decimal"), [",.", ";,", " ."])
def test_long_files_are_read_as_carefully_as_short_ones(write, delimiter, decimal):
    values = np.random.default_rng(0).normal(size=(1500, 2))
    frame = pd.DataFrame(
        {"id": [f"{n:04}" for n in range(1500)], "a": values[:, 0], "b": values[:, 1]}
    )
    frame["note"] = [
        "two\nlines" if n % 450 == 449 else "c" if n % 2 else "a b" for n in range(1500)
    ]
    text = frame.to_csv(sep=delimiter, decimal=decimal, index=False, lineterminator="\n")
    x = dsp.read_table(write("t.csv", text))
    np.testing.assert_array_equal(x, values)
    assert x["sample"].values.tolist() == frame["id"].tolist()
    assert x["note"].values.tolist() == frame["note"].tolist()

    lines = text.splitlines()
    other_mark = "1.5" if decimal == "," else '"1,5"'
    for row in [
        "x 1 2",
        "x 1 2 n 3",
        "x TRUE 2 n",
        "x inf 2 n",
        f"x {other_mark} 2 n",
        "x 1\x002 2 n",
    ]:
        bad = "\n".join([*lines[:1200], row.replace(" ", delimiter), *lines[1200:]])
        with pytest.raises(dsp.FileError, match="line 1201"):
            dsp.read_table(write("t.csv", bad))


def test_categories_spelt_in_two_ways_are_asked_about(write):
    path = write("t.csv", "sex,a,b\nMale,1,2\nmale.,3,4\nMale,5,7\n")
    with pytest.raises(dsp.FileError, match=r"line 3: .*'Male', 'male.'.*covariates=\['sex'\]"):
        dsp.read_table(path)
    assert dsp.read_table(path, covariates=["sex"])["sex"][1] == "male."


def test_features_and_covariates_can_be_chosen(write):
    path = write("t.csv", "Age,grade,a,b\n30,1,1,2\n40,2b,3,4\n50,2,5,7\n")
    for x in (
        dsp.read_table(path, covariates=["age", "grade"]),
        dsp.read_table(path, features=["a", "b"]),
    ):
        assert x.values.tolist() == [[1, 2], [3, 4], [5, 7]]
        assert x["Age"].values.tolist() == [30, 40, 50]
        assert x["grade"].values.tolist() == ["1", "2b", "2"]
    with pytest.raises(dsp.FileError, match="no column 'weight'"):
        dsp.read_table(path, covariates=["weight", "grade"])


def test_repeated_ids_are_kept_but_do_not_label_the_samples(write):
    x = dsp.read_table(write("t.csv", "sample,a,b\n5,1,2\n5,3,4\n"))
    assert x["sample"].values.tolist() == [0, 1]
    assert x["sample_"].values.tolist() == ["5", "5"]


def test_a_workbook_with_a_title_and_a_margin(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Survey"], [], ["id", "a", "b"], [7, 0.1, 2], [8, 3.5, None], [9, 1, 1e-20]]
    for row in rows:
        book.active.append([None, None, *row])
    book.create_sheet("Empty")
    book.save(tmp_path / "t.xlsx")
    x = dsp.read_table(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(x, [[0.1, 2], [3.5, np.nan], [1, 1e-20]])
    assert x["sample"].values.tolist() == ["7", "8", "9"]

    book["Empty"].append(["notes"])
    book.save(tmp_path / "t.xlsx")
    assert dsp.read_table(tmp_path / "t.xlsx").equals(x)
    book["Empty"].append([1, 2])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(dsp.FileError, match="sheet="):
        dsp.read_table(tmp_path / "t.xlsx")
    assert dsp.read_table(tmp_path / "t.xlsx", sheet="Sheet").equals(x)


def test_parquet_with_a_column_of_embeddings(tmp_path):
    vectors = np.arange(6, dtype="f4").reshape(2, 3)
    pd.DataFrame({"id": [4, 9], "e": list(vectors)}).to_parquet(tmp_path / "t.parquet")
    x = dsp.read_table(tmp_path / "t.parquet")
    assert x.dtype == np.float32
    assert x.sel(sample="9").values.tolist() == [3, 4, 5]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls", "absent.csv"])
def test_damaged_and_absent_files_are_named(write, name):
    path = write(name.replace("absent", "other"), "not a table").with_name(name)
    with pytest.raises(dsp.FileError, match=name):
        dsp.read_table(path)


@given(
    rows=st.lists(st.tuples(*[st.floats(-1e300, 1e300)] * 3), min_size=1, max_size=4),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
)
def test_every_digit_survives(tmp_path_factory, rows, marks):
    path = tmp_path_factory.getbasetemp() / "digits.csv"
    frame = pd.DataFrame(rows, columns=["a", "b", "c"])
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False, float_format="%.17e")
    np.testing.assert_array_equal(dsp.read_table(path), rows)


ROWS = ["a,1,2", "b,,NA", "c,nan,3", 'd,"4", 5', "e,-,+6", "f,1e-3,.5", ",,", "", "g,1", "h,1,2,3"]
ROWS += ["i,True,1", "j,inf,1", "k,-nan,1", "l,1_0,1", "m,0x1,1", '"n\nn",1,1', "o,1,2,", "# p,1,2"]
ROWS += ['"q,r",1,2', '"s,1,2', 't,1,"2']


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("n_rows", [3, 20])
def test_plain_rows_and_others_are_read_alike(write, n_rows, delimiter):
    """Wide, tall and irregular tables take different routes. A row of blanks is irregular."""
    filler = ",0.5" * 9
    lines = ["id" + "".join(f",f{at}" for at in range(11))]
    lines += [f"s{at}{filler},{at}.25,0.1" for at in range(n_rows)]

    def outcome(last):
        path = write("t.csv", "\n".join([*lines, *last, ""]).replace(",", delimiter))
        try:
            return repr(dsp.read_table(path).to_dict())
        except dsp.FileError as error:
            return error.problems

    for row in ROWS:
        row = row.replace(",", filler + ",", 1)
        assert outcome([row]) == outcome([row, ",,,"]), row


@pytest.mark.parametrize("n_columns", [3, 40])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delimiter": ","},
        {"delimiter": "\t", "fmt": "%.17g"},
        {"fmt": "%34.25f"},
        {"header": "Run 4\nunits: mm, then cm", "footer": "the end of it"},
    ],
    ids=str,
)
def test_what_numpy_saves_is_read(tmp_path, options, n_columns):
    values = np.random.default_rng(0).normal(size=(12, n_columns))
    values[0, 1] = values[5] = np.nan
    for name in ("t.txt", "t.txt.gz"):
        np.savetxt(tmp_path / name, values, **options)
        np.testing.assert_array_equal(dsp.read_table(tmp_path / name), values)


@pytest.mark.parametrize("delimiter", [",", " "])
def test_numpy_s_header_and_complex_numbers_are_read(tmp_path, delimiter):
    values = np.random.default_rng(0).normal(size=(4, 3, 2)) @ [1, 1j]
    for each in (values, values.real):
        header = delimiter.join(["900", "910", "935"])
        np.savetxt(tmp_path / "t.txt", each, delimiter=delimiter, header=header)
        x = dsp.read_table(tmp_path / "t.txt")
        np.testing.assert_array_equal(x, each)
        assert x["feature"].values.tolist() == ["900", "910", "935"]


def test_r_s_numbered_rows_have_no_name(write):
    x = dsp.read_table(write("r.txt", '"a" "b"\n"1" 1.5 5\n"2" 3 4\n'))
    assert x.to_pandas().to_dict("list") == {"a": [1.5, 3], "b": [5, 4]}


def test_a_first_row_with_gaps_is_no_title(write):
    x = dsp.read_table(write("t.csv", "1.5,,,\n2,3,4.5,1\n3,1,2,2.5\n"), header=False)
    assert x.shape == (3, 4)


def test_a_formula_without_its_value_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "p", "q", "r"], ["a", 1, 2, "=B2*C2"], ["b", 3, 4, "=B3*C3"]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(dsp.FileError, match=r"line 2: the formula in cell D2"):
        dsp.read_table(tmp_path / "t.xlsx")


def test_no_parquet_column_of_numbers_leaves_the_features(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0).reshape(2, 1, 2))
    columns = {
        "id": [7, 2**60 + 1],
        "money": [Decimal("1.10"), None],
        "e": [None, [1.0, 2.5]],
        "nested": [[[1], [2]], [[3], [4]]],
        "point": [{"u": 0.5}, {"u": 1.5}],
        "t": tensors,
        "tags": [["a", "b"], []],
        "sex": ["n/a", "F"],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    x = dsp.read_table(path, features="all")
    expected = [[1.1, np.nan, np.nan, 1, 2, 0.5, 0, 1], [np.nan, 1, 2.5, 3, 4, 1.5, 2, 3]]
    np.testing.assert_array_equal(x, expected)
    assert x["sample"].values.tolist() == ["7", str(2**60 + 1)]
    assert x["sex"].values.tolist() == ["", "F"]
    assert dsp.read_table(path, features=["e"])["feature"].values.tolist() == ["e_0", "e_1"]

    for column, cause in [(["1.5", "2"], "numbers as text"), ([[1], [2, 3]], "equally many")]:
        pq.write_table(pa.table({"a": [1.0, 2], "b": column}), path)
        with pytest.raises(dsp.FileError, match=cause):
            dsp.read_table(path)


def test_half_precision_embeddings_stay_so(tmp_path):
    values = np.random.default_rng(0).random((5, 4)).astype("f2")
    column = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), 4)
    pq.write_table(pa.table({"embedding": column}), tmp_path / "t.parquet")
    np.testing.assert_array_equal(dsp.read_table(tmp_path / "t.parquet"), values, strict=True)


def test_exported_tables_are_read_back(tmp_path):
    ids, groups = ["NA", "007", "'none", "é, f"], ["None", "-", "", "None"]
    values = np.random.default_rng(0).normal(size=(4, 3, 2)) @ [1, 1j]
    coords = {"sample": ids, "feature": ["u", "null", "w"], "arm": ("sample", groups)}
    for name, each in {
        "a.csv": values,
        "b.tsv": np.where(values.real > -1, values.real, np.nan),
    }.items():
        x = xr.DataArray(each, coords, ("sample", "feature"))
        xr.testing.assert_equal(dsp.read_table(dsp.export(x, tmp_path / name)), x)

    x = x.fillna(1).assign_coords(height=("sample", [1.6, 1.7, 1.8, 1.9]))
    pcs = dsp.decompose(x, 2)
    scores = dsp.read_table(dsp.export(pcs, tmp_path / "scores.csv", "scores"))
    np.testing.assert_array_equal(scores, pcs.scores)
    np.testing.assert_array_equal(scores["height"], x["height"])


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("shape", [(20, 30), (400, 3)])
def test_large_files_are_mapped_to_the_same_effect(write, monkeypatch, tmp_path, shape, ending):
    monkeypatch.setattr("dasksphere.io._text._PIECE_BYTES", 1000)
    values = np.random.default_rng(0).normal(size=shape)
    values[1, 1] = np.nan
    ids = [f"é{number}" for number in range(len(values))]
    text = pd.DataFrame(values, ids).to_csv(index_label="id", lineterminator=ending, na_rep="NA")
    for each in (text, "\ufeff" + text + ending, text + f",,{ending}# the end{ending}"):
        x = dsp.read_table(write("t.csv", each))
        np.testing.assert_array_equal(x, values)
        assert x["sample"].values.tolist() == x["id"].values.tolist() == ids
    with pytest.raises(dsp.FileError, match="line 2: it is not utf-8"):
        dsp.read_table(write("t.csv", text.encode("cp1252")))


def test_the_column_of_ids_travels_with_a_result(write, tmp_path):
    dsp.decompose(dsp.read_table(write("t.csv", TABLE)), 1).save(tmp_path / "pcs.zarr")
    assert dsp.load(tmp_path / "pcs.zarr").scores["id"].values.tolist() == ["007", "008", "010"]


@pytest.mark.parametrize("name", [None, "doc"])
@pytest.mark.parametrize("index", [[7, 2, 4], range(5, 8), ["c", "a", "b"]])
def test_a_parquet_file_keeps_its_pandas_index(tmp_path, index, name):
    frame = pd.DataFrame(np.eye(3) / 2, pd.Index(index, name=name), list("abc"))
    frame.to_parquet(tmp_path / "t.parquet")
    x = dsp.read_table(tmp_path / "t.parquet")
    assert x["sample"].values.tolist() == list(index)
    np.testing.assert_array_equal(x, frame)


def test_every_measure_of_the_whole_brain_is_asked_about(tmp_path):
    names = [f"lh_{letter * 3}_thickness" for letter in "abcdefghijklmnopqrstuvwxyz"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(2.5, 0.1, (5, 26)), columns=names)
    whole = {"lh_MeanThickness_thickness": 2.5, "BrainSegVolNotVent": 1e6, "own": 4e5, "eTIV": 2e6}
    frame.assign(**whole).to_csv(path := tmp_path / "aparc.csv", index=False)
    with pytest.raises(dsp.FileError, match=r"'eTIV', 'lh_Mean.*', 'BrainSegVolNotVent', 'own'"):
        dsp.read_table(path, covariates=["eTIV"])
    assert dsp.read_table(path, covariates=list(whole))["feature"].values.tolist() == names


@pytest.fixture
def small_pieces(monkeypatch):
    for name in ("_WIDE_PIECE", "_TALL_PIECE", "_PIECE_BYTES_PER_COLUMN"):
        monkeypatch.setattr(f"dasksphere.io._tables.rows.{name}", 20)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n", "\n" * 300])
@pytest.mark.parametrize("shape", [(60, 4), (6, 40)])
def test_rows_that_are_parsed_in_pieces_keep_their_order(tmp_path, small_pieces, shape, end):
    values = np.random.default_rng(0).normal(size=shape).round(6)
    values[3, -1] = np.nan
    ids = [f"s{row}" for row in range(len(values))]
    frame = pd.DataFrame(values, pd.Index(ids, name="id")).add_prefix("f")
    (tmp_path / "x.csv").write_bytes(frame.to_csv(lineterminator=end).encode())
    found = dsp.read_table(tmp_path / "x.csv")
    np.testing.assert_array_equal(found, values)
    assert found["sample"].values.tolist() == ids


def test_a_quoted_line_break_may_fall_between_pieces(tmp_path, small_pieces):
    notes = [f"note {row}\n1,2,3\n" * 3 + "end" for row in range(30)]
    frame = pd.DataFrame({"a": np.arange(30) / 7, "note": notes, "b": np.arange(30) / 3})
    frame.to_csv(tmp_path / "x.csv", index=False)
    found = dsp.read_table(tmp_path / "x.csv")
    np.testing.assert_allclose(found, frame[["a", "b"]])
    assert len(set(found["note"].values)) == 30


@pytest.mark.parametrize("spell", ["s{}".format, "s{:05}".format, lambda row: f"s{row * 7 % 6007}"])
@pytest.mark.parametrize("repeat", [None, 0, 4999])
def test_many_ids_name_the_samples_only_if_all_differ(tmp_path, spell, repeat):
    ids = list(map(spell, range(6000)))
    ids[5000] = ids[5000 if repeat is None else repeat]
    pd.DataFrame({"id": ids, "a": 0.5, "b": 1.5}).to_csv(tmp_path / "x.csv", index=False)
    labels = dsp.read_table(tmp_path / "x.csv")["sample"].values.tolist()
    assert labels == (ids if repeat is None else list(range(6000)))
