// Unix sockets, at paths of any length, and the descriptors that pass through them.
#pragma once

#include <chrono>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "kvstore/disk/posix.h"

namespace kvkeep {

// A listening socket, whose file goes with it.
class UnixListener {
 public:
  // The socket is for its owner alone, and for `group` if that isn't empty. Replaces a socket that
  // nobody listens on, and no other file.
  static Result<UnixListener> open(const std::filesystem::path& path, const std::string& group);

  UnixListener(UnixListener&&) = default;
  ~UnixListener();

  int descriptor() const { return socket_.number(); }

 private:
  UnixListener(std::filesystem::path path, Descriptor socket)
      : path_(std::move(path)), socket_(std::move(socket)) {}

  std::filesystem::path path_;
  Descriptor socket_;
};

// Never waits, and gives a socket that doesn't block.
Result<Descriptor> connect_unix(const std::filesystem::path& path);

// Whether there is something to read, or the peer has closed, within `time`. Negative is for ever.
bool is_readable(int socket, std::chrono::milliseconds time);

// Whether the peer closes, or stops writing, within `time`. Negative is for ever.
bool hangs_up(int socket, std::chrono::milliseconds time);

// One byte, as a signal. They give false if the peer has gone or, of the time in which this process
// runs, takes more than `time`.
bool ring(int socket);
bool await_ring(int socket, std::chrono::milliseconds time);

struct Datagram {
  std::string bytes;
  Descriptor descriptor;
};

// A few bytes in one piece, with `descriptor` unless that is negative. They wait only if the
// socket blocks.
Status send_datagram(int socket, std::string_view bytes, int descriptor);
Result<Datagram> receive_datagram(int socket);

}  // namespace kvkeep
