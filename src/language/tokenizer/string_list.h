#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace rabbet::tokenizing {

// Many short strings in one block.
class StringList {
 public:
  size_t size() const { return starts_.size() - 1; }
  std::string_view operator[](size_t i) const {
    return {bytes_.data() + starts_[i], starts_[i + 1] - starts_[i]};
  }

  void push_back(std::string_view text) {
    if (bytes_.size() + text.size() > std::numeric_limits<uint32_t>::max()) {
      fail(Error::Kind::limit, "the tokens have more than 4 GiB of text");
    }
    bytes_ += text;
    starts_.push_back(bytes_.size());
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> starts_{0};
};

}  // namespace rabbet::tokenizing
