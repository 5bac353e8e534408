#include "io/text_pieces.h"

#include <cstring>
#include <utility>

#include "base/byte_order_mark.h"
#include "io/messages.h"

namespace rabbet::cli {
namespace {

// About 500 tokens give a model some context, and a short file still has pieces to hold out.
constexpr size_t kLeastPiece = 2048, kMostPiece = 2 * kLeastPiece;

// It ends after a paragraph or, failing that, after a line, before a word, or before a character.
size_t piece_size(std::string_view text) {
  const std::string_view start = text.substr(0, kMostPiece);
  if (const size_t at = start.find("\n\n", kLeastPiece); at != start.npos) return at + 2;
  if (text.size() <= kMostPiece) return text.size();
  if (const size_t at = start.find('\n', kLeastPiece); at != start.npos) return at + 1;
  if (const size_t at = start.find(' ', kLeastPiece); at != start.npos) return at;
  size_t size = kMostPiece;
  while ((text[size] & 0xc0) == 0x80) --size;
  return size;
}

}  // namespace

TextPieces::TextPieces(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rb")) {
  if (!file_) stop("cannot read {}: {}", path_, std::strerror(errno));
}

void TextPieces::read_block() {
  char block[kReadBlockBytes];
  undecoded_.append(block, std::fread(block, 1, sizeof block, file_.get()));
  if (std::ferror(file_.get())) stop("cannot read {}: {}", path_, std::strerror(errno));
  std::string_view bytes = undecoded_;
  if (!recoder_) {
    recoder_.emplace(has_utf16_mark(bytes) ? "UTF-16" : "UTF-8", "UTF-8");
    bytes = without_utf8_mark(bytes);
  }
  std::string decoded;
  const bool is_text =
      recoder_->recode_part(bytes, decoded) && (bytes.empty() || !std::feof(file_.get()));
  undecoded_ = std::string(bytes);
  const size_t null = decoded.find('\0');
  for (const char letter : std::string_view(decoded).substr(0, null)) {
    if (std::exchange(after_return_, letter == '\r') && letter == '\n') continue;
    text_ += letter == '\r' ? '\n' : letter;
    if (text_.back() == '\n') ++line_;
  }
  if (!is_text || null != decoded.npos) reject_encoding(path_, line_);
}

std::optional<std::string> TextPieces::next() {
  while (true) {
    while (text_.size() <= kMostPiece && !std::feof(file_.get())) read_block();
    if (text_.empty() && !has_given_) stop("{}: expected text, found none", path_);
    if (text_.empty()) return std::nullopt;
    std::string piece = text_.substr(0, piece_size(text_));
    text_.erase(0, piece.size());
    if (piece.find_first_not_of(" \t\n") == piece.npos) continue;
    has_given_ = true;
    return piece;
  }
}

}  // namespace rabbet::cli
