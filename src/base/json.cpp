#include "base/json.h"

#include <nlohmann/json.hpp>

namespace rabbet {

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {
  if (text_.find('\xc2') == text_.npos) return;
  // JSON allows the controls U+0080 to U+009F as they are, but terminals obey them.
  const std::string plain = std::exchange(text_, {});
  for (size_t i = 0; i < plain.size(); ++i) {
    if (plain[i] == '\xc2' && (plain[i + 1] & 0xe0) == 0x80) {
      const auto code = static_cast<unsigned char>(plain[++i]);
      text_ += {'\\', 'u', '0', '0', code < 0x90 ? '8' : '9', "0123456789abcdef"[code % 16]};
    } else {
      text_ += plain[i];
    }
  }
}

Json::Json(double number) : text_(nlohmann::json(number).dump()) {}

Json Json::array() {
  Json json;
  json.text_ = "[]";
  return json;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json json;
  json.text_ = "{}";
  for (const auto& [key, value] : members) json.add(key, value);
  return json;
}

void Json::push(const Json& item) { append(item.text_); }

void Json::add(std::string_view key, const Json& value) {
  append(Json(key).text_ + ':' + value.text_);
}

void Json::append(const std::string& part) {
  text_.insert(text_.size() - 1, text_.size() > 2 ? ',' + part : part);
}

}  // namespace rabbet
