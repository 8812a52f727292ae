"""Asks an unmodified llama-server about a slot file's context. See docs/portable.md."""

import hashlib
import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from kvkeep.portable import Description, Encode, PortableError, map_file, reading

_END = b"kvkeep-slot\n"
_HASH_BYTES = 32


def read_slot(path: str | os.PathLike[str]) -> Description:
    """Of a file from `kvkeep export --format llama.cpp`, whose checksum it verifies."""
    with reading(path, "llama.cpp"):
        file = map_file(path)
        if file[-len(_END) :] != _END:
            raise ValueError("it has no description")
        hashed = file[: -len(_END) - _HASH_BYTES]
        if hashlib.sha256(hashed).digest() != file[len(hashed) : -len(_END)]:
            raise PortableError("it is damaged, so export it again")
        length = int.from_bytes(hashed[-8:], "little")
        return Description.parse(bytes(hashed[-8 - length : -8]))


def check_gguf(description: Description, path: str | os.PathLike[str]) -> None:
    """Compares the tensors that aren't quantized, which the norms never are."""
    import gguf
    import numpy as np

    def refuse(difference: str) -> PortableError:
        return PortableError(
            f"the context {description.name!r} was made with {description.model}, and {path} has "
            f"{difference}"
        )

    reader = gguf.GGUFReader(path)
    family = reader.fields["general.architecture"].contents()
    if family != description.family:
        raise refuse(f"the architecture {family}")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], description.layers)
    samples = {
        names.get_name(name, try_suffixes=(".weight", ".bias")): numbers
        for name, numbers in description.weight_samples.items()
    }
    roundings = {"F32": 0.0, "F16": 2.0**-11, "BF16": 2.0**-8}
    for tensor in reader.tensors:
        rounding = roundings.get(tensor.tensor_type.name)
        # The converter reorders a Llama's rows of queries and keys, but for the first.
        moved = family == "llama" and tensor.name.endswith(("attn_q.bias", "attn_k.bias"))
        if rounding is None or moved or tensor.name not in samples:
            continue
        theirs = samples[tensor.name]
        row = gguf.dequantize(np.atleast_2d(tensor.data)[0], tensor.tensor_type)
        if not np.allclose(row[: len(theirs)], theirs, rtol=rounding, atol=2.0**-24):
            raise refuse(f"other weights in {tensor.name}")


class Context:
    """A slot file in the server's --slot-save-path. One question at a time for each slot."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        encode: Encode,
        url: str = "http://127.0.0.1:8080",
        *,
        slot: int = 0,
        api_key: str | None = None,
        gguf: str | os.PathLike[str] | None = None,
        timeout: float = 600,
    ) -> None:
        """`encode` is from text_encoder(). `gguf` is the server's model file, if the path that the
        server gives doesn't lead there from here. Raises PortableError if it has other weights.

        A server that is silent for `timeout` seconds, as it is until a whole answer is written,
        raises TimeoutError.
        """
        self.description = read_slot(path)
        self._name = Path(path).name
        self._encode = encode
        self._url = url.rstrip("/")
        self._slot = slot
        self._timeout = timeout
        # A proxy that is set for downloads must not get the key and the questions.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._headers = {"Content-Type": "application/json"}
        if api_key is not None:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._served = self._call("/props")["model_path"]
        self._gguf = gguf or self._served
        self._checked_change_ns: int | None = None
        self._check_server()

    def ask(self, question: str, **options: Any) -> dict[str, Any]:
        """The reply of /completion, which takes `options`. Its "content" is the answer.

        Raises PortableError, and gives no answer, unless the server reused every entry.
        """
        self._check_server()
        try:
            self._call(f"/slots/{self._slot}?action=restore", {"filename": self._name})
        except PortableError as error:
            raise PortableError(
                f"{error}. If {self._name} is in its --slot-save-path, save a slot there and give "
                "that to `kvkeep export --like`, which matches its settings or names its version"
            ) from None
        ids = self.description.ids
        prompt = ids + self.description.question_ids(question, self._encode)
        # Shifting the context must not drop entries.
        fixed = {"id_slot": self._slot, "cache_prompt": True, "n_keep": len(ids), "stream": False}
        reply: dict[str, Any] = self._call("/completion", options | fixed | {"prompt": prompt})
        reused = reply["timings"]["cache_n"]
        if self.description.placeholders and reused < len(ids):
            self._call(f"/slots/{self._slot}?action=erase", {})
            raise PortableError(
                f"the server reused {reused} of the context's {len(ids)} entries, so its answer "
                f"is void; did another client take slot {self._slot}?"
            )
        return reply

    def _check_server(self) -> None:
        """It may have restarted since the last question, also with new weights at the same path."""
        if (served := self._call("/props")["model_path"]) != self._served:
            raise PortableError(f"the server now has {served}, and no longer {self._served}")
        if self._call("/lora-adapters"):
            raise PortableError("the server has adapters, and the context was made without them")
        if (change_ns := os.stat(self._gguf).st_ctime_ns) != self._checked_change_ns:
            check_gguf(self.description, self._gguf)
            self._checked_change_ns = change_ns

    def _call(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data, self._headers)
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            cause = error.read().decode(errors="replace")
            raise PortableError(f"the server refused {path}: {cause}") from None
        except OSError as error:
            # urllib wraps the errors of connecting and sending, but not those of reading.
            if isinstance(getattr(error, "reason", error), TimeoutError):
                raise TimeoutError(
                    f"{request.full_url} gave no answer within {self._timeout:g} s"
                ) from None
            raise
