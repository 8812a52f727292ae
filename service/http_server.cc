#include "service/http_server.h"

#include <httplib.h>
#include <poll.h>

#include <future>

#include "service/limits.h"
#include "service/openai/endpoint.h"

namespace kvkeep {
namespace {

using httplib::Request;
using httplib::Response;
using Handled = httplib::Server::HandlerResponse;

// Each answer holds a thread. These others take probes, and tell callers that the queue is full.
constexpr int kSpareThreads = 16;

constexpr std::string_view kModelPrefix = "/v1/models/";
constexpr std::pair<std::string_view, openai::Route> kPostRoutes[] = {
    {"/v1/chat/completions", openai::Route::kChat},
    {"/v1/completions", openai::Route::kCompletion}};

// The library tells a handler its socket only under TLS, and a handler needs it to see that its
// client has gone.
class PlainServer final : public httplib::Server {
 public:
  static inline thread_local int current_socket = -1;

 private:
  bool process_and_close_socket(int socket) override {
    current_socket = socket;
    const bool served = httplib::detail::process_client_socket(
        socket, read_timeout_sec_, read_timeout_usec_, write_timeout_sec_, write_timeout_usec_,
        [this](httplib::Stream& stream) {
          bool closed = false;
          return process_request(stream, true, closed, nullptr);
        });
    close(socket);
    return served;
  }
};

std::function<bool()> watch_client(const Request& request) {
  const int socket = request.ssl != nullptr ? SSL_get_fd(request.ssl) : PlainServer::current_socket;
  return [socket] {
    pollfd watched{socket, POLLRDHUP, 0};
    return poll(&watched, 1, 0) > 0;
  };
}

void send(HttpReply reply, Response& response) {
  response.status = reply.status;
  if (reply.status == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (reply.status == 429) response.set_header("Retry-After", "1");
  if (!reply.stream) return response.set_content(reply.body, reply.content_type);
  response.set_header("Cache-Control", "no-cache");
  response.set_chunked_content_provider(
      reply.content_type, [stream = std::move(reply.stream)](size_t, httplib::DataSink& sink) {
        stream([&](std::string_view bytes) { return sink.write(bytes.data(), bytes.size()); });
        sink.done();
        return true;
      });
}

HttpReply get(const HttpRoutes& routes, std::string_view path) {
  if (path == "/healthz") return {200, "text/plain; charset=utf-8", "ok\n"};
  if (path == "/metrics") {
    const Result<std::string> text = routes.metrics();
    if (!text.ok()) return openai::error_reply(500, text.error().message);
    return {200, "text/plain; version=0.0.4; charset=utf-8", *text};
  }
  if (path == "/v1/models") return openai::list_models(*routes.serving);
  return openai::show_model(*routes.serving, path.substr(kModelPrefix.size()));
}

// The one that the path takes, or empty if there is no such route.
std::string_view method_for(const HttpRoutes& routes, std::string_view path) {
  if (path == "/healthz" || path == "/metrics") return "GET";
  if (routes.serving == nullptr) return "";
  if (path == "/v1/models" || path.starts_with(kModelPrefix)) return "GET";
  const auto is_it = [&](const auto& route) { return route.first == path; };
  return std::ranges::any_of(kPostRoutes, is_it) ? "POST" : "";
}

// This runs before a body is read, and answers all but a sound POST that bears the token.
std::optional<HttpReply> answer_early(const HttpRoutes& routes, const std::string& token,
                                      const Request& request, Response& response) {
  using openai::error_reply;
  if (request.path != "/healthz" &&
      !bears_token(request.get_header_value("Authorization"), token)) {
    return error_reply(401, "the token is missing or wrong; it is the API key", "invalid_api_key");
  }
  const std::string method(method_for(routes, request.path));
  if (method.empty()) return error_reply(404, "there is no route " + request.path, "unknown_url");
  if ((request.method == "HEAD" ? "GET" : request.method) != method) {
    response.set_header("Allow", method == "GET" ? "GET, HEAD" : method);
    return error_reply(405, fmt::format("{} takes only {}", request.path, method));
  }
  if (method == "GET") return get(routes, request.path);
  if (request.is_multipart_form_data()) return error_reply(415, "the body must be JSON");
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding")) {
    return error_reply(411, "the request has no body, or doesn't give its length");
  }
  return std::nullopt;
}

HttpReply post(Serving& serving, openai::Route route, const Request& request,
               const httplib::ContentReader& read) {
  std::string body;
  size_t bytes = 0;
  // What is past the limit is read and dropped, since many clients hear nothing until they have
  // sent it all.
  const bool whole = read([&](const char* data, size_t size) {
    bytes += size;
    if (bytes <= kMaxMessageBytes) body.append(data, size);
    return bytes <= 16 * kMaxMessageBytes;
  });
  if (bytes > kMaxMessageBytes) {
    return openai::error_reply(413, fmt::format("the body is over {} bytes", kMaxMessageBytes));
  }
  if (!whole) return openai::error_reply(400, "the body is cut off, or wrongly encoded");
  return openai::complete(serving, route, body, watch_client(request));
}

void add_routes(httplib::Server& server, const std::string& token, const HttpRoutes& routes) {
  server.set_pre_routing_handler([=](const Request& request, Response& response) {
    // The library would cut any reply to a Range header, or repeat it for each of thousands.
    const_cast<Request&>(request).ranges.clear();
    std::optional<HttpReply> reply = answer_early(routes, token, request, response);
    if (!reply) return Handled::Unhandled;
    send(*std::move(reply), response);
    return Handled::Handled;
  });
  for (const auto& entry : kPostRoutes) {
    server.Post(std::string(entry.first), [serving = routes.serving, route = entry.second](
                                              const Request& request, Response& response,
                                              const httplib::ContentReader& read) {
      send(post(*serving, route, request, read), response);
    });
  }
}

class Running final : public HttpServer {
 public:
  explicit Running(std::unique_ptr<httplib::Server> server)
      : server_(std::move(server)),
        listening_(std::async(std::launch::async, [this] { server_->listen_after_bind(); })) {}

  // stop() does nothing until the thread has begun to listen.
  ~Running() override {
    while (!server_->is_running() &&
           listening_.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    }
    server_->stop();
  }

 private:
  std::unique_ptr<httplib::Server> server_;
  std::future<void> listening_;
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::start(Address& address, const std::string& token,
                                                      const TlsFiles& tls,
                                                      const HttpRoutes& routes) {
  std::unique_ptr<httplib::Server> server = std::make_unique<PlainServer>();
  if (!tls.certificate.empty()) {
    server = std::make_unique<httplib::SSLServer>(tls.certificate.c_str(), tls.key.c_str());
  }
  // The library's default is SO_REUSEPORT, with which a second server would share the port.
  int listener = -1;
  server->set_socket_options([&listener](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    listener = socket;
  });
  server->set_tcp_nodelay(true);
  // An idle connection would hold a thread, and a probe would wait behind it.
  server->set_keep_alive_max_count(1);
  server->new_task_queue = [threads = routes.answers + kSpareThreads] {
    return new httplib::ThreadPool(threads);
  };
  add_routes(*server, token, routes);

  int port = address.port;
  if (port == 0) {
    port = server->bind_to_any_port(address.host);
  } else if (!server->bind_to_port(address.host, port)) {
    port = -1;
  }
  if (port < 0) return cannot_listen(address.text());
  // The library's backlog is 5, past which a burst of clients would each wait for a second.
  listen(listener, SOMAXCONN);
  address.port = port;
  return std::make_unique<Running>(std::move(server));
}

}  // namespace kvkeep
