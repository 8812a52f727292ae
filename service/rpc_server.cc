#include "service/rpc_server.h"

#include <grpc/grpc_security.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <mutex>
#include <thread>

#include "kvkeep/v1/contexts.grpc.pb.h"
#include "kvkeep/v1/sidecar.grpc.pb.h"
#include "service/context_calls.h"
#include "service/grpc_setup.h"
#include "service/handlers.h"
#include "service/metrics.h"

namespace kvkeep {
namespace {

using Context = grpc::ServerContext;
using v1::Empty;

// A direction that the call lacks is null, and unused.
template <class In, class Out>
class GrpcStream final : public Stream<In, Out> {
 public:
  GrpcStream(grpc::internal::ReaderInterface<In>* reader,
             grpc::internal::WriterInterface<Out>* writer)
      : reader_(reader), writer_(writer) {}

  bool read(In& message) override { return reader_->Read(&message); }
  bool write(const Out& message) override { return writer_->Write(message); }

 private:
  grpc::internal::ReaderInterface<In>* reader_;
  grpc::internal::WriterInterface<Out>* writer_;
};

class Service final : public v1::Sidecar::Service {
 public:
  Service(Handlers& handlers, Metrics& metrics) : handlers_(handlers), metrics_(metrics) {}

  grpc::Status Ping(Context*, const Empty*, Empty*) override {
    return run("Ping", [] { return Status(); });
  }
  grpc::Status Lookup(Context*, const v1::Keys* in, v1::Count* out) override {
    return run("Lookup", [&] { return handlers_.lookup(*in, *out); });
  }
  grpc::Status Hold(Context*, const v1::HoldRequest* in, v1::HoldResponse* out) override {
    return run("Hold", [&] { return handlers_.hold(*in, *out); });
  }
  grpc::Status Recheck(Context*, const v1::Keys* in, v1::Count* out) override {
    return run("Recheck", [&] { return handlers_.recheck(*in, *out); });
  }
  grpc::Status Get(Context*, const v1::Keys* in,
                   grpc::ServerWriter<v1::GetResponse>* out) override {
    GrpcStream<Empty, v1::GetResponse> stream(nullptr, out);
    return run("Get", [&] { return handlers_.get(*in, stream); });
  }
  grpc::Status Put(Context*, grpc::ServerReader<v1::PutRequest>* in, v1::Outcome* out) override {
    GrpcStream<v1::PutRequest, Empty> stream(in, nullptr);
    return run("Put", [&] { return handlers_.put(stream, *out); });
  }
  grpc::Status Lease(Context*, const v1::LeaseRequest* in, v1::LeaseResponse* out) override {
    return run("Lease", [&] { return handlers_.lease(*in, *out); });
  }
  grpc::Status Release(Context*, const v1::ReleaseRequest* in, Empty*) override {
    return run("Release", [&] { return handlers_.release(*in); });
  }
  grpc::Status PutStaged(Context*, const v1::PutStagedRequest* in, v1::Outcome* out) override {
    return run("PutStaged", [&] { return handlers_.put_staged(*in, *out); });
  }
  grpc::Status DescribeTiles(Context*, const v1::Tiles* in, v1::TilesResponse* out) override {
    return run("DescribeTiles", [&] { return Handlers::describe_tiles(*in, *out); });
  }
  grpc::Status GetTiles(Context*, const v1::GetTilesRequest* in, v1::Outcome* out) override {
    return run("GetTiles", [&] { return handlers_.get_tiles(*in, *out); });
  }
  grpc::Status RegisterPages(Context*, const v1::RegisterPagesRequest* in, Empty*) override {
    return run("RegisterPages", [&] { return handlers_.register_pages(*in); });
  }
  grpc::Status GetPages(Context*, const v1::GetPagesRequest* in, v1::Outcome* out) override {
    return run("GetPages", [&] { return handlers_.get_pages(*in, *out); });
  }
  grpc::Status PutPages(Context*, const v1::PutPagesRequest* in, v1::Outcome* out) override {
    return run("PutPages", [&] { return handlers_.put_pages(*in, *out); });
  }
  grpc::Status Flush(Context*, const Empty*, Empty*) override {
    return run("Flush", [&] { return handlers_.flush(); });
  }
  grpc::Status Pin(Context*, const v1::PinRequest* in, v1::Outcome* out) override {
    return run("Pin", [&] { return handlers_.pin(*in, *out); });
  }
  grpc::Status Delete(Context*, const v1::Keys* in, v1::Count* out) override {
    return run("Delete", [&] { return handlers_.remove(*in, *out); });
  }
  grpc::Status Clear(Context*, const v1::ClearRequest* in, v1::Count* out) override {
    return run("Clear", [&] { return handlers_.clear(*in, *out); });
  }
  grpc::Status DropMemory(Context*, const Empty*, Empty*) override {
    return run("DropMemory", [&] { return handlers_.drop_memory(); });
  }
  grpc::Status Stats(Context*, const Empty*, v1::StatsResponse* out) override {
    return run("Stats", [&] { return handlers_.stats(*out); });
  }
  grpc::Status WriteRecord(Context*,
                           grpc::ServerReaderWriter<Empty, v1::WriteRecordRequest>* both) override {
    GrpcStream<v1::WriteRecordRequest, Empty> stream(both, both);
    return run("WriteRecord", [&] { return handlers_.write_record(stream); });
  }
  grpc::Status FindRecord(Context*, const v1::Name* in, v1::Record* out) override {
    return run("FindRecord", [&] { return handlers_.find_record(*in, *out); });
  }
  grpc::Status ListRecords(Context*, const Empty*, grpc::ServerWriter<v1::Record>* out) override {
    GrpcStream<Empty, v1::Record> stream(nullptr, out);
    return run("ListRecords", [&] { return handlers_.list_records(stream); });
  }
  grpc::Status DeleteRecord(Context*, const v1::Name* in, Empty*) override {
    return run("DeleteRecord", [&] { return handlers_.remove_record(*in); });
  }

  // Refuses new calls, and waits for the running ones for at most `time`.
  void drain(std::chrono::milliseconds time) {
    stopping_ = true;
    constexpr std::chrono::milliseconds kStep(5);
    for (; running_ > 0 && time.count() > 0; time -= kStep) std::this_thread::sleep_for(kStep);
  }

  grpc::Status run(const char* method, const std::function<Status()>& handle) {
    if (stopping_) return {grpc::UNAVAILABLE, "it is stopping"};
    const auto start = std::chrono::steady_clock::now();
    ++running_;
    const Status status = handle();
    --running_;
    metrics_.count_call(method, status, std::chrono::steady_clock::now() - start);
    if (status.ok()) return grpc::Status::OK;
    return {static_cast<grpc::StatusCode>(to_code(status.error().code)), status.error().message};
  }

 private:
  Handlers& handlers_;
  Metrics& metrics_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> running_ = 0;
};

class ContextService final : public v1::Contexts::Service {
 public:
  ContextService(kvkeep::Service& sidecar, ContextCalls* calls)
      : sidecar_(sidecar), calls_(calls) {}

  grpc::Status Compress(Context* context, grpc::ServerReader<v1::CompressRequest>* in,
                        v1::CompressResponse* out) override {
    const auto read = [in](v1::CompressRequest& message) { return in->Read(&message); };
    return sidecar_.run("Compress", [&] { return calls_->compress(read, *out, watch(context)); });
  }
  grpc::Status List(Context*, const v1::ListContextsRequest*,
                    grpc::ServerWriter<v1::ContextInfo>* out) override {
    const auto write = [out](const v1::ContextInfo& message) { return out->Write(message); };
    return sidecar_.run("List", [&] { return calls_->list(write); });
  }
  grpc::Status Generate(Context* context, const v1::GenerateRequest* in,
                        grpc::ServerWriter<v1::GenerateResponse>* out) override {
    const auto write = [out](const v1::GenerateResponse& message) { return out->Write(message); };
    return sidecar_.run("Generate", [&] { return calls_->generate(*in, write, watch(context)); });
  }

 private:
  static ContextCalls::HasGone watch(Context* context) {
    return [context] { return context->IsCancelled(); };
  }

  kvkeep::Service& sidecar_;
  ContextCalls* calls_;
};

// Checks the token before any message is read, for every service on a port. gRPC's C++ classes
// offer that only with TLS, so this uses the core's.
class TokenCredentials final : public grpc::ServerCredentials {
 public:
  TokenCredentials(const std::string& token, const std::string& certificate,
                   const std::string& key) {
    grpc_ssl_pem_key_cert_pair pair{key.c_str(), certificate.c_str()};
    core_ = certificate.empty() ? grpc_insecure_server_credentials_create()
                                : grpc_ssl_server_credentials_create(nullptr, &pair, 1, 0, nullptr);
    grpc_server_credentials_set_auth_metadata_processor(
        core_, {check, [](void* state) { delete static_cast<std::string*>(state); },
                new std::string(token)});
  }
  ~TokenCredentials() override { grpc_server_credentials_release(core_); }

  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), core_);
  }

  static void check(void* token, grpc_auth_context*, const grpc_metadata* metadata, size_t count,
                    grpc_process_auth_metadata_done_cb done, void* call) {
    const auto text = [](const grpc_slice& slice) {
      return std::string_view(reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
                              GRPC_SLICE_LENGTH(slice));
    };
    const bool allowed = std::any_of(metadata, metadata + count, [&](const grpc_metadata& entry) {
      return (text(entry.key) == ":path" && text(entry.value) == "/grpc.health.v1.Health/Check") ||
             (text(entry.key) == "authorization" &&
              bears_token(text(entry.value), *static_cast<const std::string*>(token)));
    });
    done(call, nullptr, 0, nullptr, 0, allowed ? GRPC_STATUS_OK : GRPC_STATUS_UNAUTHENTICATED,
         allowed ? nullptr : "the token is missing or wrong; set KVKEEP_TOKEN to the server's");
  }

  grpc_server_credentials* core_;
};

Result<std::shared_ptr<grpc::ServerCredentials>> make_credentials(const std::string& token,
                                                                  const TlsFiles& tls) {
  std::string certificate, key;
  if (!tls.certificate.empty()) {
    KV_ASSIGN(certificate, read_secret(tls.certificate));
    KV_ASSIGN(key, read_secret(tls.key));
  }
  return std::make_shared<TokenCredentials>(token, certificate, key);
}

void set_limits(grpc::ServerBuilder& builder) {
  constexpr int kPollers = 2;
  constexpr int kIdlePingMilliseconds = 20'000;
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxRunningCalls + kPollers));
  // Otherwise a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Ends the calls of a client that has vanished, and frees what they hold.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kIdlePingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

class RunningRpcServer final : public RpcServer {
 public:
  RunningRpcServer(std::unique_ptr<Service> service, std::unique_ptr<ContextService> contexts,
                   std::unique_ptr<grpc::Server> server)
      : service_(std::move(service)), contexts_(std::move(contexts)), server_(std::move(server)) {
    server_->GetHealthCheckService()->SetServingStatus(v1::Sidecar::service_full_name(), true);
  }

  ~RunningRpcServer() override {
    server_->GetHealthCheckService()->Shutdown();
    service_->drain(std::chrono::seconds(2));
    // Time for the last answers to leave. gRPC waits it out if any client is idle.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(50));
  }

  void serve(Descriptor connection) override {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
  }

 private:
  std::unique_ptr<Service> service_;
  std::unique_ptr<ContextService> contexts_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::unique_ptr<RpcServer>> RpcServer::start(Handlers& handlers, ContextCalls* contexts,
                                                    Metrics& metrics,
                                                    std::vector<Address>& addresses,
                                                    const std::string& token, const TlsFiles& tls) {
  prepare_grpc();
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  auto service = std::make_unique<Service>(handlers, metrics);
  auto context_service = std::make_unique<ContextService>(*service, contexts);
  grpc::ServerBuilder builder;
  builder.RegisterService(service.get());
  if (contexts != nullptr) builder.RegisterService(context_service.get());
  set_limits(builder);
  std::string names;
  for (Address& address : addresses) {
    KV_ASSIGN(const auto credentials, make_credentials(token, tls));
    builder.AddListeningPort(address.text(), credentials, &address.port);
    names += (names.empty() ? "" : " or ") + address.text();
  }
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) return cannot_listen(names);
  return std::make_unique<RunningRpcServer>(std::move(service), std::move(context_service),
                                            std::move(server));
}

}  // namespace kvkeep
