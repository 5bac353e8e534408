// An array's elements as texts that read back exactly.
#pragma once

#include <rabbet/tensor.hpp>

namespace rabbet::cli {

class ElementTexts {
 public:
  explicit ElementTexts(Tensor array);
  // A string comes as it is, and a float with the digits that its value needs as a double.
  std::string operator[](size_t index) const;

 private:
  Tensor array_;
  std::vector<double> numbers_;
};

}  // namespace rabbet::cli
