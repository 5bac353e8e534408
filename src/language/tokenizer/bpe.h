// Byte-pair encoding: a word starts as its characters, and the best pair of neighbours merges until
// none can. Of equally good pairs, the first does.
#pragma once

#include <unordered_map>
#include <variant>

#include "base/watch.h"
#include "language/tokenizer/vocabulary.h"

namespace rabbet::tokenizing {

// The pairs that merge, the best first, as `tokenizers` lists them.
class MergeList {
 public:
  struct Merge {
    int32_t left, right, result;
  };

  // `tokenizers` refuses a merge that needs a token which there is not, and GGUF allows it.
  enum class IfNoToken : uint8_t { fail, skip };

  MergeList() = default;
  // `halves` has the left and the right text of each.
  MergeList(const Vocabulary& vocabulary, const StringList& halves, IfNoToken if_no_token);

  // A pair's place in the list, or kNone.
  int32_t find(int32_t left, int32_t right) const;
  const Merge& operator[](int32_t rank) const { return merges_[rank]; }
  std::span<const Merge> all() const { return merges_; }

 private:
  std::vector<Merge> merges_;
  HashIndex index_;
};

// Adds the halves of a merge that is written "left right".
void add_merge(StringList& halves, std::string_view line);

// SentencePiece's way: a pair merges if it spells a token, and the highest score is best.
using Scores = std::vector<float>;

struct Bpe {
  // Gives a character without a token the tokens of its bytes.
  void fall_back_on_bytes(const Vocabulary& vocabulary);

  std::variant<MergeList, Scores> pairs;
  // A word that is a token is not taken apart.
  bool whole_words = false;
  std::vector<int32_t> byte_tokens;
  // For a character that has no other token. If there is none, it is dropped.
  int32_t unknown = kNone;
  bool fuse_unknown = false;
};

// Encodes words one after another, for one thread.
class WordEncoder {
 public:
  WordEncoder(const Vocabulary& vocabulary, const Bpe& bpe, std::vector<int32_t>& ids);
  void encode(std::string_view word);

 private:
  // A token, or a character without one. The last symbol of a word only marks its end.
  struct Symbol {
    int32_t id, previous, next;
    uint32_t start;  // In the word.
  };
  struct Candidate {
    double cost;
    int32_t left, after, result;  // `after` follows the pair.

    bool operator<(const Candidate& other) const {
      return cost != other.cost ? cost > other.cost : left > other.left;
    }
  };

  std::string_view text_between(int32_t first, int32_t after) const;
  void add_symbols();
  void consider(int32_t left);
  void merge_all();
  void drain_heap();
  void emit_piece(std::string_view piece, int32_t id);
  void spell_unknown(std::string_view character);

  const Vocabulary& vocabulary_;
  const Bpe& bpe_;
  const Scores* scores_;  // Null if there is a list of merges.
  std::vector<int32_t>& ids_;

  std::string_view word_;
  std::vector<Symbol> symbols_;
  std::vector<Candidate> heap_;
  std::vector<int32_t> spelled_;  // This word's tokens.
  // For each unused token that a pair has spelled, the size of that pair's left half.
  std::unordered_map<int32_t, size_t> unused_cuts_;
  Pace pace_;
};

}  // namespace rabbet::tokenizing
