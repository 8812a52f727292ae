// What contexts.proto does, apart from gRPC. Thread-safe.
#pragma once

#include <atomic>
#include <functional>

#include "base/result.h"

namespace kvkeep {

class Serving;

namespace v1 {
class CompressRequest;
class CompressResponse;
class ContextInfo;
class GenerateRequest;
class GenerateResponse;
}  // namespace v1

// Reading and writing give false once the stream has ended.
class ContextCalls {
 public:
  using HasGone = std::function<bool()>;

  explicit ContextCalls(Serving& serving) : serving_(serving) {}

  Status compress(const std::function<bool(v1::CompressRequest&)>& read,
                  v1::CompressResponse& response, const HasGone& has_gone);
  Status list(const std::function<bool(const v1::ContextInfo&)>& write) const;
  Status generate(const v1::GenerateRequest& request,
                  const std::function<bool(const v1::GenerateResponse&)>& write,
                  const HasGone& has_gone) const;

 private:
  Serving& serving_;
  std::atomic<int> compressions_ = 0;
};

}  // namespace kvkeep
