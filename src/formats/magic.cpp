#include "formats/magic.h"

#include <algorithm>

#include "base/byte_order_mark.h"
#include "base/error.h"

namespace rabbet {
namespace {

// The first characters, past a byte-order mark and white space.
std::string_view opening_text(std::span<const std::byte> bytes) {
  const std::string_view text =
      without_utf8_mark({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

// Empty if it is nothing that is known.
std::string_view mistaken_for_a_model(std::span<const std::byte> bytes) {
  if (bytes.empty()) return "an empty file";
  const std::string_view text = opening_text(bytes);
  if (text.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; run 'git lfs pull' to get the file that it stands for";
  }
  for (const std::string_view tag :
       {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<head", "<?xml"}) {
    if (text.starts_with(tag)) return "an HTML or XML page; download the raw file instead";
  }
  if (text.starts_with("\x1f\x8b")) return "a gzip archive; unpack it first";
  return {};
}

}  // namespace

void refuse_lookalike(std::span<const std::byte> bytes, std::string_view expected) {
  const std::string_view found = mistaken_for_a_model(bytes);
  if (!found.empty()) fail("expected {}, found {}", expected, found);
}

}  // namespace rabbet
