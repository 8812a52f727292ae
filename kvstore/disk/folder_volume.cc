#include "kvstore/disk/folder_volume.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <thread>

#include "kvstore/disk/block_files.h"
#include "kvstore/disk/rocks_index.h"
#include "kvstore/folder_store.h"

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormatFile = "FORMAT";
constexpr std::string_view kFormatPrefix = "kvkeep store ";
constexpr std::string_view kLockFile = "LOCK";
constexpr std::string_view kIndexFolder = "index";
constexpr std::string_view kBlockFolder = "blocks";

// Bytes of the lock file. Every writer locks the first; a server also locks the second.
enum LockByte { kWriterByte, kServerByte };

// The lock belongs to the open file, so it parts threads too, and ends with the process.
struct flock lock_on(LockByte byte) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

Result<bool> try_lock(const Descriptor& file, LockByte byte) {
  struct flock lock = lock_on(byte);
  if (fcntl(file.number(), F_OFD_SETLK, &lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  return system_error(errno, "lock the store");
}

Result<Descriptor> lock_folder(const fs::path& folder, Writer writer) {
  KV_ASSIGN(Descriptor file, Descriptor::open(folder / kLockFile, O_RDWR | O_CREAT));
  if (writer == Writer::kServer) {
    KV_ASSIGN(const bool first, try_lock(file, kServerByte));
    if (!first) return owned_by_server(folder);
  }
  while (true) {
    KV_ASSIGN(const bool locked, try_lock(file, kWriterByte));
    if (locked) return file;
    if (writer != Writer::kServer && is_served(folder)) return owned_by_server(folder);
    if (writer == Writer::kHastyCommand) {
      return fail(ErrorCode::kExhausted, "another command is writing to {}", folder.string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

struct IoPath {
  bool direct = true;
  bool fastest = true;
  std::string description;
};

IoPath probe(const fs::path& folder) {
  fs::path place = folder / kBlockFolder;
  while (access(place.c_str(), F_OK) != 0 && place != place.parent_path()) {
    place = place.parent_path();
  }
  if (place.empty()) place = ".";
  // A file with no name, so nothing is created. Not every file system has those.
  const Descriptor unnamed(open(place.c_str(), O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, S_IRUSR));
  bool direct = unnamed.number() >= 0 || errno != EINVAL;
  if (const Result<Descriptor> named = Descriptor::open(folder / kLockFile, O_RDONLY); named.ok()) {
    direct = fcntl(named->number(), F_SETFL, O_DIRECT) == 0;
  }
  BlockFiles no_files({}, O_RDONLY);
  const Result<std::unique_ptr<IoQueue>> ring = make_uring_queue(no_files, {});
  return {direct, direct && ring.ok(),
          fmt::format("{} {}{}", ring.ok() ? "io_uring" : "plain reads and writes",
                      direct ? "with O_DIRECT" : "without O_DIRECT, which the file system refuses",
                      ring.ok() ? "" : " (" + ring.error().message + ")")};
}

class FolderVolume final : public Volume {
 public:
  FolderVolume(const fs::path& folder, int flags, Descriptor lock, std::unique_ptr<Index> index)
      : folder_(folder),
        lock_(std::move(lock)),
        index_(std::move(index)),
        files_(folder / kBlockFolder, flags) {}

  Index& index() override { return *index_; }
  uint64_t size() override { return files_.size(); }
  Status resize(uint64_t bytes) override { return files_.resize(bytes); }
  void discard(Extent extent) override { files_.discard(extent); }
  Status sync() override { return files_.sync(); }

  std::unique_ptr<IoQueue> make_queue(std::span<std::byte> pool) override {
    Result<std::unique_ptr<IoQueue>> ring = make_uring_queue(files_, pool);
    return ring.ok() ? *std::move(ring) : make_thread_queue(files_);
  }
  std::string io_path() override { return probe_io_path(folder_); }

  std::chrono::steady_clock::time_point now() override { return std::chrono::steady_clock::now(); }

 private:
  const fs::path folder_;
  const Descriptor lock_;  // Outlasts the index.
  const std::unique_ptr<Index> index_;
  BlockFiles files_;
};

}  // namespace

Error owned_by_server(const fs::path& folder) {
  return fail(ErrorCode::kIo, "a server owns the store {}", folder.string());
}

bool is_served(const fs::path& folder) {
  const Result<Descriptor> file = Descriptor::open(folder / kLockFile, O_RDONLY);
  struct flock lock = lock_on(kServerByte);
  return file.ok() && fcntl(file->number(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::string probe_io_path(const fs::path& folder) { return probe(folder).description; }

Result<bool> holds_store(const fs::path& folder) {
  if (folder.empty()) return fail(ErrorCode::kInvalid, "the store's folder has an empty name");
  const fs::path path = folder / kFormatFile;
  const Result<Descriptor> file = Descriptor::open(path, O_RDONLY);
  if (!file.ok() && file.error().code == ErrorCode::kNotFound) return false;
  KV_TRY(file);
  std::array<char, 64> buffer{};
  const ssize_t length = read(file->number(), buffer.data(), buffer.size());
  if (length < 0) return system_error(errno, "read " + path.string());
  const std::string_view text(buffer.data(), length);
  int format = 0;
  if (text.starts_with(kFormatPrefix)) {
    std::from_chars(text.data() + kFormatPrefix.size(), text.data() + text.size(), format);
  }
  if (format < 1) {
    return fail(ErrorCode::kDamaged, "{} is damaged, or not a KVKeep store's", path.string());
  }
  if (format > kStoreFormat) {
    return fail(ErrorCode::kUnsupported,
                "the store {} has format version {}, newer than this KVKeep's version {}",
                folder.string(), format, kStoreFormat);
  }
  return true;
}

Result<std::shared_ptr<Volume>> open_volume_snapshot(const fs::path& folder) {
  KV_ASSIGN(auto index, open_index_snapshot(folder / kIndexFolder));
  return std::make_shared<FolderVolume>(folder, O_RDONLY, Descriptor(), std::move(index));
}

Result<std::shared_ptr<Volume>> open_volume(const fs::path& folder, Writer writer) {
  KV_TRY(holds_store(folder));
  KV_TRY(create_private_folder(folder));
  KV_ASSIGN(Descriptor lock, lock_folder(folder, writer));
  KV_ASSIGN(const bool exists, holds_store(folder));
  KV_TRY(create_private_folder(folder / kBlockFolder));
  if (!exists) KV_TRY(create_private_folder(folder / kIndexFolder));
  KV_ASSIGN(auto index, open_index(folder / kIndexFolder, !exists));
  // Last, so that a reader finds either no store or a whole one.
  if (!exists) {
    KV_TRY(replace_file(folder / kFormatFile, fmt::format("{}{}\n", kFormatPrefix, kStoreFormat)));
  }

  const IoPath path = probe(folder);
  if (static std::once_flag said; !path.fastest) {
    std::call_once(said, [&] { fmt::print(stderr, "The store uses {}.\n", path.description); });
  }
  return std::make_shared<FolderVolume>(folder, O_RDWR | (path.direct ? O_DIRECT : 0),
                                        std::move(lock), std::move(index));
}

}  // namespace kvkeep
