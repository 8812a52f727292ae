"""The keys of a request's blocks."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from kvkeep import next_key, root_key
from kvkeep.engines.identity import folder_digest, last_change_ns, model_folder
from kvkeep.engines.settings import Unsupported

_log = logging.getLogger("kvkeep")


def rank_keys(rank: bytes, keys: Iterable[bytes]) -> list[bytes]:
    """Binds keys to one worker's share of the heads and layers, and to its layout."""
    return [hashlib.sha256(rank + key).digest() for key in keys]


class Adapters:
    """The digests of LoRA adapters.

    vLLM's workers know an adapter by its id, and its own prefix cache by its name and path. Once
    either has stood for two versions of the files, there is no telling whose KV a page holds.
    """

    def __init__(self, start_ns: int) -> None:
        self._start_ns = start_ns
        self._secret = os.urandom(16)
        self._versions: dict[object, tuple[Path, int] | None] = {}
        self._digest_of = cache(lambda folder, change_ns: folder_digest(folder))

    def digest(self, adapter: Any) -> bytes | None:
        """None if its requests must not be cached."""
        names = [adapter.lora_int_id, (adapter.lora_name, adapter.lora_path)]
        try:
            folder = model_folder(adapter.lora_path)
            change_ns = last_change_ns(folder)
            version = folder, change_ns
            known = {self._versions.setdefault(name, version) for name in names}
            if known == {version}:
                digest = self._digest_of(*version)
                if change_ns <= self._start_ns:
                    return digest
                # The workers may have read the files before that change, so no other id or engine
                # may take this KV for theirs.
                number = str(adapter.lora_int_id)
                return root_key({"files": digest, "engine": self._secret, "id": number})
        except (OSError, Unsupported):
            return None
        if None not in known:
            _log.warning("KVKeep: the adapter %s changed, so it is not cached", adapter.lora_name)
        self._versions |= dict.fromkeys(names)
        return None


class Chain:
    """A key for each full block of a request, as it grows."""

    def __init__(self, root: bytes, request: Any, block_tokens: int) -> None:
        self._lineage = [root]
        self._request = request
        self._block_tokens = block_tokens

    def keys(self, first: int, end: int) -> list[bytes]:
        """Block -1 stands for the root, which is the first block's parent."""
        for block in range(len(self._lineage) - 1, end):
            start, stop = block * self._block_tokens, (block + 1) * self._block_tokens
            tokens = self._request.all_token_ids[start:stop]
            self._lineage.append(next_key(self._lineage[-1], tokens, self._media(start, stop)))
        return self._lineage[first + 1 : end + 1]

    def _media(self, start: int, stop: int) -> bytes:
        """Of the images and the like that begin there. Later blocks inherit them by the chain."""
        begun = [
            (item.identifier, item.mm_position.offset, item.mm_position.length)
            for item in self._request.mm_features
            if start <= item.mm_position.offset < stop
        ]
        return json.dumps(begun).encode() if begun else b""


class Chains:
    """Starts each request's chain."""

    def __init__(self, model: bytes, block_tokens: int, start_ns: int, hashes_media: bool) -> None:
        """The engine loaded nothing before `start_ns`. Unless it `hashes_media`, it counts them."""
        self.block_tokens = block_tokens
        self._model = model
        self._adapters = Adapters(start_ns)
        self._hashes_media = hashes_media

    def of(self, request: Any) -> Chain | None:
        """None if its KV depends on more than keys can cover."""
        # A streaming session rewrites its own tokens.
        if request.prompt_embeds is not None or request.resumable:
            return None
        if request.mm_features and not self._hashes_media:
            return None
        namespace = {"model": self._model}
        if request.cache_salt:
            namespace["salt"] = request.cache_salt.encode(errors="surrogatepass")
        if request.lora_request:
            if (digest := self._adapters.digest(request.lora_request)) is None:
                return None
            namespace["adapter"] = digest
        return Chain(root_key(namespace), request, self.block_tokens)

    def forget_weights(self) -> None:
        """Later chains have keys of this process's own."""
        self._model = root_key({"model": self._model, "reset": os.urandom(16)})
