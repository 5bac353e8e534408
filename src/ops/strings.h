// Work on the text of strings, in plain code on the host.
#pragma once

#include "ir/builder.h"

namespace rabbet {

class StringTable;

// These functions are kept for later runs, and may be called from many threads.
using TextMap = std::function<Scalar(StringTable& strings, std::string_view text)>;
using Pieces = std::vector<std::string_view>;
using TextCutter = std::function<void(std::string_view text, Pieces& pieces)>;

// One element for each string. A string is given as its handle.
Value map_text(Value x, DType dtype, TextMap function);
// The same for elements of any type. The text of a number is its bytes in memory.
Value map_bytes(Value x, DType dtype, TextMap function);
// The two broadcast.
Value joined_text(Value a, Value b);
// For each string, an int64 that compares with the others as its bytes do.
Value text_ranks(Value x);

// A cast that may be from or to strings. Floats are written with 8 significant digits, or with
// `fixed` 6 decimals. A string that is not a number fails the run.
Value cast_with_text(Value x, DType to, bool fixed = false);

struct CutText {
  Value pieces;  // [...,n], where n is the most that any string has.
  Value counts;  // int64 [...]
};
// `cut` appends the pieces of one string. This ends a segment.
CutText cut_text(Value x, TextCutter cut, std::string_view padding);

}  // namespace rabbet
