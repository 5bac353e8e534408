// What is done to a text before BPE sees its words.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "language/tokenizer/normal_form.h"
#include "language/tokenizer/pattern.h"

namespace rabbet::tokenizing {

// How SentencePiece spells a space.
inline constexpr char kSpaceMark[] = "▁";
// The pattern that `tokenizers` builds into its ByteLevel step.
inline constexpr char kGpt2Pattern[] =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// That of its Digits step, which knows a few more than its patterns do.
inline constexpr char kDigitPattern[] = R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])";

// A part of the text that is being encoded.
struct Piece {
  Piece part(size_t start, size_t end) const {
    return {text.substr(start, end - start), is_first && start == 0};
  }

  std::string_view text;
  bool is_first = true;
};

struct Prepend {
  std::string text;
  bool unless_present = false;
  bool first_only = false;
};

struct Replace {
  Pattern pattern;
  std::string text;
};

struct Split {
  // What becomes of the matches. `together`: those that touch are one piece.
  enum class Matches : uint8_t { alone, together, removed, with_previous, with_next };

  Pattern pattern;
  Matches matches = Matches::alone;
  bool invert = false;  // What lies between the matches counts as the matches.
};

struct ToByteAlphabet {};

using TextStep = std::variant<NormalForm, Prepend, Replace, Split, ToByteAlphabet>;
using TextSteps = std::vector<TextStep>;
using PieceVisit = std::function<void(Piece)>;

// Visits the pieces that come out of the last step, of which none is empty.
void for_each_piece(std::span<const TextStep> steps, Piece piece, const PieceVisit& visit);
// Those pieces, joined.
std::string rewritten(std::span<const TextStep> steps, std::string_view text);

}  // namespace rabbet::tokenizing
