#pragma once

#include "tune/train/course.h"

namespace rabbet::tune {

// A large matrix on the host whose rows come from the file as they are first looked up, as those of
// a frozen table do. Plain SGD touches no other, so a vocabulary costs only the words that occur.
class LazyRows {
 public:
  static bool suits(const Course& course, size_t weight);
  // Whether the graph only looks up rows of `table`, which its inputs name as they are.
  static bool suffices_for(const Graph& graph, ValueId table);

  explicit LazyRows(Constant source);

  // Loads each row that an integer of these could name.
  void load_for(std::span<const Tensor> inputs);
  void load_all();

  Tensor tensor;

 private:
  void load(int64_t first, int64_t end);

  Constant source_;
  std::vector<bool> is_loaded_;  // Empty once all are.
};

}  // namespace rabbet::tune
