// Protocol buffers, read in place. A field of an unexpected wire type counts as unknown.
#pragma once

#include <protozero/pbf_reader.hpp>

#include "base/shape.h"

namespace rabbet::onnx {

using Bytes = std::string_view;

// Cases for a switch over Message::field.
constexpr uint32_t varint(uint32_t number) { return number << 3; }
constexpr uint32_t fixed64(uint32_t number) { return number << 3 | 1; }
constexpr uint32_t delimited(uint32_t number) { return number << 3 | 2; }
constexpr uint32_t fixed32(uint32_t number) { return number << 3 | 5; }

class Message : public protozero::pbf_reader {
 public:
  explicit Message(Bytes bytes) : pbf_reader(bytes.data(), bytes.size()) {}

  uint32_t field() const { return tag_and_type(); }
  Bytes bytes() {
    const protozero::data_view view = get_view();
    return {view.data(), view.size()};
  }
  // One more element of a repeated field, or a packed run of them.
  void append(Dims& integers) {
    if (wire_type() == protozero::pbf_wire_type::varint) return integers.push_back(get_int64());
    for (const int64_t integer : get_packed_int64()) integers.push_back(integer);
  }
};

// Every occurrence of a field that holds text or a message.
inline std::vector<Bytes> repeated(Bytes bytes, uint32_t number) {
  std::vector<Bytes> found;
  for (Message message(bytes); message.next(number, protozero::pbf_wire_type::length_delimited);) {
    found.push_back(message.bytes());
  }
  return found;
}

// The last occurrence; empty if there is none.
inline Bytes single(Bytes bytes, uint32_t number) {
  Bytes found;
  for (Message message(bytes); message.next(number, protozero::pbf_wire_type::length_delimited);) {
    found = message.bytes();
  }
  return found;
}

inline int64_t integer_field(Bytes bytes, uint32_t number, int64_t fallback = 0) {
  for (Message message(bytes); message.next(number, protozero::pbf_wire_type::varint);) {
    fallback = message.get_int64();
  }
  return fallback;
}

inline Dims integer_fields(Bytes bytes, uint32_t number) {
  Dims found;
  for (Message message(bytes); message.next(number);) {
    if (message.field() == varint(number) || message.field() == delimited(number)) {
      message.append(found);
    } else {
      message.skip();
    }
  }
  return found;
}

}  // namespace rabbet::onnx
