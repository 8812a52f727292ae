"""For pages_test.cc: copies a page from one allocation to the other through the store, and dies."""

import os
import signal
import sys

import kvkeep
from kvkeep.engines.movers import GpuLayer, IpcMover

address, page_bytes, *handles = sys.argv[1:]
keys = kvkeep.chain_keys(kvkeep.root_key({}), [1, 2], 1)
source = kvkeep.PagedBlock([(0, 16)], int(page_bytes))
target = kvkeep.PagedBlock([(1, 32)], int(page_bytes))

client = kvkeep.Client(address, deadline=300)
handles = list(map(bytes.fromhex, handles))

# The vLLM connector's way, with a layer in each allocation. Page 0 is the C++ test's.
layers = [GpuLayer(handle, 16, int(page_bytes)) for handle in handles]
mover, key = IpcMover(client, layers, int(page_bytes)), kvkeep.root_key({"mover": "1"})
block, copy = os.urandom(2 * int(page_bytes)), bytearray(2 * int(page_bytes))
assert client.put([key], [block]) == [True]
assert mover.load([key, keys[1]], [2, 3]) == [True, False]
mover.save([key[::-1]], [2], key)
assert client.get([key[::-1]], [copy]) == [len(copy)] and copy == block

client.register_pages(handles)
assert client.put_pages(keys[:1], [source]) == [True]
assert client.get_pages(keys, [target, source]) == [True, False]
assert client.stats()["engine_allocations"] == 2
os.kill(os.getpid(), signal.SIGKILL)
