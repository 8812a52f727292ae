// Every place where a chunk could start has a rank: first by its kind, and then by a hash of the
// text there. A run that is too long is cut at its highest place, and so on with both parts.
#include "app/chunking.h"

#include <tuple>

#include "base/hash.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

constexpr size_t kMaxPieceBytes = 256;
constexpr int kLabelMarkupTokens = 8;

enum class Start { kInLine, kLine, kParagraph, kFile };

// A line, or a sentence of a long one.
struct SourcePiece {
  const SourceFile* file;
  std::string_view text;
  Start start;
  uint64_t hash;
  int64_t tokens_before;
};

std::string_view first_piece(std::string_view text) {
  text = text.substr(0, whole_characters_length(text.substr(0, kMaxPieceBytes)));
  if (const size_t end = text.find('\n'); end != text.npos) return text.substr(0, end + 1);
  if (const size_t end = text.find(". "); end != text.npos) return text.substr(0, end + 1);
  return text;
}

Start start_after(std::string_view before, std::string_view piece) {
  if (before.empty()) return Start::kFile;
  if (!before.ends_with('\n')) return Start::kInLine;
  const bool at_margin = piece.find_first_of(" \t\n") != 0;
  return before.ends_with("\n\n") && at_margin ? Start::kParagraph : Start::kLine;
}

// With one more at the end, which has only the count of tokens.
Result<std::vector<SourcePiece>> cut_into_pieces(std::span<const SourceFile> files,
                                                 const TokenCounter& count_tokens) {
  std::vector<SourcePiece> pieces;
  int64_t tokens = 0;
  for (const SourceFile& file : files) {
    const std::string_view text = file.text;
    for (size_t at = 0; at < text.size(); at += pieces.back().text.size()) {
      const std::string_view piece = first_piece(text.substr(at));
      const uint64_t hash = checksum(std::as_bytes(std::span(at == 0 ? file.label : piece)));
      pieces.push_back({&file, piece, start_after(text.substr(0, at), piece), hash, tokens});
      KV_ASSIGN(const int own, count_tokens(at == 0 ? file.label + std::string(piece) : piece));
      tokens += own + (at == 0 ? kLabelMarkupTokens : 0);
    }
  }
  pieces.push_back({.tokens_before = tokens});
  return pieces;
}

// The highest place that leaves neither part very short. Of equal ones, the nearest the middle.
size_t best_cut(std::span<const SourcePiece> pieces, size_t first, size_t end, int max_tokens) {
  const auto rank = [&](size_t at) {
    const int64_t shorter = std::min(pieces[at].tokens_before - pieces[first].tokens_before,
                                     pieces[end].tokens_before - pieces[at].tokens_before);
    return std::tuple(shorter >= max_tokens / 4, pieces[at].start, pieces[at].hash, shorter);
  };
  size_t best = first + 1;
  for (size_t at = best + 1; at < end; ++at) {
    if (rank(at) > rank(best)) best = at;
  }
  return best;
}

TextChunk join(std::span<const SourcePiece> pieces) {
  TextChunk chunk;
  for (const SourcePiece& piece : pieces) {
    if (chunk.empty() || piece.start == Start::kFile) chunk.push_back({piece.file->label});
    chunk.back().text += piece.text;
  }
  return chunk;
}

}  // namespace

Result<std::vector<TextChunk>> cut_into_chunks(std::span<const SourceFile> files, int max_tokens,
                                               const TokenCounter& count_tokens) {
  KV_ASSIGN(const std::vector<SourcePiece> pieces, cut_into_pieces(files, count_tokens));
  std::vector<TextChunk> chunks;
  std::vector<size_t> ends = {pieces.size() - 1};
  for (size_t first = 0; !ends.empty();) {
    const size_t end = ends.back();
    if (end - first > 1 && pieces[end].tokens_before - pieces[first].tokens_before > max_tokens) {
      ends.push_back(best_cut(pieces, first, end, max_tokens));
      continue;
    }
    chunks.push_back(join(std::span(pieces).subspan(first, end - first)));
    first = end;
    ends.pop_back();
  }
  return chunks;
}

}  // namespace kvkeep
