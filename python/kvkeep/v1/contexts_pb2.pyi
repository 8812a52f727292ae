from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CompressRequest(_message.Message):
    __slots__ = ["files", "last", "model", "name", "policy", "ratio"]
    FILES_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    RATIO_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[SentFile]
    last: bool
    model: str
    name: str
    policy: str
    ratio: float
    def __init__(self, name: _Optional[str] = ..., model: _Optional[str] = ..., policy: _Optional[str] = ..., ratio: _Optional[float] = ..., files: _Optional[_Iterable[_Union[SentFile, _Mapping]]] = ..., last: bool = ...) -> None: ...

class CompressResponse(_message.Message):
    __slots__ = ["context", "fallback_reason", "skipped"]
    class SkippedEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_REASON_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    context: ContextInfo
    fallback_reason: str
    skipped: _containers.ScalarMap[str, str]
    def __init__(self, context: _Optional[_Union[ContextInfo, _Mapping]] = ..., skipped: _Optional[_Mapping[str, str]] = ..., fallback_reason: _Optional[str] = ...) -> None: ...

class ContextInfo(_message.Message):
    __slots__ = ["bytes", "chunks", "created", "files", "full_bytes", "kl", "model", "name", "policy", "tokens"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    FULL_BYTES_FIELD_NUMBER: _ClassVar[int]
    KL_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    chunks: int
    created: int
    files: int
    full_bytes: int
    kl: float
    model: str
    name: bytes
    policy: str
    tokens: int
    def __init__(self, name: _Optional[bytes] = ..., model: _Optional[str] = ..., policy: _Optional[str] = ..., tokens: _Optional[int] = ..., files: _Optional[int] = ..., chunks: _Optional[int] = ..., bytes: _Optional[int] = ..., full_bytes: _Optional[int] = ..., kl: _Optional[float] = ..., created: _Optional[int] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ["answer_tokens", "cached_tokens", "certificate", "cut_short", "fallback_reason", "files", "policy", "prompt_tokens"]
    ANSWER_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    CUT_SHORT_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_REASON_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    answer_tokens: int
    cached_tokens: int
    certificate: str
    cut_short: bool
    fallback_reason: str
    files: _containers.RepeatedScalarFieldContainer[str]
    policy: str
    prompt_tokens: int
    def __init__(self, cut_short: bool = ..., prompt_tokens: _Optional[int] = ..., cached_tokens: _Optional[int] = ..., answer_tokens: _Optional[int] = ..., policy: _Optional[str] = ..., certificate: _Optional[str] = ..., fallback_reason: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ...) -> None: ...

class GenerateRequest(_message.Message):
    __slots__ = ["max_tokens", "model", "prompt", "seed", "stop", "temperature", "top_k", "top_p", "turns"]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    max_tokens: int
    model: str
    prompt: str
    seed: int
    stop: _containers.RepeatedScalarFieldContainer[str]
    temperature: float
    top_k: int
    top_p: float
    turns: _containers.RepeatedCompositeFieldContainer[Turn]
    def __init__(self, model: _Optional[str] = ..., turns: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ..., prompt: _Optional[str] = ..., max_tokens: _Optional[int] = ..., temperature: _Optional[float] = ..., top_k: _Optional[int] = ..., top_p: _Optional[float] = ..., seed: _Optional[int] = ..., stop: _Optional[_Iterable[str]] = ...) -> None: ...

class GenerateResponse(_message.Message):
    __slots__ = ["end", "text"]
    END_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    end: Ending
    text: str
    def __init__(self, text: _Optional[str] = ..., end: _Optional[_Union[Ending, _Mapping]] = ...) -> None: ...

class ListContextsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class SentFile(_message.Message):
    __slots__ = ["label", "text"]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    label: str
    text: bytes
    def __init__(self, label: _Optional[str] = ..., text: _Optional[bytes] = ...) -> None: ...

class Turn(_message.Message):
    __slots__ = ["content", "role"]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    content: str
    role: str
    def __init__(self, role: _Optional[str] = ..., content: _Optional[str] = ...) -> None: ...
