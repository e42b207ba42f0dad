"""A small file of weights: Huffman codes of where the zeros are, and of the shared values.

Nothing is lost. Exports copy `unpack`, which needs only torch and zlib.
"""

import zlib

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

MAX_VALUES = 256  # in a layer, if its weights are to be stored as one-byte codes


def pack(weights: dict[str, Tensor]) -> bytes:
    """A safetensors file of four streams, each running through the tensors in order of name."""
    kept, codes, numbers, tables = [], [torch.empty(0, dtype=torch.uint8)], [], []
    for _, weight in sorted(weights.items()):
        flat = weight.detach().cpu().flatten().float()
        kept.append(flat != 0)
        table, indices = flat[kept[-1]].unique(return_inverse=True)
        is_coded = weight.ndim > 1 and 0 < len(table) <= min(MAX_VALUES, len(indices) // 2)
        codes += [indices.byte()] if is_coded else []
        numbers.append(table if is_coded else flat[kept[-1]])
        tables.append(len(table) * is_coded)
    streams = {
        "kept": _huffman(np.packbits(torch.cat(kept).numpy()).tobytes()),
        "codes": _huffman(torch.cat(codes).numpy().tobytes()),
        "numbers": torch.cat(numbers),
        "tables": torch.tensor(tables, dtype=torch.int16),
    }
    return save(streams)


def _huffman(symbols: bytes) -> Tensor:
    coder = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    # The leading byte is there because torch cannot view an empty buffer.
    coded = coder.compress(b"\0" + symbols) + coder.flush()
    return torch.frombuffer(bytearray(coded), dtype=torch.uint8)


def unpack(streams: dict[str, Tensor], like: dict[str, Tensor]) -> dict[str, Tensor]:
    """Pruned, shared and Huffman-coded weights, as ordinary ones with the shapes of `like`."""
    bits, codes = (
        torch.frombuffer(bytearray(zlib.decompress(bytes(coded.tolist()))), dtype=torch.uint8)[1:]
        for coded in (streams["kept"], streams["codes"])
    )
    kept = (bits[:, None] >> torch.arange(7, -1, -1, dtype=torch.uint8)).flatten() & 1 == 1
    numbers, weights = streams["numbers"], {}
    for name, table in zip(sorted(like), streams["tables"].tolist(), strict=True):
        size = like[name].numel()
        mask, kept = kept[:size], kept[size:]
        count = int(mask.sum())
        values, numbers = numbers[: table or count], numbers[table or count :]
        if table:
            values, codes = values[codes[:count].long()], codes[count:]
        weights[name] = torch.zeros(size).masked_scatter(mask, values).view(like[name].shape)
    return weights
