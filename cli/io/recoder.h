// Text from one encoding to another.
#pragma once

#include <iconv.h>

#include <memory>
#include <string>
#include <string_view>

namespace rabbet::cli {

class Recoder {
 public:
  // The encodings have iconv's names.
  Recoder(const char* from, const char* to) : converter_(iconv_open(to, from), iconv_close) {}

  // False if some bytes are not text. `result` is then what came before them.
  bool recode(std::string_view bytes, std::string& result) const;
  // For a stream: appends to `result`, and leaves in `bytes` the start of a character that is cut.
  bool recode_part(std::string_view& bytes, std::string& result) const;

 private:
  std::unique_ptr<void, decltype(&iconv_close)> converter_;
};

}  // namespace rabbet::cli
