"""Builds published networks, under torchvision's names where it has them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from search_spaces.blocks.regnet import RegNet
from search_spaces.graph.network import Network
from search_spaces.references import dense, inception, mobile, plain, residual, shuffle
from search_spaces.spaces.space import TaskShape

IMAGENET = TaskShape((3, 224, 224), 1000)
_CIFAR = TaskShape((3, 32, 32), 10)


class Reference(NamedTuple):
    build: Callable[[TaskShape], Network]
    task: TaskShape  # The network was published for this task.


def _on(
    task: TaskShape | int, build: Callable[..., Network], *arguments: Any, **options: Any
) -> Reference:
    """Returns a reference for its published task. A number stands for ImageNet at that size."""
    published = TaskShape((3, task, task), 1000) if isinstance(task, int) else task
    return Reference(lambda task: build(task, *arguments, **options), published)


_VGG = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_R50, _R101 = (3, 4, 6, 3), (3, 4, 23, 3)
# Each row holds the input size, width, depth, dropout and the batch norms' epsilon.
_EFFICIENTNETS = (
    *((224, 1.0, 1.0, 0.2, 1e-5), (240, 1.0, 1.1, 0.2, 1e-5), (260, 1.1, 1.2, 0.3, 1e-5)),
    *((300, 1.2, 1.4, 0.3, 1e-5), (380, 1.4, 1.8, 0.4, 1e-5), (456, 1.6, 2.2, 0.4, 1e-3)),
    *((528, 1.8, 2.6, 0.5, 1e-3), (600, 2.0, 3.1, 0.5, 1e-3)),
)

REFERENCES = {
    "lenet5": _on(TaskShape((1, 32, 32), 10), plain.lenet5),
    "alexnet": _on(224, plain.alexnet),
    "alexnet_2012": _on(227, plain.alexnet_2012),
    "zfnet": _on(224, plain.zfnet),
    **{f"vgg{name}": _on(224, plain.vgg, depths, False) for name, depths in _VGG.items()},
    **{f"vgg{name}_bn": _on(224, plain.vgg, depths, True) for name, depths in _VGG.items()},
    "nin": _on(_CIFAR, plain.nin),
    "googlenet": _on(224, inception.googlenet),
    "inception_v2": _on(224, inception.inception_v2),
    "inception_v3": _on(299, inception.inception_v3),
    "inception_v4": _on(299, inception.inception_v4),
    "inception_resnet_v2": _on(299, inception.inception_resnet_v2),
    "xception": _on(299, inception.xception),
    "resnet18": _on(224, residual.basic_resnet, (2, 2, 2, 2)),
    "resnet34": _on(224, residual.basic_resnet, _R50),
    "resnet50": _on(224, residual.resnet, _R50),
    "resnet101": _on(224, residual.resnet, _R101),
    "resnet152": _on(224, residual.resnet, (3, 8, 36, 3)),
    "resnetv2_50": _on(224, residual.resnetv2_50),
    **{f"resnet{n}": _on(_CIFAR, residual.cifar_resnet, n) for n in (20, 32, 56, 110)},
    "wide_resnet50_2": _on(224, residual.resnet, _R50, group_width=128),
    "wide_resnet101_2": _on(224, residual.resnet, _R101, group_width=128),
    "wrn_28_10": _on(_CIFAR, residual.wrn, 28, 10),
    "wrn_40_8": _on(_CIFAR, residual.wrn, 40, 8),
    "pyramidnet110": _on(_CIFAR, residual.pyramidnet110),
    "resnext50_32x4d": _on(224, residual.resnet, _R50, 32, 4),
    "resnext101_32x8d": _on(224, residual.resnet, _R101, 32, 8),
    "resnext101_64x4d": _on(224, residual.resnet, _R101, 64, 4),
    "seresnet50": _on(224, residual.resnet, _R50, se=True),
    "seresnext50_32x4d": _on(224, residual.resnet, _R50, 32, 4, se=True),
    "senet154": _on(224, residual.senet154),
    "sknet50": _on(224, residual.sknet50),
    "regnet_x_400mf": _on(224, residual.regnet, RegNet(22, 24, 24.48, 2.54, 16)),
    "regnet_y_400mf": _on(224, residual.regnet, RegNet(16, 48, 27.89, 2.09, 8, se=True)),
    "densenet121": _on(224, dense.densenet, (6, 12, 24, 16)),
    "densenet161": _on(224, dense.densenet, (6, 12, 36, 24), growth=48),
    "densenet169": _on(224, dense.densenet, (6, 12, 32, 32)),
    "densenet201": _on(224, dense.densenet, (6, 12, 48, 32)),
    "squeezenet1_0": _on(
        224, dense.squeezenet, (96, 7), (128, 128, 256), (256, 384, 384, 512), [512]
    ),
    "squeezenet1_1": _on(
        224, dense.squeezenet, (64, 3), (128, 128), (256, 256), (384, 384, 512, 512)
    ),
    "mobilenet_v1": _on(224, mobile.mobilenet_v1),
    "mobilenet_v2": _on(224, mobile.mobilenet_v2),
    "mobilenet_v3_small": _on(224, mobile.mobilenet_v3, mobile.V3_SMALL, 4, 1024),
    "mobilenet_v3_large": _on(224, mobile.mobilenet_v3, mobile.V3_LARGE, 7, 1280),
    "effnet": _on(_CIFAR, shuffle.effnet),
    "shufflenet_v1": _on(224, shuffle.shufflenet_v1),
    "shufflenet_v2_x0_5": _on(224, shuffle.shufflenet_v2, (48, 96, 192)),
    "shufflenet_v2_x1_0": _on(224, shuffle.shufflenet_v2, (116, 232, 464)),
    "shufflenet_v2_x1_5": _on(224, shuffle.shufflenet_v2, (176, 352, 704)),
    "shufflenet_v2_x2_0": _on(224, shuffle.shufflenet_v2, (244, 488, 976), 2048),
    **{
        f"efficientnet_b{number}": _on(size, mobile.efficientnet, *scaling)
        for number, (size, *scaling) in enumerate(_EFFICIENTNETS)
    },
}
