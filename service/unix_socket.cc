#include "service/unix_socket.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstring>

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

// Calls bind or connect. An address holds 107 bytes of path, so the folder is named by descriptor.
Result<Descriptor> socket_at(const fs::path& path, int (*join)(int, const sockaddr*, socklen_t),
                             std::string_view verb) {
  const std::string action = fmt::format("{} {}", verb, path.string());
  const Descriptor folder(open(("." / path).parent_path().c_str(), O_PATH | O_CLOEXEC));
  if (folder.number() < 0) return system_error(errno, action);
  const std::string name =
      fmt::format("/proc/self/fd/{}/{}", folder.number(), path.filename().string());
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path) {
    return fail(ErrorCode::kInvalid, "{}: the name is too long for a socket", path.string());
  }
  name.copy(address.sun_path, name.size());
  Descriptor result(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (result.number() < 0 ||
      join(result.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return system_error(errno, action);
  }
  return result;
}

// A container often knows a group only by its number.
Result<gid_t> find_group(const std::string& name) {
  if (const group* found = getgrnam(name.c_str())) return found->gr_gid;
  gid_t number = 0;
  const auto parsed = std::from_chars(name.data(), name.data() + name.size(), number);
  if (parsed.ec == std::errc() && parsed.ptr == name.data() + name.size()) return number;
  return fail(ErrorCode::kInvalid, "there is no group '{}'", name);
}

struct Envelope {
  Envelope(const char* bytes, size_t size) : data{const_cast<char*>(bytes), size} {}

  iovec data;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  // With no padding, so that the kernel drops any descriptor after the first.
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

Result<UnixListener> UnixListener::open(const fs::path& path, const std::string& group) {
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) {
      return fail(ErrorCode::kInvalid, "{} exists, and is not a socket", path.string());
    }
    if (connect_unix(path).ok()) {
      return fail(ErrorCode::kIo, "another server listens on {}", path.string());
    }
    unlink(path.c_str());
  }
  KV_ASSIGN(Descriptor socket, socket_at(path, bind, "listen on"));
  UnixListener listener(path, std::move(socket));
  // Nobody can connect before listen(), so the wider mode that bind() gave is never of use.
  if (!group.empty()) {
    KV_ASSIGN(const gid_t number, find_group(group));
    if (chown(path.c_str(), -1, number) != 0) {
      return system_error(errno, fmt::format("give {} to group {}", path.string(), group));
    }
  }
  if (chmod(path.c_str(), group.empty() ? 0600 : 0660) != 0 ||
      listen(listener.descriptor(), SOMAXCONN) != 0) {
    return system_error(errno, "listen on " + path.string());
  }
  return listener;
}

UnixListener::~UnixListener() {
  if (socket_.number() >= 0) unlink(path_.c_str());
}

Result<Descriptor> connect_unix(const fs::path& path) {
  return socket_at(path, ::connect, "connect to");
}

bool is_readable(int socket, std::chrono::milliseconds time) {
  pollfd watched{.fd = socket, .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&watched, 1, time.count())) > 0;
}

bool hangs_up(int socket, std::chrono::milliseconds time) {
  pollfd watched{.fd = socket, .events = POLLRDHUP};
  return TEMP_FAILURE_RETRY(poll(&watched, 1, time.count())) > 0;
}

bool ring(int socket) { return ::send(socket, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1; }

bool await_ring(int socket, std::chrono::milliseconds time) {
  constexpr int kSlices = 16;
  char byte = 0;
  for (int slice = 0; slice < kSlices && !is_readable(socket, time / kSlices); ++slice) {
  }
  return recv(socket, &byte, 1, MSG_DONTWAIT) == 1;
}

Status send_datagram(int socket, std::string_view bytes, int descriptor) {
  Envelope envelope(bytes.data(), bytes.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  if (descriptor < 0) envelope.header.msg_controllen = 0;
  if (sendmsg(socket, &envelope.header, MSG_NOSIGNAL) < 0)
    return system_error(errno, "send a greeting");
  return {};
}

Result<Datagram> receive_datagram(int socket) {
  std::array<char, 512> bytes{};
  Envelope envelope(bytes.data(), bytes.size());
  const ssize_t size = recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC);
  if (size < 0) return system_error(errno, "receive a greeting");
  int descriptor = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
  }
  return Datagram{std::string(bytes.data(), size), Descriptor(descriptor)};
}

}  // namespace kvkeep
