#include "language/tokenizer/utf8.h"

#include <utf8proc.h>

namespace rabbet {

size_t find_invalid_utf8(std::string_view bytes) {
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  for (size_t at = 0; at < bytes.size();) {
    utf8proc_int32_t point = 0;
    const auto size = data[at] < 0x80 ? 1 : utf8proc_iterate(data + at, bytes.size() - at, &point);
    if (size < 0) return at;
    at += size;
  }
  return std::string_view::npos;
}

}  // namespace rabbet
