#pragma once

#include <functional>
#include <string>
#include <vector>

#include "service/stats.h"

namespace kvkeep {

class Serving;

// `use` gets the figures of the scheduler and of any certificate, which last as long as the call.
std::string with_serving_stats(Serving& serving,
                               const std::function<std::string(std::vector<StatField>)>& use);

}  // namespace kvkeep
