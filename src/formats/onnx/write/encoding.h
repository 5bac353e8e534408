// A protocol buffer as it is put together. Large payloads are only promised, and stream to the
// file.
#pragma once

#include <functional>

#include "base/new_file.h"
#include "formats/onnx/wire.h"

namespace rabbet::onnx {

class Encoding {
 public:
  using Payload = std::function<void(NewFile&)>;

  Encoding() = default;
  // `payload` writes `size` bytes.
  Encoding(int64_t size, Payload payload);
  // The fields of a message, but for those with these numbers.
  Encoding(Bytes message, std::initializer_list<uint32_t> left_out);

  Encoding& integer(uint32_t field, int64_t value);
  Encoding& real(uint32_t field, float value);
  Encoding& bytes(uint32_t field, Bytes value);
  Encoding& message(uint32_t field, Encoding inner);
  Encoding& append(Encoding fields);

  int64_t size() const { return promised_ + std::ssize(tail_); }
  // All of it, if it has no payloads.
  const std::string& text() const { return tail_; }
  void write(NewFile& file) const;

 private:
  struct Part {
    std::string before;
    Payload payload;
  };

  void add_varint(uint64_t value);

  std::vector<Part> parts_;
  int64_t promised_ = 0;  // The bytes of all parts.
  std::string tail_;
};

}  // namespace rabbet::onnx
