"""Transfers whose bytes travel in the RPC. They append results as those of _shared do."""

from collections.abc import Iterator, Sequence
from itertools import chain as joined

from kvkeep._buffers import Block, checksum, copy_block, size_of, views_of
from kvkeep._connection import Connection, SidecarError
from kvkeep._wire import DAMAGED, NewChain, batches, chunks, successes
from kvkeep.keys import NO_PARENT
from kvkeep.v1 import sidecar_pb2 as pb

# A whole call has one deadline, so it must be short even on a slow network.
_CALL_BYTES = 16 << 20


class _Responses:
    def __init__(self, messages: Iterator[pb.GetResponse]) -> None:
        self._messages = messages
        self._rest = memoryview(b"")

    def next(self) -> pb.GetResponse:
        for message in self._messages:
            return message
        raise SidecarError("INTERNAL", "the server sent too few blocks")

    def data(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            self._rest = self._rest or memoryview(self.next().data)
            taken, self._rest = self._rest[:size], self._rest[size:]
            size -= len(taken)
            yield taken


def get(
    connection: Connection,
    keys: Sequence[bytes],
    buffers: Sequence[Block],
    sizes: list[int],
) -> None:
    room = list(map(size_of, buffers))
    for batch in batches(room, _CALL_BYTES):
        with connection.judging():
            call = connection.method("Get")(pb.Keys(keys=b"".join(keys[batch])))
            responses = _Responses(call)
            while len(sizes) < batch.stop:
                found = responses.next().found
                for size, expected in zip(found.sizes, found.checksums, strict=True):
                    index, data = len(sizes), list(responses.data(size))
                    if not 0 < size <= room[index]:
                        sizes.append(0)
                        continue
                    good = copy_block(keys[index], data, views_of(buffers[index])) == expected
                    sizes.append(size if good else DAMAGED)
            call.code()  # Waits for the call's end; dropping it sooner would cancel it.


def put(
    connection: Connection,
    chain: NewChain,
    blocks: Sequence[Block],
    stored: list[bool],
) -> None:
    for batch in batches(chain.sizes, _CALL_BYTES):
        checksums = list(map(checksum, chain.keys[batch], blocks[batch]))
        first = pb.PutRequest(blocks=chain.message(batch, checksums))
        data = (pb.PutRequest(data=chunk) for chunk in chunks(blocks[batch]))
        stored += successes(connection.call("Put", joined([first], data)), len(checksums))


def record_steps(
    name: bytes, manifest: bytes, blocks: Sequence[Block]
) -> Iterator[pb.WriteRecordRequest]:
    yield pb.WriteRecordRequest(name=name)
    sizes = list(map(size_of, blocks))
    for batch in batches(sizes, _CALL_BYTES):
        checksums = [checksum(NO_PARENT, block) for block in blocks[batch]]
        yield pb.WriteRecordRequest(add=pb.RecordBlocks(sizes=sizes[batch], checksums=checksums))
        yield from (pb.WriteRecordRequest(data=chunk) for chunk in chunks(blocks[batch]))
    yield pb.WriteRecordRequest(commit=manifest)
