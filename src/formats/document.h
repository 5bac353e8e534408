// Parsed JSON. The parser's own tree allocates as it is freed, which ends a process that is out of
// memory.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace rabbet {

struct Document {
  // The last member of this name, or null.
  const Document* find(std::string_view name) const;
  // The items of a member, which must be a list or absent.
  std::span<const Document> list(std::string_view name) const;
  // `text`, if this is a string.
  const std::string& string() const;

  std::string_view kind;
  std::string key;   // In the object that holds it.
  std::string text;  // Of a string, a number or a boolean.
  std::vector<Document> items;
};

Document parse_json(std::span<const std::byte> bytes);

// Sees each value as it ends, after the lists and objects that are open around it, the root first.
// What it takes stays out of the document.
using TakeValue = std::function<bool(std::span<const Document> around, Document& value)>;
// For a file that is too large to hold.
Document parse_json(const File& file, const TakeValue& take);
// A range of a file, which must hold one object of no more than a few MiB.
Document read_json_object(const File& file, File::Range range);

}  // namespace rabbet
