"""The client of a KVKeep sidecar."""

from kvkeep._buffers import Block
from kvkeep._connection import SidecarError
from kvkeep._hold import Hold
from kvkeep._pages import PagedBlock
from kvkeep._strided import HostPages, Strided
from kvkeep._tiles import Tiles
from kvkeep.client import Client, Record
from kvkeep.contexts import ContextClient
from kvkeep.keys import NO_PARENT, chain_keys, next_key, root_key

__all__ = [
    "NO_PARENT",
    "Block",
    "Client",
    "ContextClient",
    "Hold",
    "HostPages",
    "PagedBlock",
    "Record",
    "SidecarError",
    "Strided",
    "Tiles",
    "chain_keys",
    "next_key",
    "root_key",
]
