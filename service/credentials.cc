#include "service/credentials.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/hash.h"
#include "kvstore/disk/posix.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

Status write_new_token(const fs::path& file) {
  Digest random;
  fill_random(std::as_writable_bytes(std::span(random)));
  return replace_file(file, to_hex(random) + '\n');
}

Error tls_error(const fs::path& file, std::string_view expected) {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return fail(ErrorCode::kInvalid, "{} is not {} ({})", file.string(), expected,
              reason != nullptr ? reason : "unreadable");
}

}  // namespace

void fill_random(std::span<std::byte> bytes) {
  KV_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size()) == 1);
}

Result<std::string> read_secret(const fs::path& file) {
  constexpr size_t kMaxBytes = size_t{4} << 20;
  std::ifstream input(file, std::ios::binary);
  if (!input) return system_error(errno, "read " + file.string());
  std::string content(kMaxBytes, '\0');
  if (input.read(content.data(), kMaxBytes)) {
    return fail(ErrorCode::kInvalid, "{} is too large", file.string());
  }
  if (input.bad()) return system_error(errno, "read " + file.string());
  content.resize(input.gcount());
  const std::string_view secret = trimmed(without_byte_order_mark(content));
  if (secret.empty()) return fail(ErrorCode::kInvalid, "{} is empty", file.string());
  return std::string(secret);
}

std::string token_from_environment() {
  const char* value = std::getenv("KVKEEP_TOKEN");
  return std::string(trimmed(value != nullptr ? value : ""));
}

Status check_token(std::string_view token) {
  constexpr size_t kMaxTokenChars = 1024;
  if (token.size() <= kMaxTokenChars &&
      std::ranges::all_of(token, [](unsigned char c) { return c >= ' ' && c <= '~'; })) {
    return {};
  }
  return fail(ErrorCode::kInvalid, "a token has at most {} printable ASCII characters",
              kMaxTokenChars);
}

fs::path token_file(const fs::path& store_folder) { return store_folder / "token"; }

Result<std::string> keep_token(const fs::path& store_folder) {
  const fs::path file = token_file(store_folder);
  if (access(file.c_str(), F_OK) != 0) KV_TRY(write_new_token(file));
  return read_secret(file);
}

bool bears_token(std::string_view header, std::string_view token) {
  constexpr std::string_view kScheme = "bearer ";
  if (token.empty() || header.size() < kScheme.size() ||
      strncasecmp(header.data(), kScheme.data(), kScheme.size()) != 0) {
    return false;
  }
  const Digest borne = Sha256().add(trimmed(header.substr(kScheme.size()))).finish();
  return CRYPTO_memcmp(borne.data(), Sha256().add(token).finish().data(), borne.size()) == 0;
}

Status check_tls_files(const TlsFiles& files) {
  if (files.certificate.empty() != files.key.empty()) {
    return fail(ErrorCode::kInvalid, "TLS needs both a certificate and its key");
  }
  if (files.certificate.empty()) return {};
  KV_TRY(read_secret(files.certificate));
  KV_TRY(read_secret(files.key));
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_server_method()),
                                                                  SSL_CTX_free);
  // Otherwise OpenSSL asks on the terminal for an encrypted key's passphrase.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), files.certificate.c_str()) != 1) {
    return tls_error(files.certificate, "a PEM certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return tls_error(files.key, "the certificate's key, in PEM and with no passphrase");
  }
  return {};
}

}  // namespace kvkeep
