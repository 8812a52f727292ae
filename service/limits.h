// The limits of the wire, beside those of blocks and records in kvstore/store.h.
#pragma once

#include <cstddef>

namespace kvkeep {

// A larger message is RESOURCE_EXHAUSTED, before any of it is parsed.
inline constexpr size_t kMaxMessageBytes = size_t{4} << 20;
// So is a call beyond this many at once.
inline constexpr int kMaxRunningCalls = 256;

// A request past these is INVALID_ARGUMENT. The clients split larger batches.
inline constexpr size_t kMaxBatchKeys = 8192;
inline constexpr size_t kMaxBatchPages = size_t{1} << 18;
inline constexpr size_t kMaxAllocations = 4096;

inline constexpr size_t kMaxSessions = 512;
inline constexpr size_t kMaxStagingBytes = size_t{1} << 30;
// One more lease ends the session's oldest.
inline constexpr size_t kMaxSessionLeases = 1024;

// For quantizing and expanding. The other cores are the engines'.
inline constexpr int kMaxTileThreads = 8;

// What all streams together may hold of blocks that are still arriving.
inline constexpr size_t kMaxArrivingBytes = size_t{256} << 20;
// Senders cut a stream's data to this size.
inline constexpr size_t kChunkBytes = size_t{256} << 10;

}  // namespace kvkeep
