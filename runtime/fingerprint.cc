// Stored contexts carry fingerprints, so what is hashed here, and how, must never change.

#include "runtime/fingerprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <thread>

#include "base/machine.h"
#include "base/thread_pool.h"
#include "runtime/model.h"

namespace kvkeep {
namespace {

using namespace std::chrono_literals;

// Pieces are hashed apart, so that threads can share them.
constexpr size_t kPieceBytes = 16 << 20;
constexpr int kMaxThreads = 16;

Digest hash_tensors(const Checkpoint& checkpoint) {
  Sha256 hash;
  std::vector<std::span<const std::byte>> pieces;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    hash.field(name, fmt::format("{} {} {}", tensor.type, fmt::join(tensor.shape, "x"),
                                 tensor.bytes.size()));
    for (size_t at = 0; at < tensor.bytes.size(); at += kPieceBytes) {
      pieces.push_back(tensor.bytes.subspan(at, std::min(kPieceBytes, tensor.bytes.size() - at)));
    }
  }
  std::vector<Digest> digests(pieces.size());
  ThreadPool pool(std::min(usable_cores(), kMaxThreads));
  pool.run(pieces.size(), [&](int i, int) { digests[i] = Sha256().add(pieces[i]).finish(); });
  return hash.field("pieces", std::as_bytes(std::span(digests))).finish();
}

// The checksum makes a torn or half-written memo a miss, so that writing one takes no care.
struct Memo {
  Digest digest;
  uint64_t check;
};

uint64_t check_of(const Digest& digest) { return checksum(std::as_bytes(std::span(digest))); }

std::optional<Digest> read_memo(const std::filesystem::path& path) {
  Memo memo{};
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&memo), sizeof memo);
  return memo.check == check_of(memo.digest) ? std::optional(memo.digest) : std::nullopt;
}

void write_memo(const std::filesystem::path& path, const Digest& digest) {
  std::error_code ignored;
  create_directories(path.parent_path(), ignored);
  const Memo memo{digest, check_of(digest)};
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(&memo), sizeof memo);
}

// A second write within one tick of the file system's clock would leave the identity as it was, so
// hashing begins after the tick of the last. Whole seconds betray a coarse clock.
void wait_out_tick(std::chrono::system_clock::time_point changed) {
  const std::chrono::nanoseconds tick = changed.time_since_epoch() % 1s == 0s ? 2s : 20ms;
  std::this_thread::sleep_for(std::min(tick, changed + tick - std::chrono::system_clock::now()));
}

}  // namespace

Digest weights_digest(const Checkpoint& checkpoint, const std::filesystem::path& memo_folder) {
  if (checkpoint.identity.empty()) return hash_tensors(checkpoint);
  const auto path = memo_folder / to_hex(Sha256().field("files", checkpoint.identity).finish());
  if (const std::optional<Digest> digest = read_memo(path)) return *digest;
  wait_out_tick(checkpoint.changed);
  const Digest digest = hash_tensors(checkpoint);
  write_memo(path, digest);
  return digest;
}

Digest fingerprint(const Model& model, const std::filesystem::path& memo_folder) {
  const ModelConfig& config = model.config;
  const Digest weights = weights_digest(*model.checkpoint, memo_folder);
  const int32_t sizes[] = {config.layers, config.heads.query_heads, config.heads.kv_heads,
                           config.heads.head_size};
  const float constants[] = {config.norm_epsilon, config.rope.gain};
  return Sha256()
      .field("weights", std::as_bytes(std::span(weights)))
      .field("family", config.family)
      .field("sizes", std::as_bytes(std::span(sizes)))
      .field("constants", std::as_bytes(std::span(constants)))
      .field("frequencies", std::as_bytes(std::span(config.rope.frequencies)))
      .finish();
}

}  // namespace kvkeep
