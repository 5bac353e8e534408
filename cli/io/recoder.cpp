#include "io/recoder.h"

#include <cerrno>

#include "io/read.h"

namespace rabbet::cli {

bool Recoder::recode(std::string_view bytes, std::string& result) const {
  result.clear();
  char* from = const_cast<char*>(bytes.data());  // iconv only reads it.
  for (size_t left = bytes.size(); left > 0;) {
    char block[kReadBlockBytes];
    char* to = block;
    size_t room = sizeof block;
    const bool failed = iconv(converter_.get(), &from, &left, &to, &room) == SIZE_MAX;
    const bool is_bad = failed && errno != E2BIG;
    result.append(block, to);
    if (is_bad) return false;
  }
  return true;
}

}  // namespace rabbet::cli
