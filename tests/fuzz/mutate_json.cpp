#include <nlohmann/json.hpp>
#include <vector>

#include "models.h"

namespace rabbet::fuzz {
namespace {

using nlohmann::json;

// A walk from the root, which favours settings over the items of long lists.
json& some_value(json& root, Dice& dice) {
  json* value = &root;
  while (value->is_structured() && !value->empty() && (value == &root || !dice.one_in(5))) {
    value = &*std::next(value->begin(), dice.below(value->size()));
  }
  return *value;
}

void change_scalar(json& value, Dice& dice) {
  if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_string()) {
    mutate_bytes(value.get_ref<std::string&>());
  } else if (value.is_number_float()) {
    value = dice.real();
  } else {
    value = dice.integer(value.is_number() ? value.get<int64_t>() : 0);
  }
}

}  // namespace

void mutate_json(std::string& text, Dice& dice) {
  json root = json::parse(text);
  json& value = some_value(root, dice);
  if (dice.one_in(6)) {
    value = json(some_value(root, dice));
  } else if (!value.is_structured() || value.empty()) {
    change_scalar(value, dice);
  } else if (const auto item = std::next(value.begin(), dice.below(value.size()));
             value.is_array() && dice.one_in(2)) {
    value.push_back(json(*item));
  } else {
    value.erase(item);
  }
  text = root.dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::ignore);
}

}  // namespace rabbet::fuzz
