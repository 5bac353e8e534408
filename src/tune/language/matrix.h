#pragma once

#include "formats/named_tensors.h"
#include "tune/moments.h"
#include "tune/subject.h"

namespace rabbet::tune {

// Null for floats.
const BlockFormat* format_of(Width width);

// One matrix of a language model, and what it becomes at each width.
class Matrix {
 public:
  Matrix(Workshop& workshop, StoredTensor source);

  int64_t rows() const { return source_.shape[0]; }
  int64_t depth() const { return source_.shape[1]; }
  // Reads all weights, and gives the largest magnitude, or infinity if one is not finite.
  float study();
  // The mean square of each column, after that.
  const std::vector<float>& column_squares() const { return column_squares_; }

  // These multiply the weights by factors, before any width is asked for.
  void scale_rows(int64_t first, std::span<const float> factors);
  void scale_columns(std::span<const float> factors);
  // Rounds it to a width of blocks, for inputs that are those of `moments` divided by the columns'
  // factors. Other widths are rounded without.
  void calibrate(Width width, const Moments& moments);

  double error(Width width);
  // It must not outlive this.
  StoredTensor stored(Width width);

 private:
  struct Version {
    Tensor data;
    double error;
  };

  // float32[count, depth], with the factors.
  Tensor floats(int64_t first, int64_t count) const;
  int64_t slab_rows() const;
  bool is_as_stored(Width width) const;
  Type type_at(Width width) const;
  Version make(Width width, const Moments* moments = nullptr) const;
  const Version& version(Width width);

  Workshop& workshop_;
  StoredTensor source_;
  std::vector<float> column_squares_, row_factors_, column_factors_;
  Tensor examples_;  // Of its inputs, if it is calibrated.
  std::map<Width, Version> versions_;
};

// By the names of their modules.
using Matrices = std::map<std::string, Matrix>;

}  // namespace rabbet::tune
