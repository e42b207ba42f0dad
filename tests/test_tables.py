"""Tables whose labels are easily mistaken."""

import json

import numpy as np
import pytest
from samples import write_folder

from evaluators.data.sources import list_examples
from nas import InputError

FILES = [f"{name}/{at}.png" for name in ("cat", "dog") for at in range(2)]


def table(header, *cells):
    return "\n".join([header, *(f"{file},{one}" for file, one in zip(FILES, cells, strict=True))])


def json_lines(*records):
    return "\n".join(
        json.dumps({"file_name": f, **one}) for f, one in zip(FILES, records, strict=True)
    )


DAY_OR_NIGHT = table("file,day,night", "1,0", "0,1", "1,0", "0,1")
CAPTIONS = json_lines(*({"text": f"photo {at}"} for at in range(4)))


@pytest.fixture
def root(tmp_path):
    write_folder(tmp_path, ["cat", "dog"], 2, np.random.default_rng(0))
    return tmp_path


@pytest.mark.parametrize(
    "files",
    [
        {"notes.csv": DAY_OR_NIGHT},
        {"notes.csv": DAY_OR_NIGHT, "labels.csv": table("file,label", "cat", "cat", "dog", "dog")},
        {"groups.csv": table("file,patient_id,male,female", "a,1,0", "b,0,1", "c,1,0", "d,0,1")},
        {"metadata.jsonl": CAPTIONS},
        {"metadata.jsonl": CAPTIONS[:-5]},
    ],
)
def test_tables_about_something_else_change_no_label(root, files):
    for name, text in files.items():
        (root / name).write_text(text)
    examples = list_examples(root).examples
    assert [one.label for one in examples] == ["cat", "cat", "dog", "dog"]
    assert all(one.group for one in examples) == ("groups.csv" in files)


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.csv", table("file,X,Y,Z", "1,0,0", "0,1,0", "0,0,1", "0,1,0"), "XYZY"),
        ("a.csv", table("file,a,b", "0,0", "1,0", "0,1", ","), "ab"),
        ("a.csv", table("file,is_cat", 1, 1, 0, 0), "1100"),
        ("a.csv", table("file,label,blurred", "1,0", "1,0", "0,1", "0,0"), "1100"),
        ("a.jsonl", json_lines({}, {"label": "a"}, {"label": "b"}, {"label": None}), "ab"),
    ],
)
def test_labels_are_found(root, name, text, labels):
    (root / name).write_text(text)
    assert "".join(one.label for one in list_examples(root / name).examples) == labels


def test_captions_are_not_labels(root):
    (root / "metadata.jsonl").write_text(CAPTIONS)
    with pytest.raises(InputError, match="columns path and label"):
        list_examples(root / "metadata.jsonl")
