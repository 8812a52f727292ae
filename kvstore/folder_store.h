// A store folder, opened by a command with no server between.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "kvstore/store.h"

namespace kvkeep {

// Without a server, cached blocks take at most this much disk, or what they took already.
inline constexpr uint64_t kFolderCacheBytes = uint64_t{4} << 30;

// Any number of processes may have one folder open. Opening reads a few bytes, allocates no pool
// and creates nothing; a folder that doesn't exist is an empty store. kUnsupported for a newer
// format.
//
// - Reading takes no lock, never waits, changes no file, and works beside a server too. Each call
//   sees all that was committed before it.
// - Writing takes the folder's lock for the call, or for the life of a RecordWriter, and creates
//   the folder, for its owner alone, when there first is something to store. It waits for another
//   command's write (but put() with Backlog::kDrop gives kExhausted), and fails with kIo, "a server
//   owns ...", where a TieredStore has the folder open: connect to that server instead.
// - Records are limited only by the file system.
Result<std::unique_ptr<Store>> open_folder_store(const std::filesystem::path& folder);

// As TieredStore::clear(). It is a write, as above.
Result<size_t> clear_folder_store(const std::filesystem::path& folder, bool pinned_too);

// Whether a TieredStore, in any process, has the folder open. Creates nothing.
bool is_served(const std::filesystem::path& folder);

// How blocks in `folder` are, or would be, read and written: "io_uring with O_DIRECT", or the
// slower path and its cause, such as "plain reads and writes with O_DIRECT (io_uring: Operation not
// permitted)". Creates nothing. A store that writes by a slower path says so once on stderr.
std::string probe_io_path(const std::filesystem::path& folder);

}  // namespace kvkeep
