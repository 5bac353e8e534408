#include "io/column_names.h"

#include "io/strings.h"

namespace rabbet::cli {
namespace {

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

// What all the spellings of a name have in common.
std::string outline_of(std::string_view name) {
  std::string outline = lower_case(name);
  std::erase_if(outline, [](char c) { return !is_alphanumeric(c); });
  return outline;
}

std::string_view take_character(std::string_view& text) {
  size_t size = 1;
  while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

}  // namespace

bool is_exported_as(std::string_view header, std::string_view name) {
  if (header.find_first_of("0123456789") == 0) skip(name, "_");
  while (!header.empty()) {
    const std::string_view character = take_character(header);
    if (!skip(name, character) && (is_alphanumeric(character[0]) || !skip(name, "_"))) return false;
  }
  return name.empty();
}

ColumnNames::ColumnNames(std::span<const std::string> header) : header_(header) {
  for (size_t i = 0; i < header.size(); ++i) by_outline_[outline_of(header[i])].push_back(i);
}

std::span<const size_t> ColumnNames::alike(const std::string& name) const {
  const auto found = by_outline_.find(outline_of(name));
  if (found == by_outline_.end()) return {};
  return found->second;
}

std::vector<size_t> ColumnNames::exactly(const std::string& name) const {
  std::vector<size_t> positions;
  for (const size_t i : alike(name)) {
    if (header_[i] == name || trimmed(header_[i]) == name) positions.push_back(i);
  }
  return positions;
}

std::vector<size_t> ColumnNames::loosely(const std::string& name,
                                         const std::set<std::string>& reserved) const {
  std::vector<size_t> same_case, any_case;
  for (const size_t i : alike(name)) {
    const std::string& header = header_[i];
    if (header != name && reserved.contains(header)) continue;
    if (is_exported_as(header, name) || is_exported_as(trimmed(header), name)) {
      same_case.push_back(i);
    } else if (is_exported_as(lower_case(trimmed(header)), lower_case(name))) {
      any_case.push_back(i);
    }
  }
  return same_case.empty() ? any_case : same_case;
}

}  // namespace rabbet::cli
