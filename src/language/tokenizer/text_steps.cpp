#include "language/tokenizer/text_steps.h"

#include "base/error.h"
#include "base/watch.h"
#include "language/tokenizer/byte_alphabet.h"

namespace rabbet::tokenizing {
namespace {

// Steps multiply, so a few could fill any memory. Real ones stay under 24, which is NFKC's 11 and
// the byte alphabet's 2.
constexpr size_t kMostGrowth = 64;

// Whether a stretch of the text belongs to the piece of the one before it.
bool joins(Split::Matches matches, bool after_match, bool is_match) {
  switch (matches) {
    case Split::Matches::together:
      return after_match == is_match;
    case Split::Matches::with_previous:
      return is_match && !after_match;
    case Split::Matches::with_next:
      return after_match && !is_match;
    case Split::Matches::alone:
    case Split::Matches::removed:
      break;
  }
  return false;
}

class StepRunner {
 public:
  StepRunner(std::span<const TextStep> steps, size_t bytes, const PieceVisit& visit)
      : steps_(steps), bytes_left_(steps.size(), kMostGrowth * bytes), visit_(visit) {}

  void run(size_t step, Piece piece) {
    if (piece.text.empty()) return;
    pace_(piece.text.size());
    if (step == steps_.size()) return visit_(piece);
    std::visit([&](const auto& what) { apply(what, step, piece); }, steps_[step]);
  }

 private:
  void check_growth(size_t step, size_t bytes) const {
    if (bytes <= bytes_left_[step]) return;
    fail(Error::Kind::limit, "the tokenizer makes a text over {} times as long", kMostGrowth);
  }

  void hand_on(size_t step, const std::string& text, Piece source) {
    check_growth(step, text.size());
    bytes_left_[step] -= text.size();
    run(step + 1, {text, source.is_first});
  }

  void apply(const NormalForm& form, size_t step, Piece piece) {
    hand_on(step, in_normal_form(piece.text, form), piece);
  }

  void apply(const ToByteAlphabet& /*step*/, size_t step, Piece piece) {
    hand_on(step, to_byte_alphabet(piece.text), piece);
  }

  void apply(const Prepend& prepend, size_t step, Piece piece) {
    if ((prepend.unless_present && piece.text.starts_with(prepend.text)) ||
        (prepend.first_only && !piece.is_first)) {
      return run(step + 1, piece);
    }
    hand_on(step, std::string(prepend.text).append(piece.text), piece);
  }

  void apply(const Replace& replace, size_t step, Piece piece) {
    std::string text;
    size_t done = 0;
    replace.pattern.for_each_match(piece.text, [&](size_t start, size_t end) {
      pace_();
      text.append(piece.part(done, start).text).append(replace.text);
      check_growth(step, text.size());
      done = end;
    });
    hand_on(step, text.append(piece.text.substr(done)), piece);
  }

  void apply(const Split& split, size_t step, Piece piece) {
    size_t first = 0, done = 0;  // The bounds of the piece that may still grow.
    bool after_match = false;
    const auto add_stretch = [&](size_t end, bool is_match) {
      if (!joins(split.matches, after_match, is_match)) {
        run(step + 1, piece.part(first, done));
        first = done;
      }
      if (is_match && split.matches == Split::Matches::removed) first = end;
      done = end;
      after_match = is_match;
    };
    split.pattern.for_each_match(piece.text, [&](size_t start, size_t end) {
      if (start > done) add_stretch(start, split.invert);
      add_stretch(end, !split.invert);
    });
    if (done < piece.text.size()) add_stretch(piece.text.size(), split.invert);
    run(step + 1, piece.part(first, done));
  }

  std::span<const TextStep> steps_;
  std::vector<size_t> bytes_left_;  // That each step may still write.
  const PieceVisit& visit_;
  Pace pace_;
};

}  // namespace

void for_each_piece(std::span<const TextStep> steps, Piece piece, const PieceVisit& visit) {
  StepRunner(steps, piece.text.size(), visit).run(0, piece);
}

std::string rewritten(std::span<const TextStep> steps, std::string_view text) {
  std::string result;
  for_each_piece(steps, {text}, [&](Piece piece) { result += piece.text; });
  return result;
}

}  // namespace rabbet::tokenizing
