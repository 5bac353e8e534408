// Finds the weights of a network, and the products that they are part of.
#pragma once

#include "tune/network/survey.h"
#include "tune/subject.h"

namespace rabbet::tune {

// The weights in a block of 4 bits.
constexpr int64_t kBlock = 32;

// A node that multiplies an activation by weights, with the scales and shifts that follow it:
// y = clamp((weights x) * gains + bias)
struct Product {
  int64_t node;
  Dims absorbed;  // The nodes that scale and shift.
  TensorId x, y;
  int64_t x_axis, y_axis;  // Of their channels.
  std::optional<Window> window;
  // A row of weights is [taps, channels / groups].
  int64_t channels, groups = 1;
  std::vector<double> bias;  // One a row, or none.
  double high;               // Of the clamp.
};

// One constant, as a matrix that has a row for each scale.
struct Weights {
  struct Reader {
    int64_t node, operand;
  };

  // float32[rows, depth], with the gains.
  Tensor matrix() const;
  // Gives such a matrix, or one with fewer columns, the stored order of axes.
  Tensor as_stored(const Tensor& matrix) const;
  // The channel of a product's x that a weight meets.
  int64_t channel(const Product& product, int64_t row, int64_t column) const {
    const int64_t each = product.channels / product.groups;
    return row / (rows / product.groups) * each + column % each;
  }

  TensorId tensor;
  Constant constant;
  Dims order;  // Of its axes in the matrix.
  int64_t rows, depth;
  std::vector<double> gains;  // One a row, or none.
  std::vector<Reader> readers;
  std::vector<Product> products;  // Of those readers that are such. They need data.
  std::vector<Width> widths;
  // Other nodes read them too, perhaps through views, and all are to get the same integers.
  bool is_shared = false;
  bool is_table = false;
};

// In the order of their first readers. Readers whose weights must stay float get a reason.
std::vector<Weights> find_weights(const Survey& survey, const QuantizeOptions& options,
                                  std::map<int64_t, std::string_view>& reasons);

inline int activation_bits(const QuantizeOptions& options) {
  return options.activations == "int16" ? 16 : 8;
}

}  // namespace rabbet::tune
