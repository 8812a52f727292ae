"""Reads the files of `kvkeep export --format`, as docs/portable.md defines them."""

import hashlib
import json
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

VERSION = 1

Encode = Callable[[str], list[int]]


class PortableError(ValueError):
    """A file is damaged or too new, or an engine can't use it."""


@dataclass(frozen=True)
class Description:
    """All of an exported context but its keys and values."""

    name: str
    policy: str
    tokens: int  # Of the original prompt.
    model: str
    family: str
    layers: int
    kv_heads: int
    head_size: int
    weights: str  # What kvkeep.weights.weights_digest() gives for the model's folder, in hex.
    weight_samples: dict[str, list[float]]  # The first few numbers of each tensor.
    rope_frequencies: list[float]
    rope_gain: float
    ids: list[int]  # One for each entry.
    placeholders: bool  # If so, `ids` are no text, and an engine must never compute them.
    before_question: str
    trims_question: bool
    after_question: list[int]
    stop_ids: list[int]

    @staticmethod
    def parse(text: str | bytes) -> "Description":
        values = json.loads(text)
        if values["version"] != VERSION:
            raise PortableError(
                f"it has portable version {values['version']}, and this package reads {VERSION}"
            )
        return Description(**{field.name: values[field.name] for field in fields(Description)})

    def question_ids(self, question: str, encode: Encode) -> list[int]:
        """What follows `ids`, up to the answer's first token. text_encoder() gives an `encode`."""
        text = self.before_question + question
        return encode(text.rstrip() if self.trims_question else text) + self.after_question


@dataclass(frozen=True)
class PortableContext:
    """Each layer's keys and values are the bytes of bfloat16 [kv_heads, len(ids), head_size]."""

    description: Description
    checksum: bytes  # Of all that the file holds.
    keys: list[memoryview]
    values: list[memoryview]


def map_file(path: str | os.PathLike[str]) -> memoryview:
    """Writable, as torch.frombuffer() wants it, but no write reaches the file."""
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


@contextmanager
def reading(path: str | os.PathLike[str], export_format: str) -> Iterator[None]:
    """Turns any fault in a file's bytes into a PortableError that names the file."""
    try:
        yield
    except PortableError as error:
        raise PortableError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError) as error:
        raise PortableError(
            f"{path}: it is not a whole file from `kvkeep export --format {export_format}`"
        ) from error


def read_context(path: str | os.PathLike[str]) -> PortableContext:
    """Reads a safetensors export into memory, and verifies its checksum."""
    with reading(path, "safetensors"):
        file = map_file(path)
        start = 8 + int.from_bytes(file[:8], "little")
        if start > len(file):
            raise ValueError("the header is cut off")
        metadata = json.loads(bytes(file[8:start]))["__metadata__"]
        description = Description.parse(metadata["kvkeep"])
        # A mapping would follow the file, were it overwritten after the check.
        data = memoryview(bytearray(file[start:]))
        checksum = hashlib.sha256(data)
        checksum.update(metadata["kvkeep"].encode())
        if checksum.hexdigest() != metadata["sha256"]:
            raise PortableError("it is damaged or cut off, so export it again")
    size = 2 * description.kv_heads * len(description.ids) * description.head_size
    tensors = [data[at : at + size] for at in range(0, len(data), size)]
    return PortableContext(description, checksum.digest(), tensors[0::2], tensors[1::2])


def text_encoder(tokenizer_file: str | os.PathLike[str]) -> Encode:
    """Encodes as KVKeep does: by every step of tokenizer.json, and with no control tokens."""
    from tokenizers import Tokenizer

    steps = json.loads(Path(tokenizer_file).read_bytes())
    steps |= {"added_tokens": [], "post_processor": None, "truncation": None, "padding": None}
    tokenizer = Tokenizer.from_str(json.dumps(steps))
    return lambda text: list(tokenizer.encode(text).ids)
