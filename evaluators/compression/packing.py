"""A small file of weights: Huffman codes of where the zeros are, and of the shared values.

Nothing is lost. Exports copy `unpack`, which needs only torch and zlib.
"""

import zlib

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

MAX_VALUES = 256  # A layer with no more distinct weights than this is stored as one-byte codes.


def pack(weights: dict[str, Tensor]) -> bytes:
    """Returns a safetensors file of four streams. Each runs through the tensors in name order.

    "kept" has a bit for each weight, which is set unless it is zero. "tables" has the size of each
    tensor's table of shared values, or 0 if it has none. "numbers" has those tables, or else the
    weights themselves, and "codes" has the indices into the tables.
    """
    kept, numbers, tables = [], [], []
    codes = [torch.empty(0, dtype=torch.uint8)]
    for _, weight in sorted(weights.items()):
        flat = weight.detach().cpu().flatten().float()
        is_kept = flat != 0
        kept.append(is_kept)
        table, indices = flat[is_kept].unique(return_inverse=True)
        if weight.ndim > 1 and 0 < len(table) <= min(MAX_VALUES, len(indices) // 2):
            codes.append(indices.byte())
            numbers.append(table)
            tables.append(len(table))
        else:
            numbers.append(flat[is_kept])
            tables.append(0)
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
    """Turns pruned, shared and Huffman-coded weights into tensors with the shapes of `like`."""
    bits, codes = (
        torch.frombuffer(bytearray(zlib.decompress(bytes(coded.tolist()))), dtype=torch.uint8)[1:]
        for coded in (streams["kept"], streams["codes"])
    )
    kept = (bits[:, None] >> torch.arange(7, -1, -1, dtype=torch.uint8)).flatten() & 1 == 1
    numbers = streams["numbers"]
    weights = {}
    for name, table in zip(sorted(like), streams["tables"].tolist(), strict=True):
        size = like[name].numel()
        mask, kept = kept[:size], kept[size:]
        count = int(mask.sum())
        values, numbers = numbers[: table or count], numbers[table or count :]
        if table:
            values, codes = values[codes[:count].long()], codes[count:]
        weights[name] = torch.zeros(size).masked_scatter(mask, values).view(like[name].shape)
    return weights
