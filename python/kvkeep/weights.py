"""Names a model's weights by their contents, so that new weights at an old path get new keys."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from kvkeep.keys import _hash_fields
from kvkeep.portable import map_file

_PIECE_BYTES = 16 << 20


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    data: memoryview  # Of bytes.


def tensors_digest(tensors: Iterable[Tensor]) -> bytes:
    """Of tensors in the order of their names. It is runtime/fingerprint.cc's hash of weights."""
    fields: list[tuple[bytes, bytes]] = []
    digests: list[bytes] = []
    with ThreadPoolExecutor() as pool:
        for name, dtype, shape, data in tensors:
            fields.append(
                (name.encode(), f"{dtype} {'x'.join(map(str, shape))} {len(data)}".encode())
            )
            pieces = (data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))
            digests += pool.map(lambda piece: hashlib.sha256(piece).digest(), pieces)
    return _hash_fields([*fields, (b"pieces", b"".join(digests))])


def _tensors_in(path: Path) -> Iterator[Tensor]:
    file = map_file(path)
    start = 8 + int.from_bytes(file[:8], "little")
    for name, entry in json.loads(bytes(file[8:start])).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            yield Tensor(name, entry["dtype"], entry["shape"], file[start + begin : start + end])


def weights_digest(folder: str | os.PathLike[str]) -> bytes:
    """Reads all of a model folder's safetensors. Paths and sharding don't count."""
    names = {"model.safetensors"}
    if not Path(folder, "model.safetensors").exists():
        index = json.loads(Path(folder, "model.safetensors.index.json").read_bytes())
        names = set(index["weight_map"].values())
    tensors = [tensor for name in names for tensor in _tensors_in(Path(folder, name))]
    return tensors_digest(sorted(tensors, key=lambda tensor: tensor.name))
