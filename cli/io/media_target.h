// Fits pictures and sound to a model's inputs, and turns outputs into pictures.
#pragma once

#include "commands/commands.h"
#include "io/image.h"

namespace rabbet::cli {

// What was assumed, for the user to read. Each remark is made once.
class Notes {
 public:
  void add(const std::string& note);
  // Writes the new ones to standard error.
  void show();

 private:
  std::vector<std::string> notes_;
  size_t shown_ = 0;
};

struct Destination {
  const TensorInfo& info;
  Shape shape;  // With -1 for the axes that the file may decide.
  const Preparation& preparation;
  const std::map<std::string, std::string>& metadata;
  Notes& notes;
  int64_t unpacked_limit;
};

Tensor image_input(std::string_view content, const Destination& to);

bool is_wav(std::string_view content);
Tensor audio_input(std::string_view content, const Destination& to);

bool is_image_like(const Shape& shape);
Image image_output(const Tensor& tensor, const TensorInfo& info, std::string_view channel_order,
                   Notes& notes);

}  // namespace rabbet::cli
