// The routes under /v1, apart from HTTP itself. docs/endpoint.md is their manual. Thread-safe.
#pragma once

#include <functional>
#include <string_view>

#include "service/http_reply.h"

namespace kvkeep {

class Serving;

namespace openai {

enum class Route { kChat, kCompletion };

HttpReply list_models(const Serving& serving);
HttpReply show_model(const Serving& serving, std::string_view name);

// Waits for the answer, or for a stream's first text, so that a failure still has its status.
// `has_gone` is asked often, until the reply has been written.
HttpReply complete(Serving& serving, Route route, std::string_view body,
                   const std::function<bool()>& has_gone);

// An error in OpenAI's shape. Empty parts are null.
HttpReply error_reply(int status, std::string_view message, std::string_view code = "",
                      std::string_view parameter = "");

}  // namespace openai
}  // namespace kvkeep
