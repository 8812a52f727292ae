// The tokens whose queries stand in for the questions that a context will be asked.
#pragma once

#include <cstdint>
#include <vector>

#include "base/result.h"
#include "compress/compact/body.h"
#include "compress/compact/settings.h"
#include "compress/study.h"

namespace kvkeep::compact {

// Each follows the context on its own: a request, and its answer.
using Requests = std::vector<std::vector<int32_t>>;

// Beside its own passages, a block is calibrated on some from elsewhere, or its few entries would
// intrude on questions about those.
int other_quoted_tokens(int block_entries, int body_entries);

// For one block of the body. Fails with kInvalid if the model's window has no room for them.
Result<Requests> make_requests(const Study& study, const Body& body, Block block, Queries queries);

}  // namespace kvkeep::compact
