// All that decides a decoder's answers but its weights, from whichever file.
#pragma once

#include <vector>

#include "formats/decoder/architectures.h"
#include "formats/decoder/frequencies.h"

namespace rabbet::decoder {

struct Settings {
  const Architecture* architecture;
  int64_t vocabulary, width, inner_width;
  int64_t heads, groups, head_size;  // A group of heads shares its keys and values.
  int64_t trained_context;
  double epsilon, score_scale;
  Opcode activation;

  std::vector<bool> windowed;  // For each layer.
  int64_t window = 0;          // The tokens that such a layer sees, its own among them.
  Rotary rotary, window_rotary;
  bool interleaved = false;  // In the file, neighbours turn together, and not the halves of a head.

  bool tied = false;  // One matrix may serve as both the embedding and the head.
  bool qkv_bias = false, output_bias = false, feed_forward_bias = false;
  bool norms_less_one = false;
};

// These give back a number from a file, or fail and name it. They keep every product of sizes from
// overflowing, and every table small.
int64_t checked_size(int64_t size, std::string_view name);
double checked_factor(double factor, std::string_view name);

// Layers, each with a window but the last of each period.
std::vector<bool> periodic_windows(int64_t layers, int64_t period);
constexpr int64_t kUsualPeriod = 6;
constexpr double kUsualWindowBase = 1e4;

// Fails if the sizes contradict each other.
void check_sizes(const Settings& settings, int64_t layers);

}  // namespace rabbet::decoder
