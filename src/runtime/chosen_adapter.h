#pragma once

#include <string>

namespace rabbet {

// While this lives, a language model that this thread opens gets the LoRA adapter in a folder, or
// none if that is empty. A Model's own options have no place for it.
class ChosenAdapter {
 public:
  explicit ChosenAdapter(const std::string& folder);
  ChosenAdapter(const ChosenAdapter&) = delete;
  ~ChosenAdapter();

 private:
  const std::string* outer_;
};

}  // namespace rabbet
