#pragma once

#include <string>
#include <string_view>

namespace rabbet::tokenizing {

// Unicode's NFD, NFC, NFKD or NFKC.
struct NormalForm {
  bool compatible = false;
  bool composed = false;
};

std::string in_normal_form(std::string_view text, NormalForm form);

}  // namespace rabbet::tokenizing
