"""`rabbet pack`: its placements, and the files that it reads."""

import csv
import io

import numpy as np
import pytest

HEADER = "id,lower,upper,size\n"
CLEAN = HEADER + "a,0,2,1048576\nb,1,3,4096\nc,2,4,64\n"
# Five bytes are live at every step, but no placement is under six.
KNOTTED = HEADER + "a,0,1,2\nb,0,2,3\nc,1,4,1\nd,1,3,1\ne,2,3,1\nf,2,4,2\ng,3,5,2\nh,4,5,3\n"


@pytest.fixture
def pack(cli, tmp_path):
    """Gives the file that was written or, on failure, the message."""

    def run(text, *options, status=0):
        source, target = tmp_path / "in.csv", tmp_path / "out.csv"
        source.write_bytes(text if isinstance(text, bytes) else text.encode())
        target.unlink(missing_ok=True)
        done = cli("pack", source, "-o", target, *options, status=status)
        assert target.exists() == (status == 0)
        return done.stderr if status else target.read_text()

    return run


def checked_height(problem, solution):
    given, placed = (list(csv.reader(io.StringIO(text))) for text in (problem, solution))
    assert [row[:4] for row in placed] == given
    assert placed[0][4] == "offset"
    lower, upper, size, offset = np.array([row[1:] for row in placed[1:]], np.int64).T
    top = offset + size
    assert offset.min() >= 0
    for i in range(len(size)):
        together = (lower[:i] < upper[i]) & (lower[i] < upper[:i])
        assert not (together & (offset[:i] < top[i]) & (offset[i] < top[:i])).any(), placed[i + 1]
    return top.max()


@pytest.mark.parametrize("letter", "ABCDEFGHIJK")
def test_dense_problems_fit(pack, shared, letter):
    problem = (shared / "packing" / f"{letter}.1048576.csv").read_text()
    assert checked_height(problem, pack(problem, "--capacity", "1MiB")) <= 2**20


def test_without_a_capacity_it_stops_at_the_lower_bound(pack, shared):
    problem = (shared / "packing" / "A.1048576.csv").read_text()
    assert checked_height(problem, pack(problem, "--timeout", 200)) == 2**20


def test_many_buffers_with_sizes_of_64_bits(pack, shared):
    problem = (shared / "packing" / "somas_tensors_pangu_2.6B.csv").read_text()
    assert checked_height(problem, pack(problem, "--timeout", 0)) <= 1.02 * 5_530_099_775


def test_says_why_nothing_fits(pack, shared):
    assert "5 are live at once" in pack(KNOTTED, "--capacity", 4, status=1)
    assert "ruled out every one" in pack(KNOTTED, "--capacity", 5, status=1)
    assert checked_height(KNOTTED, pack(KNOTTED, "--timeout", 200)) == 6
    hard = (shared / "packing" / "K.1048576.csv").read_text()
    assert "--timeout" in pack(hard, "--capacity", "1MiB", "--timeout", 0, status=1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\r").rstrip(),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1048576", "1.048.576,00"),
        CLEAN.replace(",", "\t").replace("1048576", "1\u00a0048\u00a0576"),
        CLEAN.replace("1048576", '"1,048,576"').replace("4096", '"4,096"').replace("64", "64.0"),
        CLEAN.replace("1048576", "1.048576E+06").replace("4096", "4.096000000e+03"),
        CLEAN.replace("a,0,2", "a,0E+00,2E+00"),
        "Buffers of run 7,,,\n,,,\n" + CLEAN.replace("\n", ",,\n\n"),
        CLEAN.replace(",", " , ").replace("size", '"Size"'),
        "size,Offset,upper,lower,ID\n1048576,7,2,0,a\n4096,,3,1,b\n64,,4,2,c\n",
    ],
)
def test_reads_what_spreadsheets_save(pack, text):
    assert pack(text) == pack(CLEAN)


@pytest.mark.parametrize(("separator", "suffix"), [(",", "csv"), (";", "CSV"), ("\t", "tsv")])
def test_other_columns_keep_their_text(cli, tmp_path, separator, suffix):
    notes = ['a "b", c;\td', "two\r\nlines\r", " padded ", "007", "1,5", "näme", ""]
    rows = [["", "Size", "My Note", "id", "lower", "upper", "last"]]
    rows += [[str(i), "8", note, f"b{i}", "0", "1", note] for i, note in enumerate(notes)]
    with open(source := tmp_path / "in.csv", "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([*rows[:-1], rows[-1][:-1]])
    cli("pack", source, "-o", target := tmp_path / f"out.{suffix}")
    with open(target, newline="") as file:
        placed = list(csv.reader(file, delimiter="\t" if suffix == "tsv" else ","))
    assert [row[5:] for row in placed] == [[row[0], row[2], row[6]] for row in rows]
    assert sorted(int(row[4]) for row in placed[1:]) == list(range(0, 56, 8))
    cli("pack", target, "-o", again := tmp_path / f"again.{suffix}")
    assert again.read_bytes() == target.read_bytes()


def test_text_in_a_legacy_encoding_keeps_its_bytes(cli, tmp_path):
    (source := tmp_path / "in.csv").write_text(HEADER + "näme,0,1,8\n", "cp1252")
    cli("pack", source, "-o", target := tmp_path / "out.csv")
    assert target.read_text("cp1252").endswith("\nnäme,0,1,8,0\n")


def test_reads_its_own_result_and_keeps_ids(pack):
    problem = HEADER + '"a,""b""",0,1,8\n007,0,1,8\nnäme,0,1,0\n'
    assert checked_height(problem, pack(problem)) == 16
    assert pack(pack(problem)) == pack(problem)
    assert pack(HEADER) == "id,lower,upper,size,offset\n"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("d,0,x,4", "upper as a whole number"),
        ("d,0,1", "size as a whole number"),
        ("d,0,1,4,096", "expected 4 cells, found 5"),
        ("d,0,1,1.05E+06", "'1.05E+06'"),
        ("Total,3,9,1052736", "sum of the rows above"),
        ("d,0,1,1.000", "'1.000'"),
        ("d,0,1,4.5", "'4.5'"),
        ("d,0,1,99999999999999999999", "64 bits"),
        ("d,0,1,-4", "found -4"),
        ("d,3,3,4", "upper above lower"),
        ("b,0,1,4", "already on line 3"),
        (",0,1,4", "id is empty"),
        ('"d,0,1,4', "never closed"),
    ],
)
def test_a_bad_row_is_named_by_its_line(pack, row, cause):
    message = pack(f"{CLEAN}\n{row}\n", status=1)
    assert "in.csv, line 6: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "an empty file"),
        ("a,0,1,4\n", "expected the header"),
        ("id,lower,upper\n", "column 'size'"),
        ("id,lower,upper,size,alignment\n", "'alignment'"),
        (CLEAN.encode("utf-16-le"), "UTF-16"),
        (CLEAN.encode("utf-16")[:-1], "line 4"),
        (f"{HEADER}a,0,1,{2**62}\n", "add up"),
    ],
)
def test_a_bad_file_is_refused(pack, text, cause):
    assert cause in pack(text, status=1)


def test_wrong_calls(pack, cli):
    assert "--timeout" in pack(CLEAN, "--timeout", "soon", status=2)
    assert "-o" in cli("pack", "buffers.csv", status=2).stderr
