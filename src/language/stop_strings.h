// Ends a text that comes in pieces before the first of some strings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rabbet {

// It cuts only between characters, if the pieces hold whole ones.
class StopStrings {
 public:
  // Fails if one is empty, or is not UTF-8.
  explicit StopStrings(std::vector<std::string> stops);

  // Gives the text that is now known to come before any stop. Not to be called once one is `found`.
  std::string push(std::string_view piece);
  bool found() const { return found_; }
  // What was held back, since it might have begun a stop.
  std::string finish();

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool found_ = false;
};

}  // namespace rabbet
