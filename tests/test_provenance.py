import zlib
from pathlib import Path

import numpy as np
import pytest
from photos import ALTERATIONS, augmented, part, photo, saved_again, write

from evaluators.data.dataset import load_dataset, load_for_evaluation
from evaluators.data.provenance import Provenance
from nas import InputError

SHAPE = (3, 16, 16)
CLASSES = ["0", "1"]


def labelled(seeds, alter=lambda image, rng: image):
    rng = np.random.default_rng(0)
    return [(alter(photo(seed), rng), seed % 2) for seed in seeds]


def positions(images):
    return {int(example.name) for example in images.examples}


@pytest.fixture(scope="module")
def parent():
    return load_dataset(labelled(range(60)))


def test_the_stored_form_is_small_and_reads_back(parent):
    seen = parent.provenance | Provenance.imagenet()
    stored = seen.to_bytes()
    assert Provenance.from_bytes(stored) == seen and len(stored) < 60 * 60
    assert seen and Provenance.imagenet() and not Provenance.from_bytes(Provenance().to_bytes())
    for damaged in (b"", stored[:-1], stored[:100] + bytes([stored[100] ^ 1]) + stored[101:]):
        with pytest.raises(InputError, match="damaged"):
            Provenance.from_bytes(damaged)
    newer = stored[:8] + b"\x63\x00" + stored[10:-4]
    with pytest.raises(InputError, match="newer release"):
        Provenance.from_bytes(newer + zlib.crc32(newer).to_bytes(4, "little"))


def test_stored_signatures_are_still_understood():
    """The file holds the provenance of `labelled(range(20))`, in the format's first version."""
    stored = (Path(__file__).parent / "stored/provenance1.bin").read_bytes()
    data = load_dataset(labelled(range(40), saved_again), seen=Provenance.from_bytes(stored))
    assert data.recognised == 16


def test_the_same_images_get_the_parents_split_whatever_the_seed(parent):
    digests = Provenance.from_digests(parent.train.digests, parent.val.digests)
    for seen in (parent.provenance, digests):
        data = load_dataset(labelled(range(60)), seed=3, seen=seen)
        assert data.digest == parent.digest and data.recognised == 52


@pytest.mark.parametrize("alter", ALTERATIONS)
def test_altered_copies_of_seen_images_are_not_held_out(alter, parent):
    data = load_dataset(labelled(range(90), alter), seed=1, seen=parent.provenance)
    assert positions(parent.train) <= positions(data.train)
    assert positions(parent.val).isdisjoint(positions(data.test))
    assert (len(data.val), len(data.test), data.recognised) == (14, 14, 52)


def test_evaluation_leaves_out_what_was_seen(parent):
    seen = parent.provenance
    images, notes = load_for_evaluation(labelled(range(70), augmented), CLASSES, SHAPE, seen=seen)
    assert positions(images) == positions(parent.test) | set(range(60, 70))
    assert images.left_out == 52 and "Left out 52" in notes[0]
    old = labelled(positions(parent.train), saved_again)
    with pytest.raises(InputError, match="were used to train"):
        load_for_evaluation(old, CLASSES, SHAPE, seen=seen)
    with pytest.raises(InputError, match="already seen 44 of these 44"):
        load_dataset(old, seen=seen)


def test_other_images_of_a_seen_group_are_not_held_out_and_exports_hold_no_ids():
    def visit(first, patients=30, name="patient {}"):
        return [(photo(first + at), at % 2, name.format(at)) for at in range(patients)]

    parent = load_dataset(visit(0))
    assert load_dataset(visit(0, name="{}")).provenance.to_bytes() == parent.provenance.to_bytes()
    exported = Provenance.from_bytes(parent.provenance.to_bytes())
    both = load_dataset(visit(0) + visit(100), seed=1, seen=exported)
    assert {at % 30 for at in positions(both.test)} == positions(parent.test)
    kept = Provenance.from_bytes(parent.provenance.to_bytes(with_groups=True))
    images, _ = load_for_evaluation(visit(100), CLASSES, SHAPE, seen=kept)
    assert positions(images) == positions(parent.test)


def test_new_parts_of_a_seen_design_are_new():
    rng, view = np.random.default_rng(0), np.asarray(photo(0))
    parts = [(part(view, rng, defective=at % 2), at % 2) for at in range(80)]
    seen = load_dataset(parts[:40]).provenance
    assert load_for_evaluation(parts[40:], CLASSES, SHAPE, seen=seen)[0].left_out == 0


def test_imagenet_weights_are_tested_only_on_imagenets_validation_files(tmp_path):
    names = [f"train/n0144076{at % 2}/n0144076{at % 2}_{at}.png" for at in range(30)]
    names += [f"val/n0144076{at % 2}/n0144076{at % 2}_{at}.png" for at in range(30, 40)]
    with pytest.raises(InputError, match="already seen 40"):
        images = {name: photo(seed) for seed, name in enumerate(names)}
        load_dataset(write(tmp_path, images), seen=Provenance.imagenet())
    more = {f"train/n0144076{at % 2}/ILSVRC2012_val_{at:08}.png": photo(at) for at in range(40, 48)}
    data = load_dataset(write(tmp_path, more), seen=Provenance.imagenet())
    assert {example.name for example in (*data.val.examples, *data.test.examples)} == more.keys()
    assert len(data.val) == len(data.test) == 4
