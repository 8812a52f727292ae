#include "service/local_listener.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "service/limits.h"
#include "service/log.h"

namespace kvkeep {

LocalListener::LocalListener(std::vector<UnixListener> sockets, Sessions& sessions,
                             std::function<void(Descriptor)> serve_rpc)
    : sockets_(std::move(sockets)),
      sessions_(sessions),
      serve_rpc_(std::move(serve_rpc)),
      stop_(eventfd(0, EFD_CLOEXEC)),
      thread_([this] { run(); }) {
  KV_CHECK(stop_.number() >= 0);
}

LocalListener::~LocalListener() {
  eventfd_write(stop_.number(), 1);
  thread_.join();
}

void LocalListener::run() {
  while (true) {
    std::vector<pollfd> watched = {{stop_.number(), POLLIN}};
    for (const Attached& client : attached_) watched.push_back({client.socket, POLLRDHUP});
    for (const Descriptor& connection : silent_) watched.push_back({connection.number(), POLLIN});
    for (const UnixListener& socket : sockets_) watched.push_back({socket.descriptor(), POLLIN});
    if (poll(watched.data(), watched.size(), -1) < 0) continue;

    auto next_is_ready = [next = watched.begin()]() mutable { return next++->revents != 0; };
    if (next_is_ready()) return;
    attached_.remove_if([&](const Attached& client) {
      if (!next_is_ready()) return false;
      sessions_.end(client.session);
      return true;
    });
    for (Descriptor& connection : silent_) {
      if (next_is_ready()) sort(std::move(connection));
    }
    silent_.remove_if([](const Descriptor& connection) { return connection.number() < 0; });
    for (const UnixListener& socket : sockets_) {
      if (next_is_ready()) accept_from(socket.descriptor());
    }
  }
}

void LocalListener::accept_from(int listener) {
  Descriptor connection(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (connection.number() >= 0) {
    silent_.push_back(std::move(connection));
    if (silent_.size() > kMaxSessions) silent_.pop_front();
  } else if (errno != EAGAIN) {
    log_warning(system_error(errno, "accept a client").message);
    // The client is still waiting, so the next try would fail at once.
    is_readable(stop_.number(), std::chrono::milliseconds(200));
  }
}

void LocalListener::sort(Descriptor connection) {
  const int socket = connection.number();
  char first = 0;
  if (recv(socket, &first, 1, MSG_PEEK) != 1) return;
  if (first != kAttachGreeting[0]) return serve_rpc_(std::move(connection));
  if (const Result<uint64_t> session = sessions_.attach(std::move(connection)); session.ok()) {
    attached_.push_back({socket, *session});
  } else {
    log_warning(session.error().within("refused a client").message);
  }
}

}  // namespace kvkeep
