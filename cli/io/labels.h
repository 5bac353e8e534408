// Label files, and a classifier's top classes.
#pragma once

#include <rabbet/tensor.hpp>

#include "io/messages.h"

namespace rabbet::cli {

struct TopClass {
  int64_t index;
  std::string label;
  double score;
};

// A line such as "7: cock" or "5 stars", whose number may be an index or a part of the label.
struct NumberedLine {
  int64_t number;
  std::string rest;
  bool marked;  // By punctuation or a tab, as an index is.
  size_t line;
};

// The content of a file that gives these names back.
std::string label_lines(std::span<const std::string> names);

// One label a line, perhaps after its index.
class LabelFile {
 public:
  explicit LabelFile(const std::string& path);

  // The best classes by the output that has a score for each label.
  std::vector<TopClass> best(std::span<const Tensor> outputs, std::span<const TensorInfo> infos,
                             size_t count, Notes& notes) const;

 private:
  // By class; empty if these labels are not for that many classes.
  std::vector<std::string> for_classes(int64_t classes) const;

  std::string path_;
  std::vector<std::string> lines_;
  std::vector<NumberedLine> numbered_;  // The lines that may start with an index.
};

}  // namespace rabbet::cli
