import pytest

from vbtensor.training.datasets import read_table


def table(tmp_path, content, columns=("text", "label")):
    (path := tmp_path / "data.csv").write_bytes(content.encode())
    return read_table(path, columns)


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"good, very",007\nNA,b\n',
        "\ufeffLabel;TEXT\r\n007;good, very\r\n;\r\n\r\nb;NA",
        "sep=;\nReviews, May;;\n\nid; Text ; label;\n1;good, very;007;\n2;NA ;b\n",
        "text\tlabel\ngood, very\t007\nNA\tb\n",
    ],
)
def test_any_way_of_saving_gives_the_same_text(tmp_path, content):
    assert [cells for _, cells in table(tmp_path, content)] == [["good, very", "007"], ["NA", "b"]]


def test_rows_know_their_lines_and_one_column_needs_no_quotes(tmp_path):
    assert table(tmp_path, 'title\ntext\n"a\nb"\n\nc, d; e\n', ["text"]) == [(3, ["a\nb"]), (6, ["c, d; e"])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na,b\n\ngood, very,b\n", "line 4 .* 3 cells"),
        ("text,label\nalone\n", "line 2 .* 1 cells"),
        ('text,label\na,b\n"open,b\nc,d\n', "line 3 .* quotes"),
        ("text,label,Text\n", "two columns named 'text'"),
        ("review,label\n", "has the columns"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        table(tmp_path, content)
