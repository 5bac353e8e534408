// A model as the quantizer's search and report see it, whatever it is and however it is written.
#pragma once

#include <functional>

#include "tune/deviation.h"

namespace rabbet::tune {

enum class Width : uint8_t {
  coded_int4,  // In these two, activations are integers too.
  coded_int8,
  int4,
  int6,  // Only the head of a language model.
  int8,
  f16,
  source,  // As it was.
};

inline bool is_coded(Width width) {
  return width == Width::coded_int4 || width == Width::coded_int8;
}

// How far the ranges of activations reach beyond the samples. More makes rounding coarser.
enum class Headroom : uint8_t { tight, usual, ample };

struct Layer {
  std::string name, type;
  int64_t weights;  // How many.
  // What it may become, from the narrowest, which is what it gets unless a `max_error` needs more,
  // to Width::source.
  std::vector<Width> widths;
  double work = 0;  // Where activations can be integers: an estimate of its time, in any unit.
};

// An operator whose weights or, if those were asked for, activations are not integers.
struct FloatOperator {
  std::string name, type, reason;
};

constexpr int64_t kHeldOut = INT64_MAX;

// Making one reads the data and studies it.
class Subject {
 public:
  virtual ~Subject() = default;

  // It holds for the calls that follow.
  virtual void set_headroom(Headroom /*headroom*/) {}
  // The relative error that a layer adds to its own result, as `layer_error` gives it.
  virtual double error_of(size_t layer, Width width) = 0;
  // Takes a width for each layer. Files that belong to the model go beside `path`.
  virtual std::vector<FloatOperator> write(std::span<const Width> widths,
                                           const std::string& path) = 0;
  // Runs the model at `path` on at most so many samples, of which those that are held out come
  // first; with kHeldOut on those alone. Failing those it takes the others, or made-up ones. Empty
  // if there are none that the source runs on.
  virtual std::optional<Deviation> compare(const std::string& path, int64_t most_samples) = 0;
  // Loads the source or a model that was written, and gives one run of it, to be timed. It is
  // called only after `compare` has given something.
  virtual std::function<void()> load_run(const std::string& path) = 0;

  std::string format;  // Of what it writes.
  std::vector<Layer> layers;
  // How many samples were given, and of those how many were calibrated on and held out.
  int64_t given = 0, calibrated = 0, held_out = 0;
};

}  // namespace rabbet::tune
