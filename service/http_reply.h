#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace kvkeep {

struct HttpReply {
  // Gives false once the client has gone.
  using Write = std::function<bool(std::string_view bytes)>;

  int status = 200;
  std::string content_type;
  std::string body;
  std::function<void(const Write&)> stream;  // If set, it writes the body, after the headers.
};

}  // namespace kvkeep
