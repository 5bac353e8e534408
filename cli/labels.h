// Label files, and a classifier's best answers.
#pragma once

#include <map>

#include "media.h"

namespace rabbet::cli {

struct Answer {
  int64_t index;
  std::string label;
  double score;
};

// One label a line, perhaps after its index.
class Labels {
 public:
  explicit Labels(const std::string& path);

  // The best classes by the output that has a score for each label.
  std::vector<Answer> best(std::span<const Tensor> outputs, std::span<const TensorInfo> infos,
                           size_t count, Notes& notes) const;

 private:
  // By class; empty if these labels are not for that many classes.
  std::vector<std::string> for_classes(int64_t classes) const;

  std::string path_;
  std::vector<std::string> lines_;
  std::map<int64_t, std::string> indexed_;  // Empty unless every line starts with its own index.
};

}  // namespace rabbet::cli
