// All that steps change, and the checkpoint that holds it.
#pragma once

#include "backend/backend.h"
#include "tune/train/lazy_rows.h"
#include "tune/train/optimizer.h"

namespace rabbet::tune {

struct Learned {
  // The file's weights, and zeros for the optimizer.
  static Learned fresh(const Course& course, Backend& home);
  // Fails unless the checkpoint has just the tensors of this course.
  static Learned read(const Course& course, Backend& home, const std::string& path);
  void write(const Course& course, const std::string& path);

  // A tensor of the state in the file's layout. It is read when it is loaded.
  Constant stored(const Course& course, size_t position);

  std::vector<Tensor> state;  // As Operands has it.
  Progress progress;
  std::map<size_t, LazyRows> lazy;  // By their positions in the state.
};

// Of all the tensors of the state.
int64_t state_bytes(const Course& course);

}  // namespace rabbet::tune
