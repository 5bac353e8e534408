// How a table of options is described, and how a node's options are read through that.
#pragma once

#include <array>
#include <stdexcept>

#include "formats/tflite/flat_table.h"

namespace rabbet::tflite {

// The schema opened a second union of options when the first was nearly full.
enum class OptionsUnion : uint8_t { first, second };

struct OptionsTag {
  uint8_t number;
  OptionsUnion in_union;
  bool operator==(const OptionsTag&) const = default;
};

// What all descriptions have. Each field enters itself, while the compiler makes the description.
struct OptionsTable {
  constexpr void enter(int slot, std::string_view name, char letter_in_layout) {
    if (slot != slots) throw std::logic_error("expected every field, in order of slot");
    size_t end = std::string_view(names.data()).size();
    if (end > 0) names.at(end++) = ' ';
    for (const char letter : name) names.at(end++) = letter;
    names.at(end) = '\0';
    layout.at(slots++) = letter_in_layout;
  }

  OptionsTag tag;
  uint8_t slots = 0;
  std::array<char, 8> layout{};
  std::array<char, 80> names{};  // For messages. A list that does not fit stops the compiler.
};

template <uint8_t kNumber, OptionsUnion kUnion = OptionsUnion::first>
struct Tagged : OptionsTable {
  constexpr Tagged() : OptionsTable{{kNumber, kUnion}} {}
};

// As the type of an option: a vector of `Stored`.
template <class Stored>
struct ListOf {};

template <class T>
constexpr char kLayoutLetter = scalar_letter(sizeof(T));
template <class Stored>
constexpr char kLayoutLetter<ListOf<Stored>> = vector_letter(sizeof(Stored));

// One field of a table. `T` is its type in the file.
template <class T>
struct Option {
  constexpr Option(OptionsTable* table, uint8_t slot, std::string_view name, T fallback = {})
      : tag(table->tag), slot(slot), fallback(fallback) {
    table->enter(slot, name, kLayoutLetter<T>);
  }

  OptionsTag tag;
  uint8_t slot;
  T fallback;
};

// The options of one node.
class NodeOptions {
 public:
  NodeOptions() = default;
  // `fields` is absent if the file leaves them all to their defaults.
  NodeOptions(OptionsTag tag, const FlatTable& fields) : tag_(tag), fields_(fields) {}

  bool are_given() const { return static_cast<bool>(fields_); }

  template <class T>
  T operator[](Option<T> option) const {
    return fields(option.tag).scalar(option.slot, option.fallback);
  }
  bool operator[](Option<bool> option) const;
  Dims operator[](Option<ListOf<int32_t>> option) const;
  Dims operator[](Option<ListOf<int64_t>> option) const;
  std::vector<double> operator[](Option<ListOf<float>> option) const;
  std::string_view operator[](Option<ListOf<char>> option) const;

 private:
  // Fails if an operator reads another table than the one that it lists.
  const FlatTable& fields(OptionsTag tag) const;

  OptionsTag tag_{};
  FlatTable fields_;
};

}  // namespace rabbet::tflite
