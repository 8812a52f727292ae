import random

from kvkeep._wire import CHUNK_BYTES, chunks


def test_pieces_of_any_size_travel_in_full_chunks():
    draw = random.Random(0)
    sizes = [1, 4096, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 5]
    for _ in range(50):
        blocks = [
            [draw.randbytes(size) for size in draw.choices(sizes, k=draw.randint(1, 3))]
            for _ in range(draw.randint(1, 3))
        ]
        *full, last = chunks(blocks)
        assert b"".join([*full, last]) == b"".join(b"".join(block) for block in blocks)
        assert all(len(chunk) == CHUNK_BYTES for chunk in full) and 0 < len(last) <= CHUNK_BYTES
