#pragma once

#include <string_view>

#include "app/serving/inquiry.h"
#include "service/openai/endpoint.h"

namespace kvkeep::openai {

struct Request {
  Inquiry inquiry;
  bool stream = false;
  bool stream_usage = false;
};

// An error about one parameter starts with its name, in double quotes. What would change the
// answer, and can't be honoured, is kUnsupported.
Result<Request> parse_request(Route route, std::string_view body);

}  // namespace kvkeep::openai
