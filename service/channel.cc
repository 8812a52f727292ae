#include "service/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include "service/credentials.h"
#include "service/grpc_setup.h"
#include "service/unix_socket.h"

namespace kvkeep {
namespace {

using WallClock = std::chrono::system_clock;
using Stub = grpc::TemplatedGenericStub<WireMessage, WireMessage>;

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(std::shared_ptr<grpc::Channel> channel, ClientOptions options)
      : stub_(std::move(channel)), options_(std::move(options)) {}

  Status health() const override {
    const std::lock_guard lock(mutex_);
    return health_;
  }

  Status exchange(std::string_view method, const WireMessage& request, WireMessage& response,
                  Pace pace) override;
  std::unique_ptr<StreamCall> stream(std::string_view method, Pace pace) override;

  WallClock::duration patience(Pace pace) const {
    return options_.deadline * (pace == Pace::kDurable ? 60 : 1);
  }

  // Makes the context ready, and gives the method's full name.
  std::string prepare(grpc::ClientContext& context, std::string_view method) const {
    if (!options_.address.is_unix())
      context.AddMetadata("authorization", "Bearer " + options_.token);
    if (!health().ok()) context.TryCancel();
    return fmt::format("/kvkeep.v1.Sidecar/{}", method);
  }

  Status judge(const grpc::Status& status) {
    const auto broken = [&](std::string_view cause) {
      const std::lock_guard lock(mutex_);
      if (health_.ok()) {
        health_ = fail(ErrorCode::kIo, "the server at {} {}", options_.address.text(), cause);
      }
      return health_;
    };
    switch (status.error_code()) {
      case grpc::OK:
        return {};
      case grpc::UNAUTHENTICATED:
        return Error{ErrorCode::kInvalid, status.error_message()};
      case grpc::DEADLINE_EXCEEDED:
        return broken("did not answer in time");
      case grpc::ABORTED:
      case grpc::CANCELLED:
      case grpc::UNAVAILABLE:
      case grpc::UNKNOWN:
        return broken(fmt::format("is unavailable ({})", status.error_message()));
      default:
        return Error{from_code(status.error_code()), status.error_message()};
    }
  }

 private:
  Stub stub_;
  ClientOptions options_;
  mutable std::mutex mutex_;
  Status health_;
};

// A call with a queue of its own, in which one step is under way at a time.
struct Steps {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  grpc::Status status;
  bool late = false;

  bool await(WallClock::time_point deadline = WallClock::time_point::max()) {
    void* tag = nullptr;
    bool ok = false;
    if (queue.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) return ok;
    late = true;
    context.TryCancel();
    queue.Next(&tag, &ok);
    return false;
  }
};

class GrpcStreamCall final : public StreamCall {
 public:
  GrpcStreamCall(GrpcChannel& channel, Stub& stub, std::string_view method, Pace pace)
      : channel_(channel),
        patience_(channel.patience(pace)),
        method_(channel.prepare(steps_.context, method)),
        call_(stub.PrepareCall(&steps_.context, method_, &steps_.queue)) {
    call_->StartCall(this);
    await();
  }

  ~GrpcStreamCall() override { steps_.context.TryCancel(); }

  bool write(const WireMessage& message) override {
    if (!writing_) return false;
    call_->Write(message, this);
    return writing_ = await();
  }

  void end_writing() override {
    if (!std::exchange(writing_, false)) return;
    call_->WritesDone(this);
    await();
  }

  bool read(WireMessage& message) override {
    if (!reading_) return false;
    call_->Read(&message, this);
    return reading_ = await();
  }

  Status finish() override {
    end_writing();
    reading_ = false;
    call_->Finish(&steps_.status, this);
    await();
    return channel_.judge(steps_.late ? grpc::Status(grpc::DEADLINE_EXCEEDED, "") : steps_.status);
  }

 private:
  bool await() { return steps_.await(WallClock::now() + patience_); }

  GrpcChannel& channel_;
  WallClock::duration patience_;
  Steps steps_;
  std::string method_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<WireMessage, WireMessage>> call_;
  bool writing_ = true;
  bool reading_ = true;
};

Status GrpcChannel::exchange(std::string_view method, const WireMessage& request,
                             WireMessage& response, Pace pace) {
  Steps steps;
  const std::string name = prepare(steps.context, method);
  steps.context.set_deadline(WallClock::now() + patience(pace));
  const auto call = stub_.PrepareUnaryCall(&steps.context, name, request, &steps.queue);
  call->StartCall();
  call->Finish(&response, &steps.status, this);
  steps.await();
  return judge(steps.status);
}

std::unique_ptr<StreamCall> GrpcChannel::stream(std::string_view method, Pace pace) {
  return std::make_unique<GrpcStreamCall>(*this, stub_, method, pace);
}

Result<std::shared_ptr<grpc::ChannelCredentials>> make_credentials(const ClientOptions& options) {
  const bool by_default = !options.address.is_loopback() || !options.tls_authority.empty();
  if (options.tls == Tls::kAuto ? !by_default : options.tls == Tls::kOff) {
    return grpc::InsecureChannelCredentials();
  }
  grpc::SslCredentialsOptions tls;
  if (!options.tls_authority.empty()) {
    KV_ASSIGN(tls.pem_root_certs, read_secret(options.tls_authority));
  }
  return grpc::SslCredentials(tls);
}

Result<std::shared_ptr<grpc::Channel>> connect(const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  if (options.address.is_unix()) {
    KV_ASSIGN(Descriptor socket, connect_unix(options.address.socket));
    return grpc::CreateCustomInsecureChannelFromFd("localhost", socket.release(), arguments);
  }
  KV_TRY(check_token(options.token));
  KV_ASSIGN(const auto credentials, make_credentials(options));
  // A proxy that is set for downloads must not get the token and the blocks.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Otherwise a new channel inherits the failed one's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel("dns:///" + options.address.text(), credentials, arguments);
}

}  // namespace

Result<std::unique_ptr<Channel>> Channel::open(const ClientOptions& options) {
  prepare_grpc();
  KV_ASSIGN(auto channel, connect(options));
  return std::make_unique<GrpcChannel>(std::move(channel), options);
}

}  // namespace kvkeep
