#include "formats/decoder/config.h"

#include <charconv>

#include "base/error.h"

namespace rabbet::decoder {
namespace {

// Empty unless all of the text is such a number.
template <class T>
std::optional<T> number_in(const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// The parser has checked the text.
double real_of(const Document& number) { return number_in<double>(number.text).value_or(0); }

}  // namespace

Config::Config(const File& file, const std::string& name) : prefix_(name + ": '") {
  try {
    object_ = std::make_shared<const Document>(read_json_object(file, file.bytes()));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

Config::Config(Document object, const std::string& name)
    : object_(std::make_shared<const Document>(std::move(object))), prefix_(name + ": '") {
  if (object_->kind != "object")
    fail("{}: expected a JSON object, found a {}", name, object_->kind);
}

std::string Config::name_of(std::string_view key) const {
  return fmt::format("{}{}'", prefix_, key);
}

const Document* Config::member(std::string_view key) const {
  const Document* found = object_ ? object_->find(key) : nullptr;
  return found != nullptr && found->kind != "null" ? found : nullptr;
}

void Config::expect_kind(const Document& value, std::string_view key, std::string_view kind) const {
  if (value.kind != kind) fail("{} has a value of type {}, not {}", name_of(key), value.kind, kind);
}

const Document* Config::member(std::string_view key, std::string_view kind) const {
  const Document* found = member(key);
  if (found != nullptr) expect_kind(*found, key, kind);
  return found;
}

std::span<const Document> Config::items(std::string_view key, std::string_view kind) const {
  const Document* found = member(key);
  if (found == nullptr) return {};
  const auto list = found->kind == "list" ? std::span(found->items) : std::span(found, 1);
  for (const Document& item : list) expect_kind(item, key, kind);
  return list;
}

int64_t Config::whole(const Document& number, std::string_view key) const {
  const auto value = number_in<int64_t>(number.text);
  if (!value) fail("{} must be a whole number, not {}", name_of(key), number.text);
  return *value;
}

bool Config::is_null(std::string_view key) const {
  return object_ && object_->find(key) != nullptr && !has(key);
}

bool Config::is_on(std::string_view key) const {
  const Document* found = member(key);
  if (found == nullptr) return false;
  return found->kind == "boolean" ? found->text == "true"
                                  : !found->text.empty() || !found->items.empty();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  if (!object_) return names;
  for (const Document& item : object_->items) {
    if (item.kind != "null") names.push_back(item.key);
  }
  return names;
}

std::optional<int64_t> Config::integer(std::string_view key) const {
  const Document* found = member(key, "number");
  return found != nullptr ? std::optional(whole(*found, key)) : std::nullopt;
}

std::optional<double> Config::real(std::string_view key) const {
  const Document* found = member(key, "number");
  return found != nullptr ? std::optional(real_of(*found)) : std::nullopt;
}

std::optional<bool> Config::boolean(std::string_view key) const {
  const Document* found = member(key, "boolean");
  return found != nullptr ? std::optional(found->text == "true") : std::nullopt;
}

std::optional<std::string> Config::string(std::string_view key) const {
  const Document* found = member(key, "string");
  return found != nullptr ? std::optional(found->text) : std::nullopt;
}

Config Config::object(std::string_view key) const {
  Config inner;
  if (const Document* found = member(key, "object")) inner.object_ = {object_, found};
  inner.prefix_ = fmt::format("{}{}.", prefix_, key);
  return inner;
}

Dims Config::integers(std::string_view key) const {
  Dims numbers;
  for (const Document& item : items(key, "number")) numbers.push_back(whole(item, key));
  return numbers;
}

std::vector<double> Config::reals(std::string_view key) const {
  std::vector<double> numbers;
  for (const Document& item : items(key, "number")) numbers.push_back(real_of(item));
  return numbers;
}

std::vector<std::string> Config::strings(std::string_view key) const {
  std::vector<std::string> texts;
  for (const Document& item : items(key, "string")) texts.push_back(item.text);
  return texts;
}

std::vector<Config> Config::objects(std::string_view key) const {
  std::vector<Config> list;
  for (const Document& item : items(key, "object")) {
    Config& inner = list.emplace_back();
    inner.object_ = {object_, &item};
    inner.prefix_ = fmt::format("{}{}.{}.", prefix_, key, list.size() - 1);
  }
  return list;
}

}  // namespace rabbet::decoder
