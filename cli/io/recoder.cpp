#include "io/recoder.h"

#include <cerrno>

#include "io/read.h"

namespace rabbet::cli {

bool Recoder::recode(std::string_view bytes, std::string& result) const {
  result.clear();
  return recode_part(bytes, result) && bytes.empty();
}

bool Recoder::recode_part(std::string_view& bytes, std::string& result) const {
  while (!bytes.empty()) {
    char block[kReadBlockBytes];
    char* from = const_cast<char*>(bytes.data());  // iconv only reads it.
    char* to = block;
    size_t left = bytes.size(), room = sizeof block;
    const int cause = iconv(converter_.get(), &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
    result.append(block, to);
    bytes = {from, left};
    if (cause != 0 && cause != E2BIG) return cause == EINVAL;
  }
  return true;
}

}  // namespace rabbet::cli
