// What a picture or a sound is fitted to.
#pragma once

#include <map>

#include <rabbet/tensor.hpp>

#include "io/messages.h"

namespace rabbet::cli {

// How pictures and sound become numbers. What is empty comes from the model, or is assumed.
struct Preparation {
  std::vector<double> mean, scale;
  std::string channel_order;
  int sample_rate = 0;
};

// A model's input, and all else that has a say.
struct MediaTarget {
  const TensorInfo& info;
  Shape shape;  // With -1 for the axes that the file may decide.
  const Preparation& preparation;
  const std::map<std::string, std::string>& metadata;
  Notes& notes;
  int64_t unpacked_limit;
};

}  // namespace rabbet::cli
