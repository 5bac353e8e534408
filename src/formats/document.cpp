#include "formats/document.h"

#include <algorithm>
#include <istream>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/watch.h"

namespace rabbet {
namespace {

using nlohmann::json;

constexpr size_t kMostDepth = 100;  // Freeing a document recurses.
// Enough to list 100,000 tensors. A document can take fifty times the memory of its text.
constexpr size_t kLargestObject = size_t{16} << 20;

// Takes the parser's events.
class DocumentBuilder {
 public:
  explicit DocumentBuilder(TakeValue take) : take_(std::move(take)) {}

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
    return put({kind, std::exchange(key_, {}), std::move(text)});
  }
  bool open(std::string_view kind) {
    if (open_.size() > kMostDepth) fail("it is nested more than {} deep", kMostDepth);
    open_.push_back({kind, std::exchange(key_, {})});
    return true;
  }
  bool close() {
    Document closed = std::move(open_.back());
    open_.pop_back();
    return put(std::move(closed));
  }
  bool put(Document&& value) {
    const auto around = std::span(open_).subspan(1);
    if (take_ && !around.empty() && take_(around, value)) return true;
    open_.back().items.push_back(std::move(value));
    return true;
  }

  TakeValue take_;
  std::vector<Document> open_{1};  // The first holds the root.
  std::string key_;
};

// Holds a little of a file at a time.
class FileWindow : public std::streambuf {
 public:
  explicit FileWindow(const File& file) : file_(file), rest_(file.bytes()) {}

 protected:
  int_type underflow() override {
    if (rest_.empty()) return traits_type::eof();
    check_watch();
    const size_t size = std::min(kBytes, rest_.size());
    text_.assign(reinterpret_cast<const char*>(file_.read(rest_.first(size)).get()), size);
    rest_ = rest_.subspan(size);
    setg(text_.data(), text_.data(), text_.data() + size);
    return traits_type::to_int_type(text_[0]);
  }

 private:
  static constexpr size_t kBytes = size_t{64} << 10;  // Stays in the cache.

  const File& file_;
  File::Range rest_;
  std::string text_;
};

// Text that is all in memory.
struct WholeText : std::streambuf {
  explicit WholeText(std::span<const std::byte> bytes) {
    char* first = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
    setg(first, first, first + bytes.size());
  }
};

// Each type of input would get a parser of its own, so all are streams.
Document parse_stream(std::streambuf& text, TakeValue take) {
  std::istream stream(&text);
  DocumentBuilder builder(std::move(take));
  json::sax_parse(stream, &builder);
  return std::move(builder.root());
}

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
  WholeText text(bytes);
  return parse_stream(text, {});
}

Document read_json_object(const File& file, File::Range range) {
  if (range.size() > kLargestObject) {
    refuse("{} bytes of JSON are more than the {} that are read", range.size(), kLargestObject);
  }
  Document root = parse_json({file.read(range).get(), range.size()});
  if (root.kind != "object") fail("expected a JSON object, found a {}", root.kind);
  return root;
}

Document parse_json(const File& file, const TakeValue& take) {
  FileWindow window(file);
  return parse_stream(window, take);
}

}  // namespace rabbet
