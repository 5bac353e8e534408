#include "formats/document.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace rabbet {
namespace {

using nlohmann::json;

constexpr size_t kMostDepth = 100;  // Freeing a document recurses.
// Enough to list 100,000 tensors. A document can take fifty times the memory of its text.
constexpr size_t kLargestObject = size_t{16} << 20;

// Takes the parser's events.
class DocumentBuilder {
 public:
  Document& root() { return open_[0].items[0]; }

  bool null() { return add("null"); }
  bool boolean(bool value) { return add("boolean", value ? "true" : "false"); }
  bool number_integer(int64_t value) { return add("number", std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return add("number", std::to_string(value)); }
  bool number_float(double value, const std::string& /*text*/) {
    return add("number", fmt::format("{}", value));
  }
  bool string(std::string& value) { return add("string", std::move(value)); }
  bool binary(json::binary_t& /*value*/) { return add("binary"); }
  bool start_object(size_t /*size*/) { return open("object"); }
  bool start_array(size_t /*size*/) { return open("list"); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& name) {
    key_ = std::move(name);
    return true;
  }
  static bool parse_error(size_t /*at*/, const std::string& /*token*/,
                          const json::exception& error) {
    const std::string_view message = error.what();
    fail("{}", message.substr(message.find(' ') + 1));
  }

 private:
  bool add(std::string_view kind, std::string text = {}) {
    open_.back().items.push_back({kind, std::exchange(key_, {}), std::move(text)});
    return true;
  }
  bool open(std::string_view kind) {
    if (open_.size() > kMostDepth) fail("it is nested more than {} deep", kMostDepth);
    open_.push_back({kind, std::exchange(key_, {})});
    return true;
  }
  bool close() {
    open_[open_.size() - 2].items.push_back(std::move(open_.back()));
    open_.pop_back();
    return true;
  }

  std::vector<Document> open_{1};  // The first holds the root.
  std::string key_;
};

}  // namespace

const Document* Document::find(std::string_view name) const {
  const auto found = std::find_if(items.rbegin(), items.rend(),
                                  [&](const Document& item) { return item.key == name; });
  return found == items.rend() ? nullptr : &*found;
}

std::span<const Document> Document::list(std::string_view name) const {
  const Document* member = find(name);
  if (member == nullptr) return {};
  if (member->kind != "list") fail("'{}' must be a list, not a {}", name, member->kind);
  return member->items;
}

const std::string& Document::string() const {
  if (kind != "string") fail("expected a string, found a {}", kind);
  return text;
}

Document parse_json(std::span<const std::byte> bytes) {
  const auto* first = reinterpret_cast<const char*>(bytes.data());
  DocumentBuilder builder;
  json::sax_parse(first, first + bytes.size(), &builder);
  return std::move(builder.root());
}

Document read_json_object(const File& file, File::Range range) {
  if (range.size() > kLargestObject) {
    refuse("{} bytes of JSON are more than the {} that are read", range.size(), kLargestObject);
  }
  Document root = parse_json({file.read(range).get(), range.size()});
  if (root.kind != "object") fail("expected a JSON object, found a {}", root.kind);
  return root;
}

}  // namespace rabbet
