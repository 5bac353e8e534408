#include "formats/onnx/write/encoding.h"

#include <algorithm>
#include <utility>

#include <protozero/buffer_string.hpp>

#include "base/watch.h"

namespace rabbet::onnx {

Encoding::Encoding(int64_t size, Payload payload) : promised_(size) {
  parts_.push_back({{}, std::move(payload)});
}

Encoding::Encoding(Bytes message, std::initializer_list<uint32_t> left_out) {
  for (Message fields(message); fields.length() > 0;) {
    const Bytes rest = message.substr(message.size() - fields.length());
    fields.next();
    const bool is_kept = std::ranges::find(left_out, fields.tag()) == left_out.end();
    fields.skip();
    if (is_kept) tail_ += rest.substr(0, rest.size() - fields.length());
  }
}

void Encoding::add_varint(uint64_t value) { protozero::add_varint_to_buffer(&tail_, value); }

Encoding& Encoding::integer(uint32_t field, int64_t value) {
  add_varint(varint(field));
  add_varint(value);
  return *this;
}

Encoding& Encoding::real(uint32_t field, float value) {
  add_varint(fixed32(field));
  tail_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  return *this;
}

Encoding& Encoding::bytes(uint32_t field, Bytes value) {
  add_varint(delimited(field));
  add_varint(value.size());
  tail_ += value;
  return *this;
}

Encoding& Encoding::message(uint32_t field, Encoding inner) {
  add_varint(delimited(field));
  add_varint(inner.size());
  return append(std::move(inner));
}

Encoding& Encoding::append(Encoding fields) {
  for (Part& part : fields.parts_) {
    promised_ += std::ssize(tail_);
    parts_.push_back({std::exchange(tail_, {}) + part.before, std::move(part.payload)});
  }
  promised_ += fields.promised_;
  tail_ += fields.tail_;
  return *this;
}

void Encoding::write(NewFile& file) const {
  for (const Part& part : parts_) {
    check_watch();
    file.write(part.before);
    part.payload(file);
  }
  file.write(tail_);
}

}  // namespace rabbet::onnx
