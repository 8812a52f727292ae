"""The soak's load. A block's bytes follow from its key, so any client can check any block."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import cache

import kvkeep

KIB = 1 << 10
BLOCK_BYTES = [1, 4 * KIB + 1, 16 * KIB, 70_000, 256 * KIB, 1024 * KIB]
CHAINS = 400
RECORDS = 8
TILES = kvkeep.Tiles("quant:k8v8", "float16", {"head": 4, "kv": 2, "token": 64, "channel": 64})
TILE_KINDS = 5

_NOISE = memoryview(random.Random(0).randbytes(2 * max(BLOCK_BYTES)))
# The high byte of an fp16 of 0.5 to 2, of either sign.
_MODEST = bytes(byte & 0x87 | 0x38 for byte in range(256))


class Count(IntEnum):
    """Places in a client's row of shared counters."""

    OPERATIONS = 0
    CHECKED_BYTES = 1
    MISSES = 2
    FAULTS = 3


def content(key: bytes, size: int) -> bytes:
    start = int.from_bytes(key[:4], "little") % max(BLOCK_BYTES)
    return (key + _NOISE[start : start + size])[:size]


@cache
def tile_block(kind: int) -> bytes:
    return content(bytes([kind]) * 32, TILES.block_bytes).translate(_MODEST)


class Load:
    """One client. It misses freely, but a wrong byte or a lost record is a fault."""

    def __init__(self, address: str, token: str, seed: int, counts: memoryview) -> None:
        self._client = kvkeep.Client(address, token=token)
        self._lossy = kvkeep.Client(address, tiles=TILES) if address.startswith("unix:") else None
        self._random = random.Random(seed)
        self._counts = counts
        self._expanded: dict[int, bytearray] = {}

    def run(self, cores: float) -> None:
        weights: dict[Callable[[], object], float] = {
            self.serve_request: 70,
            self.serve_lossy_request: 8,
            self.read_record: 8,
            self.write_record: 3,
            self.pin: 2,
            lambda: self._client.delete(self._chain()[0]): 3,
            lambda: self._client.hold(self._chain()[0]): 2,  # Never released.
            self._client.flush: 1,
            self._client.close: 1,
            self._client.drop_memory: 0.1,
            lambda: self._client.clear(pinned_too=True): 0.01,
        }
        while True:
            start = time.process_time()
            [operation] = self._random.choices(list(weights), list(weights.values()))
            # A client that was paused finds that its deadline has passed.
            with suppress(kvkeep.SidecarError):
                operation()
                self._counts[Count.OPERATIONS] += 1
            time.sleep((time.process_time() - start) * max(0, 1 / cores - 1))

    def serve_request(self) -> None:
        keys, size = self._chain()
        with self._client.hold(keys) as hold:
            hits = self._get(
                keys[: hold.blocks], [content(key, size) for key in keys[: hold.blocks]]
            )
        self._counts[Count.MISSES] += len(keys) - hits
        if hits < len(keys):
            blocks = [content(key, size) for key in keys]
            self._client.put(keys, blocks, wait_for_disk=self._random.random() < 0.2)

    def serve_lossy_request(self) -> None:
        """Each copy must equal that of a block which has only just been quantized."""
        if self._lossy is None:
            return
        keys = self._chain()[0]
        kind = keys[0][0] % TILE_KINDS
        if kind not in self._expanded:
            fresh, copy = [self._random.randbytes(32)], bytearray(TILES.block_bytes)
            self._lossy.put(fresh, [tile_block(kind)])
            if not self._lossy.get(fresh, [copy])[0]:
                return
            self._expanded[kind] = copy
        if self._get(keys, [self._expanded[kind]] * len(keys), self._lossy) < len(keys):
            self._lossy.put(keys, [tile_block(kind)] * len(keys))

    def pin(self) -> None:
        keys = self._chain()[0][:1]
        self._client.pin(keys)
        self._client.pin(keys, pinned=False)

    def write_record(self, number: int | None = None) -> None:
        name = b"%d" % (self._random.randrange(RECORDS) if number is None else number)
        manifest = self._random.randbytes(32)
        self._client.write_record(name, manifest, _record_blocks(manifest))

    def read_record(self, number: int | None = None) -> bool:
        """Tells whether it was whole. It may have been replaced meanwhile."""
        name = b"%d" % (self._random.randrange(RECORDS) if number is None else number)
        records = [record for record in self._client.list_records() if record.name == name]
        if not records:
            self._fault(f"the record {name!r} is lost")
            return False
        blocks = _record_blocks(records[0].manifest)
        return self._get(records[0].keys, blocks) == len(blocks)

    def _chain(self) -> tuple[list[bytes], int]:
        """Some chains are far more popular than others, and a few tails are new for ever."""
        number = int(CHAINS * self._random.random() ** 3)
        tokens = list(range(1 + self._random.randrange(12)))
        if self._random.random() < 0.2:
            tokens[-1] = self._random.randrange(1 << 31)
        root = kvkeep.root_key({"chain": str(number)})
        return kvkeep.chain_keys(root, tokens, 1), BLOCK_BYTES[number % len(BLOCK_BYTES)]

    def _get(
        self,
        keys: list[bytes],
        blocks: list[bytes] | list[bytearray],
        client: kvkeep.Client | None = None,
    ) -> int:
        copies = [bytearray(len(block)) for block in blocks]
        sizes = (client or self._client).get(keys, copies)
        for key, size, copy, block in zip(keys, sizes, copies, blocks, strict=True):
            if size and (size != len(block) or copy != block):
                self._fault(f"the block {key.hex()} came back wrong")
        self._counts[Count.CHECKED_BYTES] += sum(sizes)
        return sum(map(bool, sizes))

    def _fault(self, message: str) -> None:
        print(message, flush=True)
        self._counts[Count.FAULTS] += 1


def _record_blocks(manifest: bytes) -> list[bytes]:
    return [content(kvkeep.next_key(manifest, [n]), 200_000) for n in range(1 + manifest[0] % 4)]
