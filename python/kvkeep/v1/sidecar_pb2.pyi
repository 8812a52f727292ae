from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

CODE_ABORTED: Code
CODE_DAMAGED: Code
CODE_EXHAUSTED: Code
CODE_INVALID: Code
CODE_IO: Code
CODE_NOT_FOUND: Code
CODE_UNSPECIFIED: Code
CODE_UNSUPPORTED: Code
DESCRIPTOR: _descriptor.FileDescriptor

class ClearRequest(_message.Message):
    __slots__ = ["pinned_too"]
    PINNED_TOO_FIELD_NUMBER: _ClassVar[int]
    pinned_too: bool
    def __init__(self, pinned_too: bool = ...) -> None: ...

class Count(_message.Message):
    __slots__ = ["blocks"]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: int
    def __init__(self, blocks: _Optional[int] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Failure(_message.Message):
    __slots__ = ["code", "index", "message"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: Code
    index: int
    message: str
    def __init__(self, index: _Optional[int] = ..., code: _Optional[_Union[Code, str]] = ..., message: _Optional[str] = ...) -> None: ...

class Found(_message.Message):
    __slots__ = ["checksums", "failures", "sizes"]
    CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    checksums: _containers.RepeatedScalarFieldContainer[int]
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., checksums: _Optional[_Iterable[int]] = ..., failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ...) -> None: ...

class GetPagesRequest(_message.Message):
    __slots__ = ["keys", "pages", "sizes"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    keys: bytes
    pages: Pages
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, keys: _Optional[bytes] = ..., sizes: _Optional[_Iterable[int]] = ..., pages: _Optional[_Union[Pages, _Mapping]] = ...) -> None: ...

class GetResponse(_message.Message):
    __slots__ = ["data", "found"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    found: Found
    def __init__(self, found: _Optional[_Union[Found, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class GetTilesRequest(_message.Message):
    __slots__ = ["keys", "staged", "tiles"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    STAGED_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    keys: bytes
    staged: Staged
    tiles: Tiles
    def __init__(self, keys: _Optional[bytes] = ..., staged: _Optional[_Union[Staged, _Mapping]] = ..., tiles: _Optional[_Union[Tiles, _Mapping]] = ...) -> None: ...

class HoldRequest(_message.Message):
    __slots__ = ["keys", "session"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    keys: bytes
    session: int
    def __init__(self, session: _Optional[int] = ..., keys: _Optional[bytes] = ...) -> None: ...

class HoldResponse(_message.Message):
    __slots__ = ["blocks", "lease"]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    blocks: int
    lease: int
    def __init__(self, lease: _Optional[int] = ..., blocks: _Optional[int] = ...) -> None: ...

class Keys(_message.Message):
    __slots__ = ["keys"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: bytes
    def __init__(self, keys: _Optional[bytes] = ...) -> None: ...

class LeaseRequest(_message.Message):
    __slots__ = ["keys", "release", "session"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    keys: bytes
    release: int
    session: int
    def __init__(self, session: _Optional[int] = ..., keys: _Optional[bytes] = ..., release: _Optional[int] = ...) -> None: ...

class LeaseResponse(_message.Message):
    __slots__ = ["extent_offsets", "extent_sizes", "found", "lease"]
    EXTENT_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    EXTENT_SIZES_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    extent_offsets: _containers.RepeatedScalarFieldContainer[int]
    extent_sizes: _containers.RepeatedScalarFieldContainer[int]
    found: Found
    lease: int
    def __init__(self, lease: _Optional[int] = ..., found: _Optional[_Union[Found, _Mapping]] = ..., extent_offsets: _Optional[_Iterable[int]] = ..., extent_sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class Name(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    def __init__(self, name: _Optional[bytes] = ...) -> None: ...

class NewBlocks(_message.Message):
    __slots__ = ["checksums", "keys", "parents", "partial", "run_after", "run_before", "sizes", "wait_for_disk"]
    CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PARENTS_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    RUN_AFTER_FIELD_NUMBER: _ClassVar[int]
    RUN_BEFORE_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    WAIT_FOR_DISK_FIELD_NUMBER: _ClassVar[int]
    checksums: _containers.RepeatedScalarFieldContainer[int]
    keys: bytes
    parents: bytes
    partial: _containers.RepeatedScalarFieldContainer[int]
    run_after: int
    run_before: int
    sizes: _containers.RepeatedScalarFieldContainer[int]
    wait_for_disk: bool
    def __init__(self, keys: _Optional[bytes] = ..., parents: _Optional[bytes] = ..., sizes: _Optional[_Iterable[int]] = ..., checksums: _Optional[_Iterable[int]] = ..., partial: _Optional[_Iterable[int]] = ..., wait_for_disk: bool = ..., run_before: _Optional[int] = ..., run_after: _Optional[int] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ["failures"]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    def __init__(self, failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ...) -> None: ...

class Pages(_message.Message):
    __slots__ = ["allocations", "offsets", "page_bytes", "session"]
    ALLOCATIONS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    PAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    allocations: _containers.RepeatedScalarFieldContainer[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    page_bytes: _containers.RepeatedScalarFieldContainer[int]
    session: int
    def __init__(self, session: _Optional[int] = ..., page_bytes: _Optional[_Iterable[int]] = ..., allocations: _Optional[_Iterable[int]] = ..., offsets: _Optional[_Iterable[int]] = ...) -> None: ...

class PinRequest(_message.Message):
    __slots__ = ["keys", "pinned"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    keys: bytes
    pinned: bool
    def __init__(self, keys: _Optional[bytes] = ..., pinned: bool = ...) -> None: ...

class PutPagesRequest(_message.Message):
    __slots__ = ["blocks", "pages"]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    blocks: NewBlocks
    pages: Pages
    def __init__(self, blocks: _Optional[_Union[NewBlocks, _Mapping]] = ..., pages: _Optional[_Union[Pages, _Mapping]] = ...) -> None: ...

class PutRequest(_message.Message):
    __slots__ = ["blocks", "data"]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    blocks: NewBlocks
    data: bytes
    def __init__(self, blocks: _Optional[_Union[NewBlocks, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class PutStagedRequest(_message.Message):
    __slots__ = ["blocks", "staged", "tiles"]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    STAGED_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    blocks: NewBlocks
    staged: Staged
    tiles: Tiles
    def __init__(self, blocks: _Optional[_Union[NewBlocks, _Mapping]] = ..., staged: _Optional[_Union[Staged, _Mapping]] = ..., tiles: _Optional[_Union[Tiles, _Mapping]] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ["commit_id", "keys", "manifest", "name", "sizes"]
    COMMIT_ID_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    commit_id: int
    keys: bytes
    manifest: bytes
    name: bytes
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[bytes] = ..., manifest: _Optional[bytes] = ..., keys: _Optional[bytes] = ..., sizes: _Optional[_Iterable[int]] = ..., commit_id: _Optional[int] = ...) -> None: ...

class RecordBlocks(_message.Message):
    __slots__ = ["checksums", "sizes", "staged"]
    CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    STAGED_FIELD_NUMBER: _ClassVar[int]
    checksums: _containers.RepeatedScalarFieldContainer[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    staged: Staged
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., checksums: _Optional[_Iterable[int]] = ..., staged: _Optional[_Union[Staged, _Mapping]] = ...) -> None: ...

class RegisterPagesRequest(_message.Message):
    __slots__ = ["ipc_handles", "session"]
    IPC_HANDLES_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    ipc_handles: _containers.RepeatedScalarFieldContainer[bytes]
    session: int
    def __init__(self, session: _Optional[int] = ..., ipc_handles: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ["lease", "session"]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    lease: int
    session: int
    def __init__(self, session: _Optional[int] = ..., lease: _Optional[int] = ...) -> None: ...

class Staged(_message.Message):
    __slots__ = ["offsets", "session", "window_starts"]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    WINDOW_STARTS_FIELD_NUMBER: _ClassVar[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    session: int
    window_starts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, session: _Optional[int] = ..., offsets: _Optional[_Iterable[int]] = ..., window_starts: _Optional[_Iterable[int]] = ...) -> None: ...

class StatsResponse(_message.Message):
    __slots__ = ["io_path", "values"]
    class ValuesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    IO_PATH_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    io_path: str
    values: _containers.ScalarMap[str, int]
    def __init__(self, values: _Optional[_Mapping[str, int]] = ..., io_path: _Optional[str] = ...) -> None: ...

class Tiles(_message.Message):
    __slots__ = ["axes", "dtype", "policy", "sizes", "transposed_keys"]
    AXES_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSED_KEYS_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedScalarFieldContainer[str]
    dtype: str
    policy: str
    sizes: _containers.RepeatedScalarFieldContainer[int]
    transposed_keys: bool
    def __init__(self, policy: _Optional[str] = ..., dtype: _Optional[str] = ..., axes: _Optional[_Iterable[str]] = ..., sizes: _Optional[_Iterable[int]] = ..., transposed_keys: bool = ...) -> None: ...

class TilesResponse(_message.Message):
    __slots__ = ["namespace_key", "stored_bytes"]
    NAMESPACE_KEY_FIELD_NUMBER: _ClassVar[int]
    STORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    namespace_key: bytes
    stored_bytes: int
    def __init__(self, namespace_key: _Optional[bytes] = ..., stored_bytes: _Optional[int] = ...) -> None: ...

class WriteRecordRequest(_message.Message):
    __slots__ = ["add", "commit", "data", "name"]
    ADD_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    add: RecordBlocks
    commit: bytes
    data: bytes
    name: bytes
    def __init__(self, name: _Optional[bytes] = ..., add: _Optional[_Union[RecordBlocks, _Mapping]] = ..., data: _Optional[bytes] = ..., commit: _Optional[bytes] = ...) -> None: ...

class Code(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
