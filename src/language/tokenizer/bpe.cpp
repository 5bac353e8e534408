#include "language/tokenizer/bpe.h"

#include <algorithm>

#include "text/utf8.h"

namespace rabbet::tokenizing {
namespace {

constexpr int kByteValues = 256;
// Positions of symbols are 32 bits wide.
constexpr size_t kLongestWord = size_t{1} << 30;
// What a step of the heap costs, against an element of a simple loop.
constexpr int64_t kHeapStep = 16;

uint64_t pair_key(int32_t left, int32_t right) { return static_cast<uint64_t>(left) << 32 | right; }

}  // namespace

MergeList::MergeList(const Vocabulary& vocabulary, const StringList& halves, IfNoToken if_no_token)
    : index_(halves.size() / 2) {
  merges_.reserve(halves.size() / 2);
  Pace pace;
  for (size_t i = 0; i < halves.size(); i += 2) {
    const std::string_view left = halves[i], right = halves[i + 1];
    const auto id_of = [&](std::string_view text) {
      const int32_t id = vocabulary.find(text);
      if (id != kNone || if_no_token == IfNoToken::skip) return id;
      fail("the merge of '{}' and '{}' needs a token '{}'", left, right, text);
    };
    // The halves lie side by side.
    const std::string_view joined(left.begin(), right.end());
    pace(joined.size());
    const Merge merge{.left = id_of(left), .right = id_of(right), .result = id_of(joined)};
    if (merge.left == kNone || merge.right == kNone || merge.result == kNone) continue;
    if (vocabulary.kind(merge.result) == TokenKind::control) continue;
    index_.slot(pair_key(merge.left, merge.right), [&](int32_t rank) {
      return merges_[rank].left == merge.left && merges_[rank].right == merge.right;
    }) = merges_.size();
    merges_.push_back(merge);
  }
}

int32_t MergeList::find(int32_t left, int32_t right) const {
  return index_.find(pair_key(left, right), [&](int32_t rank) {
    return merges_[rank].left == left && merges_[rank].right == right;
  });
}

void add_merge(StringList& halves, std::string_view line) {
  const size_t space = line.find(' ', 1);
  if (space == std::string_view::npos) fail("the merge '{}' is not two tokens", line);
  halves.push_back(line.substr(0, space));
  halves.push_back(line.substr(space + 1));
}

void Bpe::fall_back_on_bytes(const Vocabulary& vocabulary) {
  for (int byte = 0; byte < kByteValues; ++byte) {
    byte_tokens.push_back(vocabulary.find(byte_token(static_cast<char>(byte))));
  }
}

WordEncoder::WordEncoder(const Vocabulary& vocabulary, const Bpe& bpe, std::vector<int32_t>& ids)
    : vocabulary_(vocabulary), bpe_(bpe), scores_(std::get_if<Scores>(&bpe.pairs)), ids_(ids) {}

void WordEncoder::encode(std::string_view word) {
  if (word.size() > kLongestWord) fail(Error::Kind::limit, "a word has {} bytes", word.size());
  if (bpe_.whole_words) {
    const int32_t id = vocabulary_.find(word);
    if (id != kNone && vocabulary_.kind(id) != TokenKind::control) return ids_.push_back(id);
  }
  word_ = word;
  add_symbols();
  merge_all();
  spelled_.clear();
  for (int32_t at = 0; symbols_[at].next != kNone; at = symbols_[at].next) {
    emit_piece(text_between(at, symbols_[at].next), symbols_[at].id);
  }
  ids_.insert(ids_.end(), spelled_.begin(), spelled_.end());
}

std::string_view WordEncoder::text_between(int32_t first, int32_t after) const {
  return word_.substr(symbols_[first].start, symbols_[after].start - symbols_[first].start);
}

void WordEncoder::add_symbols() {
  symbols_.clear();
  const auto add = [&](int32_t id, size_t start) {
    const int32_t at = symbols_.size();
    symbols_.push_back({id, at - 1, at + 1, static_cast<uint32_t>(start)});
  };
  spelled_.clear();
  for (size_t start = 0; start < word_.size();) {
    pace_();
    const std::string_view character = first_character(word_.substr(start));
    // SentencePiece replaces unknown characters after merging, and `tokenizers` before.
    const int32_t id = vocabulary_.find(character);
    if (id != kNone || scores_ != nullptr) {
      spelled_.push_back(id);
    } else {
      spell_unknown(character);
    }
    while (symbols_.size() < spelled_.size()) add(spelled_[symbols_.size()], start);
    start += character.size();
  }
  add(kNone, word_.size());
  symbols_.back().next = kNone;
}

void WordEncoder::consider(int32_t left) {
  if (left == kNone) return;
  const int32_t right = symbols_[left].next, after = symbols_[right].next;
  if (after == kNone) return;
  if (scores_ != nullptr) {
    const int32_t id = vocabulary_.find(text_between(left, after));
    if (id == kNone) return;
    const TokenKind kind = vocabulary_.kind(id);
    if (kind == TokenKind::control || kind == TokenKind::byte) return;
    if (kind == TokenKind::unused) unused_cuts_[id] = text_between(left, right).size();
    heap_.push_back({-(*scores_)[id], left, after, id});
  } else {
    const auto& merges = std::get<MergeList>(bpe_.pairs);
    const int32_t rank = merges.find(symbols_[left].id, symbols_[right].id);
    if (rank == kNone) return;
    heap_.push_back({static_cast<double>(rank), left, after, merges[rank].result});
  }
  std::push_heap(heap_.begin(), heap_.end());
}

// No merge crosses a place whose two bytes no token has. SentencePiece's word is the whole text,
// and so its heap stays small.
void WordEncoder::merge_all() {
  const auto text_of = [&](int32_t at) {
    const int32_t id = symbols_[at].id;
    return id == kNone ? text_between(at, at + 1) : vocabulary_.text(id);
  };
  const int32_t count = symbols_.size() - 1;
  for (int32_t right = 1; right < count; ++right) {
    pace_(kHeapStep);
    const bool may_join = vocabulary_.has_neighbours(text_of(right - 1).back(), text_of(right)[0]);
    may_join ? consider(right - 1) : drain_heap();
  }
  drain_heap();
}

void WordEncoder::drain_heap() {
  while (!heap_.empty()) {
    pace_(kHeapStep);
    std::pop_heap(heap_.begin(), heap_.end());
    const Candidate best = heap_.back();
    heap_.pop_back();
    Symbol& left = symbols_[best.left];
    // One of the two has merged with something else since.
    if (left.next == kNone || symbols_[left.next].next != best.after) continue;
    symbols_[left.next].next = kNone;
    left.id = best.result;
    left.next = best.after;
    symbols_[best.after].previous = best.left;
    consider(left.previous);
    consider(best.left);
  }
}

// An unused token falls apart into the pair that it came from.
void WordEncoder::emit_piece(std::string_view piece, int32_t id) {
  std::vector<std::string_view> waiting;
  while (true) {
    for (auto cut = unused_cuts_.find(id); cut != unused_cuts_.end(); cut = unused_cuts_.find(id)) {
      waiting.push_back(piece.substr(cut->second));
      piece = piece.substr(0, cut->second);
      id = vocabulary_.find(piece);
    }
    id == kNone ? spell_unknown(piece) : spelled_.push_back(id);
    if (waiting.empty()) return;
    piece = waiting.back();
    waiting.pop_back();
    id = vocabulary_.find(piece);
  }
}

void WordEncoder::spell_unknown(std::string_view character) {
  const auto token_of = [&](char byte) { return bpe_.byte_tokens[static_cast<uint8_t>(byte)]; };
  if (!bpe_.byte_tokens.empty() && std::ranges::count(character, kNone, token_of) == 0) {
    for (const char byte : character) spelled_.push_back(token_of(byte));
  } else if (bpe_.unknown != kNone) {
    if (!bpe_.fuse_unknown || spelled_.empty() || spelled_.back() != bpe_.unknown)
      spelled_.push_back(bpe_.unknown);
  }
}

}  // namespace rabbet::tokenizing
