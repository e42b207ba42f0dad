"""What is known of timm's weights, and the normalisation in front of an imported model."""

import pytest
import timm
import torch
from huggingface_hub import constants as hub
from safetensors.torch import save_file
from samples import assert_close, lively_module, varied_images

from evaluators.training.inference import trained_module
from nas import blocks, ops
from search_spaces.graph.builder import start
from search_spaces.importing import with_input_normalization
from search_spaces.importing.models import downloaded, saw_imagenet, timm_model


@pytest.fixture
def cached_file(tmp_path, monkeypatch):
    """Gives the path at which the hub's cache would hold a file of a timm model."""
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))

    def path(name, filename="model.safetensors"):
        repository, commit = tmp_path / f"models--timm--{name}", "0" * 40
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        return repository / "snapshots" / commit / filename

    return path


def test_cached_weights_are_found_under_any_name(cached_file, tmp_path):
    files = {
        "resnet18": cached_file("resnet18.a1_in1k"),
        "resnet18.tv_in1k": cached_file("resnet18.tv_in1k", "pytorch_model.bin"),
        "legacy_seresnet18": tmp_path / "hub/checkpoints/seresnet18-4bb0ce65.pth",
    }
    for name, file in files.items():
        assert downloaded(name) is None
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        assert downloaded(name) == str(file)
    for name in ("resnet18.a2_in1k", "resnet18.no_such_tag", "no_such_model", "resnet50t"):
        assert downloaded(name) is None


def test_a_backbone_without_a_head_gets_a_classifier(cached_file):
    name = "convnextv2_atto.fcmae"
    published = timm.create_model(name).state_dict()
    save_file(published, cached_file(name))
    foreign = timm_model(name, pretrained=True)
    assert torch.equal(foreign.module.stem[0].weight, published["stem.0.weight"])
    assert foreign.imported((3, 32, 32)).network.classifier is not None
    assert foreign.saw_imagenet and not timm_model(name, pretrained=False).saw_imagenet


def test_tags_tell_which_weights_saw_imagenet():
    seen = ["resnet18", "resnetv2_50x1_bit.goog_in21k", "convnext_base.clip_laion2b_augreg_ft_in1k"]
    assert all(map(saw_imagenet, seen))
    assert not any(map(saw_imagenet, ["regnety_320.seer", "resnet50_clip.openai", "no_such_model"]))


def test_telemetry_is_off_even_if_the_hub_was_imported_first(cached_file, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(hub, "HF_HUB_DISABLE_TELEMETRY", False)
    downloaded("resnet18")
    assert hub.HF_HUB_DISABLE_TELEMETRY


@pytest.mark.parametrize("has_layer", [True, False])
@pytest.mark.parametrize(
    ("channels", "mean", "std", "standardised"),
    [
        (3, (0.0,), (1 / 255,), lambda x: x * 255),
        (3, (0.1, 0.2, 0.6), 0.5, lambda x: 2 * (x - torch.tensor([0.1, 0.2, 0.6])[:, None, None])),
        (1, (0.1, 0.2, 0.6), (0.4, 0.5, 0.6), lambda x: 2 * (x - 0.3)),
    ],
)
@torch.no_grad()
def test_a_normalisation_goes_in_front(has_layer, channels, mean, std, standardised):
    x = start((channels, 8, 8))
    x = x.apply("normalize", ops.Normalize()) if has_layer else x
    x = blocks.conv_bias(x, "stem", 8, 3, activation="relu")
    before = lively_module(blocks.pooled_classifier(x, 3).finish())
    after = trained_module(
        *with_input_normalization(before.network, before.state_dict(), mean, std)
    )
    images = varied_images(2, (channels, 8, 8))
    assert_close(after(images), before(standardised(images)))
    assert (after.network == before.network) == has_layer
