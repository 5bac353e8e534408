#include "io/npy_strings.h"

#include <algorithm>
#include <charconv>

#include "io/messages.h"
#include "io/recoder.h"

namespace rabbet::cli {
namespace {

constexpr size_t kUtf32Bytes = 4;

PaddedStrings padded_to_longest(std::span<const std::string> strings, std::string_view code,
                                size_t unit) {
  size_t width = unit;
  for (const std::string& string : strings) width = std::max(width, string.size());
  PaddedStrings padded{fmt::format("{}{}", code, width / unit)};
  padded.data.reserve(width * strings.size());
  for (const std::string& string : strings)
    padded.data.append(string).append(width - string.size(), '\0');
  return padded;
}

}  // namespace

size_t padded_width(std::string_view descr) {
  if (descr.size() < 3 || (descr[1] != 'U' && descr[1] != 'S')) return 0;
  uint32_t length = 0;
  const char* const end = descr.data() + descr.size();
  if (std::from_chars(&descr[2], end, length).ptr != end) return 0;
  return length * (descr[1] == 'U' ? kUtf32Bytes : 1);
}

Tensor unpadded_strings(std::string_view data, std::string_view descr, const Shape& shape) {
  const Recoder recoder(descr[0] == '>' ? "UTF-32BE" : "UTF-32LE", "UTF-8");
  const size_t width = padded_width(descr);
  Tensor tensor(DType::string, shape);
  std::string text;
  for (size_t i = 0; std::string& string : tensor.as<std::string>()) {
    const std::string_view element = data.substr(width * i++, width);
    if (descr[1] == 'S') {
      text = element;
    } else if (!recoder.recode(element, text)) {
      stop("string {} of the array is not Unicode text", i - 1);
    }
    string = text.substr(0, text.find_last_not_of('\0') + 1);
  }
  return tensor;
}

PaddedStrings padded_strings(std::span<const std::string> strings) {
  if (std::ranges::any_of(strings, [](const std::string& s) { return s.ends_with('\0'); }))
    stop("NumPy's files cannot hold a string that ends in a null character: write a .json file");
  const Recoder recoder("UTF-8", "UTF-32LE");
  std::vector<std::string> wide(strings.size());
  for (size_t i = 0; i < strings.size(); ++i) {
    if (!recoder.recode(strings[i], wide[i])) return padded_to_longest(strings, "|S", 1);
  }
  return padded_to_longest(wide, "<U", kUtf32Bytes);
}

}  // namespace rabbet::cli
