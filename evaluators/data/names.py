"""What the names of files, folders and columns say. Every list of words was chosen by hand."""

import re
from collections.abc import Iterable

from evaluators.data.examples import TEST, TRAIN, VAL

# The usual headings, without spaces or punctuation, the likeliest first.
PATH_WORDS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "fname", "imagename"),
    *("imagefile", "image", "img"),
)
LABEL_WORDS = (
    *("label", "labels", "finelabel", "class", "classname", "category", "target", "targets", "y"),
    *("species", "classid", "labelid"),
)
# Words that suggest a label, but are too vague to choose among several columns by.
_LABEL_HINTS = {
    *("label", "class", "category", "species", "diagnosis", "dx", "breed", "disease", "grade"),
    *("defect", "labels"),
}
_GROUP = re.compile(
    "(group|patient|subject|participant|person|individual|donor|writer|signer|speaker|lesion|case"
    "|study|exam|specimen|slide|wsi|video|clip|recording|sequence|session)"
    "s?(id|uid|key|idx|index|no|nr|num|number|name|code)?"
)

_EVALUATION = "evaluation"
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VAL),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
    **dict.fromkeys(("eval", "evaluation"), _EVALUATION),
}
_SPLIT_WORD = re.compile(f"({'|'.join(_SPLITS)})(?:sets?|data|dataset|images?|imgs?|split)?")
_FILLERS = {
    *("is", "in", "or", "set", "data", "dataset", "list", "official"),
    *("id", "ids", "idx", "index", "indices", "mask"),
}


def words_of(name: str) -> list[str]:
    """Returns the name's words in lower case. A capital letter may start one, as in TrainSet."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def plain(name: str) -> str:
    return "".join(words_of(name))


def heading_among(headings: Iterable[str], words: Iterable[str]) -> str | None:
    """Returns the first heading that is the earliest of `words`, whatever its punctuation."""
    by_word = {plain(str(heading)): heading for heading in reversed(list(headings))}
    return next((by_word[word] for word in words if word in by_word), None)


def hints_at_label(name: str) -> bool:
    return not _LABEL_HINTS.isdisjoint(words_of(name))


def names_a_group(name: str) -> bool:
    return bool(_GROUP.fullmatch(plain(name)))


def is_split_name(name: str) -> bool:
    """Says whether the name is a split's and nothing more: "test_set" is, "test tube" is not."""
    return bool(_SPLIT_WORD.fullmatch(plain(name)))


def is_about_splits(name: str) -> bool:
    """Says whether a column or file is named for the splits: "test_idx" is, "test_date" is not."""
    words = set(words_of(name)) - _FILLERS
    return bool(words) and words <= {*_SPLITS, "split", "splits"} and words != {"valid"}


def splits_named_in(names: Iterable[str]) -> dict[str, str]:
    """Returns the split of each name that mentions one.

    "eval" means the test split, unless there is a test split and no validation split. The last
    mention counts, but "train_val" is for training.
    """
    splits = {
        name: _SPLITS[match[1]]
        for name in names
        for match in map(_SPLIT_WORD.fullmatch, words_of(re.sub("(?i)train.val", "train ", name)))
        if match
    }
    evaluation = VAL if {*splits.values()} & {VAL, TEST} == {TEST} else TEST
    return {name: evaluation if split == _EVALUATION else split for name, split in splits.items()}


def split_named_in(name: str) -> str | None:
    return splits_named_in([name]).get(name)
