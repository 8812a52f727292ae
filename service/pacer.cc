#include "service/pacer.h"

#include <algorithm>

#include "service/unix_socket.h"

namespace kvkeep {

Result<Pacer> Pacer::make(int socket, std::span<const uint32_t> window_starts, size_t blocks) {
  if (!window_starts.empty() &&
      (window_starts.front() != 0 || window_starts.back() >= blocks ||
       std::ranges::adjacent_find(window_starts, std::greater_equal()) != window_starts.end())) {
    return fail(ErrorCode::kInvalid, "windows start at block 0, and ascend to below {}", blocks);
  }
  return Pacer(socket, window_starts);
}

Status Pacer::reach(size_t block) {
  constexpr std::chrono::seconds kPatience(5);
  if (!status_.ok() || starts_ahead_.empty() || block != starts_ahead_.front()) return status_;
  starts_ahead_ = starts_ahead_.subspan(1);
  if ((block > 0 && !ring(socket_)) || !await_ring(socket_, kPatience)) {
    status_ = fail(ErrorCode::kCancelled, "the client did not hand over its next window");
  }
  return status_;
}

}  // namespace kvkeep
