#include "tune/statistics.h"

#include <cmath>

namespace rabbet::tune {
namespace {

// Calls visit(row) for one row out of each of at most `most` equal shares.
template <class Visit>
void draw_rows(int64_t rows, int64_t most, uint64_t seed, const Visit& visit) {
  const int64_t shares = std::min(rows, most);
  for (int64_t i = 0; i < shares; ++i) {
    const int64_t first = i * rows / shares, size = (i + 1) * rows / shares - first;
    visit(first + static_cast<int64_t>(mix(seed, i) % size));
  }
}

void add_windows(Moments& moments, const Tensor& x, int64_t channel_axis, const Window& window,
                 int64_t most_rows) {
  // From here on the axes are the batch, then those of the window. A line is an image of one row.
  Dims input = x.shape(), strides = dense_strides(input);
  const int64_t each = input[channel_axis] / moments.groups(), step = strides[channel_axis];
  const size_t axes = window.size.size();
  for (Dims* dims : {&input, &strides}) {
    dims->erase(dims->begin() + channel_axis);
    dims->insert(dims->begin() + 1, axes + 1 - dims->size(), 1);
  }
  Dims output{input[0]};
  for (size_t i = 0; i < axes; ++i) {
    const int64_t room = input[i + 1] + window.before[i] + window.after[i] - window.reach(i);
    output.push_back(std::max<int64_t>(room, 0) / window.strides[i] + 1);
  }
  const Dims steps = dense_strides(output);
  std::vector<float> row(moments.groups() * moments.depth());
  draw_rows(count(output), most_rows, moments.count(), [&](int64_t position) {
    Dims tap(axes);
    for (int64_t column = 0; column < moments.depth(); column += each, advance(tap, window.size)) {
      int64_t at = position / steps[0] * strides[0];
      bool inside = true;
      for (size_t i = 0; i < axes; ++i) {
        const int64_t index = position / steps[i + 1] % output[i + 1] * window.strides[i] +
                              tap[i] * window.dilations[i] - window.before[i];
        inside = inside && index >= 0 && index < input[i + 1];
        at += index * strides[i + 1];
      }
      for (int64_t group = 0; group < moments.groups(); ++group) {
        float* to = &row[group * moments.depth() + column];
        for (int64_t c = 0; c < each; ++c, at += step) to[c] = inside ? x.as<float>()[at] : 0;
      }
    }
    moments.add(row);
  });
}

}  // namespace

template <class Visit>
void Spread::for_each_run(const Tensor& x, const Visit& visit) const {
  const int64_t run = axis_ ? Around(x.shape(), *axis_).inner : x.size();
  size_t channel = 0;
  for (int64_t first = 0; first < x.size(); first += run) {
    visit(channel, x.as<float>().subspan(first, run));
    if (++channel == channels.size()) channel = 0;
  }
}

bool Spread::widen(const Tensor& x) {
  struct Seen {
    float low = 0, high = 0;
    double squares = 0;
  };
  std::vector<Seen> all(channels.size());
  for_each_run(x, [&](size_t channel, std::span<const float> values) {
    Seen seen = all[channel];
    for (const float value : values)
      seen = {std::min(seen.low, value), std::max(seen.high, value),
              seen.squares + double{value} * value};
    all[channel] = seen;
  });
  for (size_t i = 0; i < all.size(); ++i) {
    const auto& [low, high, squares] = all[i];
    if (!std::isfinite(squares)) return false;
    Channel& channel = channels[i];
    const double peak = std::max(-low, high);
    channel = {std::min(channel.low, low), std::max(channel.high, high), channel.squares + squares,
               channel.peaks + peak, channel.squared_peaks + peak * peak};
  }
  ++samples;
  values += x.size() / std::ssize(channels);
  return true;
}

void Spread::count(const Tensor& x) {
  for_each_run(x, [&](size_t i, std::span<const float> values) {
    Channel& channel = channels[i];
    const float low = channel.low, bins_a_unit = kBins / (channel.high - low);
    for (const float value : values) {
      const float bin = std::min(std::max(0.F, (value - low) * bins_a_unit), kBins - 1.F);
      channel.counts[static_cast<int>(bin)] += value != 0 ? 1 : 0;
    }
  });
}

void add_rows(Moments& moments, const Tensor& x, int64_t channel_axis,
              const std::optional<Window>& window, int64_t most_rows) {
  if (x.size() == 0) return;
  if (window) return add_windows(moments, x, channel_axis, *window, most_rows);
  const int64_t depth = moments.depth();
  draw_rows(x.size() / depth, most_rows, moments.count(),
            [&](int64_t row) { moments.add(x.as<float>().subspan(row * depth, depth)); });
}

}  // namespace rabbet::tune
