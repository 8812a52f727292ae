// The gRPC end of the client. Its headers are slow to compile, so they stay in channel.cc.
#pragma once

#include <chrono>
#include <memory>
#include <string_view>

#include "service/client.h"
#include "service/wire.h"

namespace kvkeep {

using WireMessage = google::protobuf::MessageLite;

// How long a step may take: see ClientOptions::deadline.
enum class Pace { kPrompt, kDurable };

// A streaming call of any kind. Each step has the deadline to itself. Dropping it cancels it.
class StreamCall {
 public:
  virtual ~StreamCall() = default;
  virtual bool write(const WireMessage& message) = 0;
  virtual void end_writing() = 0;
  virtual bool read(WireMessage& message) = 0;
  // Call it once, when read() or write() has given false or no more is expected.
  virtual Status finish() = 0;
};

template <class In, class Out>
class TypedStream final : public Stream<In, Out> {
 public:
  explicit TypedStream(StreamCall& call) : call_(call) {}
  bool read(In& message) override { return call_.read(message); }
  bool write(const Out& message) override { return call_.write(message); }

 private:
  StreamCall& call_;
};

// One connection. Thread-safe, and outlives its calls. A `method` is a name in sidecar.proto.
class Channel {
 public:
  static Result<std::unique_ptr<Channel>> open(const ClientOptions& options);
  virtual ~Channel() = default;

  // An error once a call has gone unanswered, or the server has lost the session. Such a channel
  // never recovers, and its later calls fail at once.
  virtual Status health() const = 0;

  virtual std::unique_ptr<StreamCall> stream(std::string_view method,
                                             Pace pace = Pace::kPrompt) = 0;

  template <class Response = v1::Empty>
  Result<Response> call(std::string_view method, const WireMessage& request = v1::Empty(),
                        Pace pace = Pace::kPrompt) {
    Response response;
    KV_TRY(exchange(method, request, response, pace));
    return response;
  }

 private:
  virtual Status exchange(std::string_view method, const WireMessage& request,
                          WireMessage& response, Pace pace) = 0;
};

}  // namespace kvkeep
