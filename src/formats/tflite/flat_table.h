// FlatBuffers, read by slot number. Each access is verified, so no schema has to be compiled in.
#pragma once

#include <cstring>

#include "base/allowance.h"
#include "formats/source.h"

namespace rabbet::tflite {

using Bytes = std::span<const std::byte>;

// A table's layout has a letter for each slot. A digit is the size of a scalar, and a letter from
// 'a' on that of a vector's elements: 'a' for 1 and for text, 'b' for 2, 'd' for 4 and 'h' for 8.
constexpr char scalar_letter(size_t size) { return static_cast<char>('0' + size); }
constexpr char vector_letter(size_t size) { return static_cast<char>('a' + size - 1); }

// A default table stands for an absent one: all its fields are absent too.
class FlatTable {
 public:
  FlatTable() = default;
  // Of a FlatBuffer that fills `buffer`, a range of `file`.
  static FlatTable root(const File& file, Bytes buffer);

  explicit operator bool() const { return table_ != nullptr; }
  // One past the last slot that holds a field.
  int slots() const;
  // From the start of the buffer: its own, and that of the object which a field refers to.
  int64_t offset() const { return table_ - file_.data(); }
  int64_t offset(int slot) const { return follow(field(slot, sizeof(uint32_t))) - file_.data(); }
  bool has(int slot) const { return field(slot, 1) != nullptr; }

  template <class T>
  T scalar(int slot, T fallback = {}) const {
    if (const std::byte* data = field(slot, sizeof(T))) std::memcpy(&fallback, data, sizeof(T));
    return fallback;
  }
  bool flag(int slot, bool fallback = false) const { return scalar<uint8_t>(slot, fallback) != 0; }

  // A vector of `Stored`, each converted to `T`.
  template <class Stored, class T = int64_t>
  std::vector<T> array(int slot) const {
    const Bytes data = bytes(slot, sizeof(Stored));
    spend_copied(data.size() / sizeof(Stored) * sizeof(T));
    std::vector<Stored> stored(data.size() / sizeof(Stored));
    if (!data.empty()) std::memcpy(stored.data(), data.data(), data.size());
    return {stored.begin(), stored.end()};
  }
  // A vector's elements, in place.
  Bytes bytes(int slot, size_t element_size = 1) const { return fetch(range(slot, element_size)); }
  // Where they lie; they are not fetched.
  Bytes range(int slot, size_t element_size = 1) const;
  std::string_view text(int slot) const;
  FlatTable table(int slot) const;
  std::vector<FlatTable> tables(int slot) const;

 private:
  // Another table of the same buffer.
  FlatTable at(const std::byte* table) const;
  Bytes fetch(Bytes range) const { return range.empty() ? range : source_->fetch(range); }
  // As much as lies within the buffer, for the verifier to read.
  void fetch(int64_t offset, size_t size) const;
  const std::byte* field(int slot, size_t size) const;
  const std::byte* follow(const std::byte* offset) const;

  const File* source_ = nullptr;
  Bytes file_;
  const std::byte* table_ = nullptr;
};

// A FlexBuffers map of numbers, strings and lists of numbers. Empty if the bytes are no such map.
Attributes read_attributes(Bytes bytes);

}  // namespace rabbet::tflite
