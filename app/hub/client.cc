#include "app/hub/client.h"

#include <curl/curl.h>

#include <charconv>

#include "app/hub/names.h"

namespace kvkeep {
namespace {

constexpr int kMaxRedirects = 10;

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

// "https://host:port/" of a URL.
std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2)) + "/";
}

}  // namespace

// The state of one request, across its redirects. With no sink it is a HEAD request.
struct HubClient::Transfer {
  const Heartbeat& heartbeat;
  const Sink* sink = nullptr;
  int64_t offset = 0;
  CURL* curl = nullptr;
  int64_t received = 0;
  Status status;

  static size_t on_body(char* bytes, size_t /*one*/, size_t count, Transfer* self) {
    const long code = status_of(self->curl);
    if (code != 200 && code != 206) return count;
    const int64_t start = code == 206 ? self->offset : 0;
    self->status = (*self->sink)(start + self->received, {bytes, count});
    self->received += static_cast<int64_t>(count);
    return self->status.ok() ? count : 0;
  }

  static int on_tick(Transfer* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    if (self->status.ok()) self->status = self->heartbeat();
    return self->status.ok() ? 0 : 1;
  }
};

HubClient::HubClient(const HubSettings& settings, std::string model)
    : settings_(settings), model_(std::move(model)), curl_(nullptr, curl_easy_cleanup) {}

Result<RemoteFile> HubClient::describe(std::string_view revision, std::string_view file,
                                       const Heartbeat& heartbeat) {
  Transfer transfer{heartbeat};
  KV_ASSIGN(const long status, follow(revision, file, transfer));
  const std::string cause = header("X-Error-Code");
  const bool missing = status == 404 && (cause.empty() || cause == "EntryNotFound");
  if (status >= 400 && !missing) return refusal(status, revision, file);
  const RemoteFile remote = described_file(status);
  if (!missing && !remote.exists) {
    return fail(ErrorCode::kIo, "{} gave no valid commit, checksum and size for {} of {}",
                settings_.endpoint, file, model_);
  }
  return remote;
}

Status HubClient::download(std::string_view revision, std::string_view file, int64_t offset,
                           const Sink& sink, const Heartbeat& heartbeat) {
  Transfer transfer{heartbeat, &sink, offset};
  KV_ASSIGN(const long status, follow(revision, file, transfer));
  if (status != 200 && status != 206) return refusal(status, revision, file);
  return {};
}

// Redirects are followed here, so that the token goes to the endpoint alone, and so that a HEAD
// request can stop at the hub's own description of a file that another host holds.
Result<long> HubClient::follow(std::string_view revision, std::string_view file,
                               Transfer& transfer) {
  std::string url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, model_, revision, file);
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Result<long> status = request(url, transfer);
    KV_TRY(transfer.status);
    if (!status.ok()) {
      return status.error().within(
          fmt::format("can't get {} of {} from {}", file, model_, settings_.endpoint));
    }
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (!next || (!transfer.sink && described_file(*status).exists)) return status;
    url = next;
  }
  return fail(ErrorCode::kIo, "{} redirects {} of {} without end", settings_.endpoint, file,
              model_);
}

Result<long> HubClient::request(const std::string& url, Transfer& transfer) {
  // Not before the first request: starting TLS would slow every use of a cached model.
  if (!curl_) curl_.reset(curl_easy_init());
  CURL* curl = transfer.curl = curl_.get();
  if (!curl) return fail(ErrorCode::kIo, "libcurl can't start");
  const long timeout =
      (transfer.sink ? settings_.stall_timeout : settings_.metadata_timeout).count();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                   settings_.endpoint.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "kvkeep");
  if (!settings_.authorities.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.authorities.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  if (!settings_.token.empty() && url.starts_with(origin_of(settings_.endpoint))) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  if (transfer.sink) {
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    if (transfer.offset > 0) {
      curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", transfer.offset).c_str());
    }
  } else {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, timeout);
  }
  const CURLcode code = curl_easy_perform(curl);
  if (code != CURLE_OK) return fail(ErrorCode::kIo, "{}", curl_easy_strerror(code));
  return status_of(curl);
}

// Of the latest response. Empty if it has none.
std::string HubClient::header(const char* name) const {
  curl_header* found = nullptr;
  const CURLHcode code = curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found);
  return code == CURLHE_OK ? found->value : "";
}

RemoteFile HubClient::described_file(long status) const {
  // The plain headers of a redirect or an error describe its own body, not the file.
  const auto linked_or = [&](const char* linked, const char* plain) {
    const std::string value = header(linked);
    return value.empty() && status == 200 ? header(plain) : value;
  };
  RemoteFile file{.commit = header("X-Repo-Commit"), .hash = linked_or("X-Linked-Etag", "ETag")};
  if (!is_commit(file.commit)) file.commit.clear();
  if (file.hash.starts_with("W/")) file.hash.erase(0, 2);
  std::erase(file.hash, '"');
  const std::string size = linked_or("X-Linked-Size", "Content-Length");
  const bool sized =
      std::from_chars(size.data(), size.data() + size.size(), file.size).ec == std::errc();
  file.exists =
      status < 400 && !file.commit.empty() && is_blob_hash(file.hash) && sized && file.size >= 0;
  return file;
}

Error HubClient::refusal(long status, std::string_view revision, std::string_view file) const {
  const std::string cause = header("X-Error-Code");
  const char* remedy =
      settings_.token.empty() ? "set HF_TOKEN" : "check that your token (HF_TOKEN) has access";
  if (cause == "GatedRepo") {
    return fail(ErrorCode::kNotFound, "{} is gated: accept its terms at {}/{}, and {}", model_,
                settings_.endpoint, model_, remedy);
  }
  if (cause == "RevisionNotFound") {
    return fail(ErrorCode::kNotFound, "{} has no revision {} at {}", model_, revision,
                settings_.endpoint);
  }
  // The hub answers alike for a model that is private and one that doesn't exist.
  if (status == 401 || status == 403 || cause == "RepoNotFound") {
    return fail(ErrorCode::kNotFound,
                "{} is not a folder, nor a model that {} offers (HTTP {}); if it is private, {}",
                model_, settings_.endpoint, status, remedy);
  }
  return fail(ErrorCode::kIo, "{} answered HTTP {} for {} of {}; try again later",
              settings_.endpoint, status, file, model_);
}

}  // namespace kvkeep
