// The remote tier on Redis or Valkey, single or Cluster. docs/store-format.md has the format.
#pragma once

#include <functional>
#include <memory>

#include "kvstore/remote/redis_options.h"
#include "kvstore/remote_tier.h"

namespace kvkeep {

// Fails only if the server refuses the settings; one that can't be reached is used when it can be.
// `watcher` gets the tier's state at the start and, from another thread, whenever it changes. No
// error holds the password. From then on the process ignores SIGPIPE, which OpenSSL would raise.
Result<std::shared_ptr<RemoteTier>> open_redis_tier(RedisOptions options,
                                                    std::function<void(const Status&)> watcher);

}  // namespace kvkeep
