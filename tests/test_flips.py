import pytest
import torch
from handed_shapes import SHAPES, fine_thread, handed_images, spiral, wheel

from evaluators.data.chirality import chirality
from evaluators.data.flips import mirrorable_classes


@pytest.mark.parametrize("shape", SHAPES)
def test_mirror_image_classes_are_not_mirrored_at_any_angle(shape):
    pixels, labels = handed_images(shape, 40, side=96 if shape is fine_thread else 32)
    assert not mirrorable_classes(pixels, labels, 2).any()
    # The same images keep their flips once each class holds both hands.
    assert mirrorable_classes(pixels, torch.arange(80) // 40, 2).all()


def test_only_the_handed_classes_of_a_grey_set_lose_their_flips():
    spirals, hands = handed_images(spiral, 40)
    wheels, _ = handed_images(wheel, 20)
    grey = torch.cat([spirals, wheels])[:, :1]
    labels = torch.cat([hands, torch.full([40], 2)])
    assert mirrorable_classes(grey, labels, 3).tolist() == [False, False, True]


def test_chirality_ignores_a_quarter_turn_and_is_reversed_by_a_mirror():
    pixels, _ = handed_images(wheel, 2, side=31)  # An odd side keeps the sampled grid symmetric.
    features = chirality(pixels)
    assert features.abs().max() > 1
    torch.testing.assert_close(chirality(pixels.rot90(1, (2, 3))), features, atol=1e-2, rtol=0)
    torch.testing.assert_close(chirality(pixels.flip(3)), -features, atol=1e-2, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 70), (1, 64, 200)])
def test_blank_images_of_any_shape_may_be_mirrored(shape):
    pixels = torch.full((6, *shape), 9, dtype=torch.uint8)
    assert mirrorable_classes(pixels, torch.arange(6) % 2, 2).all()
