#pragma once

#include <cstddef>
#include <memory>

#include "base/result.h"

namespace kvkeep {

// Zeroed, aligned to a page, and on huge pages where the system has them. It takes memory only
// where it is touched, and gives it back when dropped. Fails with kExhausted.
Result<std::shared_ptr<std::byte>> allocate_host(size_t bytes);

}  // namespace kvkeep
