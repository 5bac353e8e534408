#pragma once

#include <optional>

#include <rabbet/tensor.hpp>

namespace rabbet::tune {

// How far a model's outputs are from its source's, over some samples.
class Deviation {
 public:
  struct Output {
    // |found - expected| / |expected|, over all samples. Of what is not float, the share of the
    // elements that differ. A result of another shape is wrong as a whole.
    double error() const;

    std::string name;
    bool is_float = false;
    double signal = 0, noise = 0;
    double squared_noise = 0, squared_signal = 0, cross = 0;  // Of the samples' sums.
    int64_t samples = 0;
  };

  // One output of one sample.
  void add(const std::string& name, const Tensor& expected, const Tensor& found);

  const std::vector<Output>& outputs() const { return outputs_; }
  // That of the worst float output or, if there is none, of the worst.
  double error() const { return worst(0); }
  // The same plus two standard errors, which other samples like these will seldom pass.
  double bound() const { return worst(2); }

  // Of a language model: the mean Kullback-Leibler divergence from the source's next token, in
  // nats.
  std::optional<double> divergence;

 private:
  double worst(double standard_errors) const;

  std::vector<Output> outputs_;
};

}  // namespace rabbet::tune
