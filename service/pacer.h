#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"

namespace kvkeep {

// The server's side of Staged.window_starts in sidecar.proto.
class Pacer {
 public:
  // `window_starts` outlives it. kInvalid unless they ascend from 0 to below `blocks`.
  static Result<Pacer> make(int socket, std::span<const uint32_t> window_starts, size_t blocks);

  // Call it for each block in turn, before touching its place. An error is for good.
  Status reach(size_t block);
  const Status& status() const { return status_; }

 private:
  Pacer(int socket, std::span<const uint32_t> window_starts)
      : socket_(socket), starts_ahead_(window_starts) {}

  int socket_;
  std::span<const uint32_t> starts_ahead_;
  Status status_;
};

}  // namespace kvkeep
