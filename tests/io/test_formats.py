"""One table, saved in many ways, always reads as the same values."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import random
import zipfile

import polars as pl
import pytest
import xlsxwriter

from stumpwise.io import delimited
from stumpwise.io.batches import read_batches
from stumpwise.io.options import Choices, ReadOptions
from stumpwise.io.training_table import read_training

PLAIN = "size,town,code,label\n1.5,Köln,007,yes\n-2,São Paulo,7,no\n,Köln,010,no\n1200.25,,007,yes\n"
FEATURES = {
    "size": [1.5, -2, None, 1200.25],
    "town": ["Köln", "São Paulo", "Köln", None],
    "code": ["007", "7", "010", "007"],
}
LABELS = ["yes", "no", "no", "yes"]


def zipped(data):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", data)
    return stream.getvalue()


def parquet():
    pl.DataFrame(FEATURES | {"label": LABELS}).write_parquet(stream := io.BytesIO())
    return stream.getvalue()


def workbook():
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        book.add_worksheet("cover")
        sheet = book.add_worksheet("data")
        sheet.write(0, 0, "Quarterly figures")
        for j, (name, values) in enumerate((FEATURES | {"label": LABELS}).items()):
            sheet.write_column(2, j, [name, *values])
    return stream.getvalue()


ARFF = """% a comment
@relation r
@attribute size numeric
@attribute town string
@attribute code {007,7,010}
@attribute label {yes,no}
@data
1.5,Köln,007,yes
-2,'São Paulo',7,no
?,Köln,010,no
1200.25,?,007,yes
"""

FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "thousands": PLAIN.replace("1200.25", '"1,200.25"'),
    "padded": PLAIN.replace(",", " , "),
    "spaces": 'size  town code label\n 1.5 Köln 007 yes\n-2 "São Paulo"\t7 no\n? Köln 010 no\n1200.25 NA 007 yes\n',
    "title": "Quarterly figures\n\n" + PLAIN,
    "padded title": "Quarterly figures,,,\n" + PLAIN,
    "comment": "# made by a script, version 2\n" + PLAIN,
    "blank lines": PLAIN.replace("no\n", "no\n\n") + "\n\n",
    "empty rows below": PLAIN + ",,,\n,,,\n",
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "spelled gaps": PLAIN.replace("\n,", "\nNA,").replace(",,", ",?,"),
    "quoted": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in PLAIN.splitlines()),
    "combining accents": PLAIN.replace("ö", "o\u0308"),
    **{encoding: PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    **{module.__name__: module.compress(PLAIN.encode()) for module in (gzip, bz2, lzma)},
    "zip": zipped(PLAIN),
    "parquet": parquet(),
    "xlsx": workbook(),
    "arff": ARFF,
    "arff with tabs and comments": ARFF.replace(",", "\t").replace("no\n", "no % it's not\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(save, form):
    table = read_training(save(FORMS[form]))
    assert table.features.to_dict(as_series=False) == FEATURES
    assert table.targets.to_dict(as_series=False) == {"label": LABELS}
    batches = read_batches(save(FORMS[form]), read_training(save(PLAIN, "plain")).schema)
    assert pl.concat(batch.features for batch in batches).to_dict(as_series=False) == FEATURES


@pytest.mark.parametrize("encoding", ["gbk", "utf-8", "utf-16"])
def test_chinese(save, encoding):
    table = read_training(save("色泽,密度,好瓜\n青绿,0.697,是\n乌黑,0.774,否\n浅白,0.556,是\n".encode(encoding)))
    assert table.features.to_dict(as_series=False) == {"色泽": ["青绿", "乌黑", "浅白"], "密度": [0.697, 0.774, 0.556]}


def test_a_stated_encoding_and_sheet_are_used(save):
    table = read_training(save("x,y\nŁódź,a\nKraków,b\n".encode("cp1250")), options=ReadOptions(encoding="cp1250"))
    assert table.features["x"].to_list() == ["Łódź", "Kraków"]
    with pytest.raises(ValueError, match="no sheet 'other'; the sheets are 'cover', 'data'"):
        read_training(save(workbook()), options=ReadOptions(sheet="other"))


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("1,2,a\n3,4,b\n", ["column_1", "column_2"], 2),
        ("red,big,a\nblue,big,b\nred,small,a\n", ["column_1", "column_2"], 3),
        ("colour,size,kind\nred,big,a\nblue,big,b\n", ["colour", "size"], 2),
        ("|1x3 Cross validator\n25, Private, no.\n38, State, yes.\n", ["column_1", "column_2"], 2),
        ("2021,2022,2023,price\n5,6,7,1.5\n8,9,1,2.5\n", ["2021", "2022", "2023"], 2),
        ("0,1,2\n0.5,0.25,1\n0.75,0.5,0\n", ["0", "1"], 2),
        ("0,1,2\n1,0,1\n2,2,0\n", ["column_1", "column_2"], 3),
        ("x y\n1,5 a\n2,5 b\n", ["x"], 2),
        ("1,5 2,5 0\n3,5 4,25 1\n", ["column_1", "column_2"], 2),
        ("?,2,a\n3,4,b\n5,6,a\n", ["column_1", "column_2"], 3),
    ],
)
def test_headers_are_told_from_data(save, text, names, n_rows):
    features = read_training(save(text)).features
    assert (features.columns, features.height) == (names, n_rows)


def test_libsvm(save):
    table = read_training(
        save("+1 1:0.5 3:2 # a remark\n-1\n\n-1 qid:3 2:-1e1 #docid = G-0\n+1 1:1 2:1\n"), Choices(rows=slice(0, 3))
    )
    assert table.features.toarray().tolist() == [[0.5, 0, 2], [0, 0, 0], [0, -10, 0]]
    assert table.targets["label"].to_list() == ["+1", "-1", "-1"]
    [batch] = read_batches(save("2:4 9:1\n3:5 4:1\n"), table.schema)
    assert batch.features.toarray().tolist() == [[0, 4, 0], [0, 0, 5]]


def test_typed_parquet_columns(tmp_path):
    day, span = datetime.datetime(2024, 2, 1), datetime.timedelta(seconds=90)
    columns = {"day": [day.date()] * 2, "span": [span] * 2, "flag": [True, None], "tags": [[1], [2]], "y": [0.0, 1.0]}
    pl.DataFrame(columns).write_parquet(tmp_path / "table")
    table = read_training(tmp_path / "table", Choices(ignore=["tags"]))
    assert table.features.rows() == [(day, span, True), (day, span, None)]
    assert table.targets["y"].to_list() == ["0", "1"]
    with pytest.raises(ValueError, match="column 'tags' holds List.*--ignore"):
        read_training(tmp_path / "table")


@pytest.mark.parametrize("seed", range(12))
def test_blocks_agree_with_the_csv_module(save, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", rng.choice([20, 150, 10_000]))
    words = ["a", "b,c", 'say "hi"', "two\nlines", "é;", None]
    rows = [
        [rng.choice([None, rng.uniform(-9, 9)]), rng.choice(words), rng.choice("xy"), rng.choice([None, 1.0])]
        for _ in range(25)
    ]
    writer = csv.writer(
        text := io.StringIO(), delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    )
    writer.writerows([["n", "word", "y", "last"], *rows])
    table = read_training(save(text.getvalue()), Choices(target=["y"], categories=["word"]))
    assert table.features.rows() == [(n, word, last) for n, word, _, last in rows]
    batches = list(read_batches(save(text.getvalue()), table.schema, rows=slice(3, 20)))
    assert pl.concat(batch.features for batch in batches).equals(table.features[3:20])
    assert pl.concat(batch.rows for batch in batches).to_list() == list(range(5, 22))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("a,b\n", "a header but no rows"),
        ("a,b,y\n1,2,x\n3,y\n4,5,x\n", "row 3 has 2 cells, but the header has 3"),
        ("a,b,y\n1,2,x\n3,4,y,5\n4,5,x\n", "row 3 has 4 cells, but the header has 3"),
        ('a,b,y\n1,2,x\n3,"4,y\n4,5,x\n', "row 3 has a broken quotation"),
        ("a,a,y\n1,2,x\n3,4,z\n", "columns 1 and 2 have the same name"),
        ("k,b,y\nu,2,x\nv,4,z\nTotal,6,x\n", "row 4, column 'k': 'Total' starts a row of totals"),
        ('[{"a": 1}]', "is JSON"),
        (gzip.compress(PLAIN.encode())[:-12], "cannot be decompressed"),
        (parquet()[:-20], "[Pp]arquet"),
        (workbook()[:200], "cannot be unpacked"),
        (bytes(range(256)), "is not text"),
        ("1 1:2 2:3\n1 1:2 2:3\n0 1:1 2:x\n", "row 3.*'2:x' is not an index and a finite number"),
        ("1 cost:2 1:2\n0 cost:1 2:3\n", "row 1.*'cost:2' .*is not an index"),
        (ARFF.replace("010,no\n", "010,maybe\n"), "row 10, column 'label': 'maybe' is not declared"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_bad_files_are_named_with_their_fault(save, content, message):
    with pytest.raises(ValueError, match=f"table: .*{message}"):
        read_training(save(content))
