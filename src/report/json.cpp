#include "report/json.h"

#include <nlohmann/json.hpp>

namespace rabbet {

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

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
