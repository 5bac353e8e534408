#include "tune/deviation.h"

#include <algorithm>
#include <cmath>

#include "ir/evaluate.h"

namespace rabbet::tune {
namespace {

struct Sums {
  double signal = 0, noise = 0;
};

double real_at(const Tensor& tensor, int64_t i) {
  return tensor.dtype() == DType::f32 ? tensor.as<float>()[i] : element(tensor, i).real;
}

void compare(const Tensor& expected, const Tensor& found, Sums& sums) {
  const bool alike =
      found && expected.shape() == found.shape() && expected.dtype() == found.dtype();
  // A map's keys say nothing of its values.
  const size_t first = expected.kind() == Tensor::Kind::sequence ? 0 : 1;
  for (size_t i = first; i < expected.items().size(); ++i)
    compare(expected.items()[i], i < found.items().size() ? found.items()[i] : Tensor(), sums);
  if (expected.kind() != Tensor::Kind::array) return;
  const bool has_reals = expected.holds_numbers() && is_float(expected.dtype());
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (has_reals) {
      const double y = real_at(expected, i), difference = alike ? real_at(found, i) - y : y;
      if (!std::isfinite(y)) continue;
      sums.signal += y * y;
      sums.noise += std::isnan(difference) ? HUGE_VAL : difference * difference;
    } else {
      const bool same =
          alike &&
          (expected.holds_numbers() ? element(expected, i).whole == element(found, i).whole
                                    : expected.as<std::string>()[i] == found.as<std::string>()[i]);
      sums.signal += 1;
      sums.noise += same ? 0 : 1;
    }
  }
}

// Where nothing is expected, anything is wrong as a whole.
double error_of(const Deviation::Output& output, double noise) {
  if (output.signal == 0) return noise > 0 ? 1 : 0;
  return output.is_float ? std::sqrt(noise / output.signal) : noise / output.signal;
}

}  // namespace

double Deviation::Output::error() const { return error_of(*this, noise); }

void Deviation::add(const std::string& name, const Tensor& expected, const Tensor& found) {
  auto output = std::ranges::find(outputs_, name, &Output::name);
  if (output == outputs_.end())
    output = outputs_.insert(output, {name, is_float(in_graph(expected.dtype()))});
  Sums sums;
  compare(expected, found, sums);
  output->signal += sums.signal;
  output->noise += sums.noise;
  output->squared_signal += sums.signal * sums.signal;
  output->squared_noise += sums.noise * sums.noise;
  output->cross += sums.signal * sums.noise;
  ++output->samples;
}

double Deviation::worst(double standard_errors) const {
  const bool has_floats = std::ranges::any_of(outputs_, &Output::is_float);
  double worst = 0;
  for (const Output& output : outputs_) {
    if (has_floats && !output.is_float) continue;
    // The variance of a ratio of sums goes with the squares of noise - ratio * signal.
    const double ratio = output.noise / output.signal, n = static_cast<double>(output.samples);
    const double squares =
        output.squared_noise - 2 * ratio * output.cross + ratio * ratio * output.squared_signal;
    const double spread = n > 1 && squares > 0 ? std::sqrt(squares * n / (n - 1)) : 0;
    worst = std::max(worst, error_of(output, output.noise + standard_errors * spread));
  }
  return worst;
}

}  // namespace rabbet::tune
