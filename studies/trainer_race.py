"""Time to the same CIFAR-10 accuracy: our trainer against an ordinary PyTorch loop.

    python studies/trainer_race.py CIFAR_FOLDER [--epochs 5] [--network dense inverted]

The ordinary loop runs at each learning rate, and its best on validation sets the target. Our
trainer then runs at growing lengths until it reaches that. Test images only check the winners.
Every training gets a fresh process, so neither side inherits the other's allocator settings.
Both use a GPU if there is one.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
from PIL import Image
from scoring import accuracy
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

from evaluators.data.dataset import Dataset, Images, load_dataset
from evaluators.hardware.device import choose_device
from evaluators.training.inference import trained_module
from evaluators.training.trainer import Job, train
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import costs
from search_spaces.spaces.mobile import mobile_space
from search_spaces.spaces.space import TaskShape

DEVICE = choose_device()
LOADERS = 0 if DEVICE.type == "cpu" else 4  # On a CPU, they would slow the training threads.
COMMON = {
    "resolution": 32,
    "depth": 1.0,
    "downsampling": "early",
    "*.width": 1.0,
    "stage[34].depth": 2,
}
NETWORKS = {
    "dense": {"width": 0.5, "*.type": "fused", "head.expansion": 2},
    "inverted": {"width": 0.397, "*.type": "inverted", "*.expansion": 4},
}
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)


def build(name):
    space = mobile_space(TaskShape((3, 32, 32), 10))
    return space.narrowed(COMMON | NETWORKS[name]).build({}).network


class Photos(torch.utils.data.Dataset):
    """Decoded images in memory, transformed one by one, as torchvision's CIFAR10 does."""

    def __init__(self, images):
        self.pixels = images.pixels.permute(0, 2, 3, 1).numpy()
        self.labels = images.labels.tolist()
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
            ]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def ordinary(network, data, epochs, rate):
    torch.manual_seed(0)
    began = perf_counter()
    model = NetworkModule(network)
    model.normalize.mean[:, 0, 0], model.normalize.std[:, 0, 0] = map(torch.tensor, (MEAN, STD))
    model.to(DEVICE)
    feeding = {"num_workers": LOADERS, "persistent_workers": LOADERS > 0, "pin_memory": LOADERS > 0}
    if LOADERS:  # In this spawned process, each loader would otherwise import torch again.
        feeding["multiprocessing_context"] = "fork"
    loader = DataLoader(Photos(data.train), batch_size=128, shuffle=True, drop_last=True, **feeding)
    optimizer = torch.optim.SGD(
        model.parameters(), rate, momentum=0.9, nesterov=True, weight_decay=5e-4
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * len(loader))
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()
            schedule.step()
    val = accuracy(model, data.val.pixels, data.val.labels, DEVICE)
    return model, epochs * len(loader) * 128, val, perf_counter() - began


def ours(network, data, epochs):
    began = perf_counter()
    result = train(Job(network, round(epochs * len(data.train))), data, DEVICE)
    seconds = perf_counter() - began
    return (
        trained_module(network, result.weights),
        result.images,
        result.validation.metrics["accuracy"],
        seconds,
    )


def contestant(trainer, name, cache, *arguments):
    parts = [Images([], *part) for part in torch.load(cache)]
    data, network = Dataset(list("0123456789"), *parts, []), build(name)
    # Neither side pays for the modules and libraries that a first step loads.
    first = nn.Conv2d(3, 8, 3, device=DEVICE)
    torch.optim.SGD(first.parameters())
    first(torch.zeros(2, 3, 8, 8, device=DEVICE)).sum().backward()
    model, images, val, seconds = trainer(network, data, *arguments)
    test = accuracy(model, data.test.pixels, data.test.labels, DEVICE)
    rate = 3 * costs(network).macs * images / seconds / 1e9  # Backward costs twice forward.
    return {"val": val, "test": test, "seconds": seconds, "gmacs": rate}


def run(trainer, name, cache, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(contestant, trainer, name, cache, *arguments).result()
    figures = "val {val:.2%}  test {test:.2%}  {seconds:.1f} s  {gmacs:.1f} GMAC/s"
    print(f"{name} {trainer.__name__}{arguments}: {figures.format(**result)}", flush=True)
    return result


def matmul_rate(size=1024):
    matrix, timings = torch.randn(size, size), []
    for _ in range(30):
        began = perf_counter()
        matrix @ matrix
        timings.append(perf_counter() - began)
    return size**3 / min(timings) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.05, 0.1, 0.2, 0.4, 0.8])
    parser.add_argument("--network", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options = parser.parse_args()
    print(f"matrix multiplication: {matmul_rate():.0f} GMAC/s on {torch.get_num_threads()} threads")
    with TemporaryDirectory() as scratch:
        cache = Path(scratch, "cifar.pt")
        parts = load_dataset(options.data).parts.values()
        torch.save([(part.pixels, part.labels) for part in parts], cache)
        for name in options.network:
            print(f"{name}: {costs(build(name)).macs / 1e6:.1f}M MACs")
            peers = [run(ordinary, name, cache, options.epochs, rate) for rate in options.rates]
            target = max(peer["val"] for peer in peers)
            quickest = min(peer["seconds"] for peer in peers)
            for twentieths in range(7, 21):
                result = run(ours, name, cache, options.epochs * twentieths / 20)
                if result["val"] >= target:
                    print(f"{name}: {target:.2%}, {quickest / result['seconds']:.2f} times sooner")
                    break
            else:
                print(f"{name}: {target:.2%} was not reached")


if __name__ == "__main__":
    main()
