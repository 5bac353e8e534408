// Writes a smaller copy of a model, in its own format, and says what was lost.
#pragma once

#include <functional>
#include <optional>
#include <variant>

#include <rabbet/rabbet.hpp>

namespace rabbet {

struct QuantizeOptions {
  /// The inputs of one run or, for a language model, a text.
  using Sample = std::variant<Tensors, std::string>;

  /// "int8", "int4" or "f16".
  std::string weights = "int8";
  /// "int8" or "int16", which need `data`. If it is empty they stay float.
  std::string activations;
  /// Gives the next sample, or nothing after the last. A sample need live only until the next call.
  std::function<std::optional<Sample>()> data;
  /// Layers are kept wider until the outputs' relative error on held-out samples is under it.
  std::optional<double> max_error;
  /// 0: what the affinity mask and the cgroup quota allow.
  int threads = 0;
  /// Called on the caller's thread, as `data` is. `total` is 0 while it is not known.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
};

struct QuantizeReport {
  /// Sizes, times, errors and layers. docs/quantize.md lists the keys.
  std::string json;
  /// An HTML page that draws the error by layer.
  std::string picture;
};

/// The target appears whole or not at all, and may be none of the source's files. What `data` or
/// `progress` throws passes through.
RABBET_EXPORT QuantizeReport quantize(const std::string& source, const std::string& target,
                                      const QuantizeOptions& options = {});

}  // namespace rabbet
