// A text file of any size, a few paragraphs at a time.
#pragma once

#include "io/read.h"
#include "io/recoder.h"

namespace rabbet::cli {

// The encodings are those of `decode_text`, and every line ends in "\n" alone.
class TextPieces {
 public:
  explicit TextPieces(std::string path);

  // Nothing after the last. It fails on a file that has only white space.
  std::optional<std::string> next();

 private:
  void read_block();

  std::string path_;
  FileHandle file_;
  std::optional<Recoder> recoder_;
  std::string undecoded_;  // The start of a character that the last block cut.
  std::string text_;       // Read, and not yet given.
  int64_t line_ = 1;       // That `text_` ends in.
  bool after_return_ = false, has_given_ = false;
};

}  // namespace rabbet::cli
