// How the library and the command write JSON.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>

namespace rabbet {

// A JSON value, held as its text. The JSON library's trees allocate while they are destroyed, which
// would end the process when memory has run out.
class Json {
 public:
  Json() = default;
  // Bytes that are not UTF-8 become U+FFFD.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool truth) : text_(truth ? "true" : "false") {}
  Json(double number);
  Json(std::integral auto number) : text_(std::to_string(number)) {}

  static Json array();
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
  void push(const Json& item);                        // Onto an array.
  void add(std::string_view key, const Json& value);  // To an object.

  const std::string& text() const { return text_; }
  std::string line() const { return text_ + '\n'; }

 private:
  void append(const std::string& part);

  std::string text_ = "null";
};

}  // namespace rabbet
