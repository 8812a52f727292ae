"""Named contexts on a server: compress, list and generate. docs/endpoint.md shows their use."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kvkeep._wire import CHUNK_BYTES
from kvkeep.client import Client
from kvkeep.v1 import contexts_pb2 as pb


class Context(NamedTuple):
    name: str
    model: str
    policy: str
    tokens: int
    files: int
    chunks: int  # Not 0 if it is beyond the model's window.
    bytes: int
    full_bytes: int
    kl: float
    created: int  # Seconds since 1970.


class Compressed(NamedTuple):
    context: Context
    skipped: dict[str, str]  # Labels, and why those files were left out.
    fallback_reason: str  # Why the server's certificate gave the full cache.


class Answer(NamedTuple):
    text: str
    cut_short: bool  # By max_tokens or the model's window.
    prompt_tokens: int
    cached_tokens: int
    answer_tokens: int
    policy: str
    certificate: str  # The id of the one that vouches for this answer, or empty.
    fallback_reason: str
    files: list[str]  # Of the chunks that were read, the best first.


def _context(info: pb.ContextInfo) -> Context:
    name = bytes(info.name).decode(errors="surrogateescape")
    return Context(name, *(getattr(info, field) for field in Context._fields[1:]))


def _pieces(files: Mapping[str, str | bytes]) -> Iterator[pb.SentFile]:
    for label, text in files.items():
        if not label:
            raise ValueError("a file's label is empty")
        data = text.encode() if isinstance(text, str) else text
        yield pb.SentFile(label=label, text=data[:CHUNK_BYTES])
        for start in range(CHUNK_BYTES, len(data), CHUNK_BYTES):
            yield pb.SentFile(text=data[start : start + CHUNK_BYTES])


class Generation:
    """Iterate over it for the text as it is written, or call result(). Dropping it cancels it."""

    def __init__(self, responses: Iterator[pb.GenerateResponse]) -> None:
        self._responses = responses
        self._pieces: list[str] = []
        self._end: pb.Ending | None = None

    def __iter__(self) -> Iterator[str]:
        for response in self._responses:
            if response.HasField("end"):
                self._end = response.end
            else:
                self._pieces.append(response.text)
                yield response.text

    def result(self) -> Answer:
        """Waits for the end, and gives the whole text."""
        for _ in self:
            pass
        if self._end is None:
            raise RuntimeError("this generation has already failed")
        fields = {field: getattr(self._end, field) for field in Answer._fields[1:]}
        fields["files"] = list(self._end.files)
        return Answer("".join(self._pieces), **fields)


class ContextClient(Client):
    """A Client with the calls of contexts.proto. They have no deadline, and raise SidecarError."""

    def compress(
        self,
        name: str,
        files: Mapping[str, str | bytes],
        *,
        model: str = "",
        policy: str = "",
        ratio: float = 0,
    ) -> Compressed:
        """Makes a context of `files`, labels with their text, and replaces any of that name.

        `model` is one of the server's --model values, by default the first.
        """
        requests = [pb.CompressRequest(name=name, model=model, policy=policy, ratio=ratio)]
        requests += (pb.CompressRequest(files=[piece]) for piece in _pieces(files))
        requests[-1].last = True
        connection = self._connect()
        with connection.judging():
            call = connection.open("Contexts/Compress", "stream_unary", pb.CompressResponse)
            response = call(iter(requests))
        context = _context(response.context)
        return Compressed(context, dict(response.skipped), response.fallback_reason)

    def contexts(self) -> list[Context]:
        """Those that can be answered from, by name."""
        return list(map(_context, self._stream("List", pb.ListContextsRequest(), pb.ContextInfo)))

    def generate(
        self,
        model: str,
        prompt: str | Sequence[Mapping[str, str]],
        *,
        max_tokens: int = 0,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> Generation:
        """`model` names a context or a plain model. `prompt` is a question to the one and raw text
        to the other, or else messages, each with a role and a content.

        The request is sent when the result is first read.
        """
        request = pb.GenerateRequest(
            model=model,
            prompt=prompt if isinstance(prompt, str) else "",
            turns=[] if isinstance(prompt, str) else [pb.Turn(**turn) for turn in prompt],
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            stop=[stop] if isinstance(stop, str) else stop,
        )
        return Generation(self._stream("Generate", request, pb.GenerateResponse))

    def _stream(self, method: str, request: object, response_type: type) -> Iterator[Any]:
        connection = self._connect()
        with connection.judging():
            call = connection.open(f"Contexts/{method}", "unary_stream", response_type)(request)
            try:
                yield from call
            finally:
                call.cancel()
