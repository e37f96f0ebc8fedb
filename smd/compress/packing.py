"""Small whole numbers as a stream of bits, deflated where that makes the stream shorter."""

import zlib

import numpy as np
import torch
from torch import Tensor

_WORD = np.dtype("<u8")  # holds eight numbers of up to eight bits


def pack(numbers: Tensor, bits: int) -> Tensor:
    """Return the bytes for booleans or uint8 numbers below 2^bits, each with its lowest bit first."""
    flat = numbers.flatten().numpy().view(np.uint8)
    if bits < 8:
        groups = np.concatenate([flat, np.zeros(-len(flat) % 8, np.uint8)]).reshape(-1, 8)
        words = np.zeros(len(groups), _WORD)
        for place in range(8):
            words |= groups[:, place].astype(_WORD) << np.uint64(place * bits)
        flat = words.view(np.uint8).reshape(-1, 8)[:, :bits].ravel()[: _length(len(flat), bits)]
    # Weights have no repeated strings, so a search for more than runs would only cost time.
    deflater = zlib.compressobj(wbits=-15, memLevel=9, strategy=zlib.Z_RLE)
    deflated = np.frombuffer(deflater.compress(flat.data) + deflater.flush(), np.uint8)
    return torch.from_numpy((deflated if len(deflated) < len(flat) else flat).copy())


def unpack(stream: Tensor, bits: int, count: int) -> Tensor:
    """Return `count` numbers from the bytes that `pack` gave, in uint8."""
    flat, length = stream.numpy(), _length(count, bits)
    if len(flat) < length:
        flat = np.frombuffer(zlib.decompressobj(wbits=-15).decompress(flat.data, length), np.uint8)
    if len(flat) != length:
        raise ValueError(f"a stream has {len(flat)} bytes in place of {length}")
    if bits == 8:
        return torch.from_numpy(flat.copy())
    groups = np.zeros((-(-count // 8), 8), np.uint8)
    groups[:, :bits] = np.concatenate([flat, np.zeros(len(groups) * bits - length, np.uint8)]).reshape(
        -1, bits
    )
    words = groups.view(_WORD)[:, 0].copy()
    for place in range(8):
        groups[:, place] = (words >> np.uint64(place * bits)).astype(np.uint8) & (2**bits - 1)
    return torch.from_numpy(groups.ravel()[:count])


def _length(count: int, bits: int) -> int:
    return -(-count * bits // 8)
