// The JSON of an answer, whole or as the events of a stream.
#pragma once

#include <string>
#include <string_view>

#include "service/openai/request.h"

namespace kvkeep::openai {

class ReplyWriter {
 public:
  ReplyWriter(Route route, const Request& request);

  std::string whole(const ServedAnswer& answer) const;

  // Server-sent events.
  std::string opening() const;
  std::string piece(std::string_view text) const;
  std::string closing(const ServedAnswer& answer) const;

 private:
  std::string object(std::string_view choice, std::string_view finish_reason,
                     std::string_view rest) const;
  std::string text_choice(std::string_view text) const;

  bool is_chat_;
  bool stream_usage_;
  std::string head_;  // The fields that every object starts with.
};

std::string event(std::string_view data);

}  // namespace kvkeep::openai
