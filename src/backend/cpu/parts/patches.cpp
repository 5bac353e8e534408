#include "backend/cpu/parts/patches.h"

#include <algorithm>

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/stream.h"
#include "base/error.h"

namespace rabbet::cpu {
namespace {

// The bytes that a frugal stage aims to stage: they fit the first cache.
constexpr int64_t kFrugalStaging = 24 << 10;
// A block so narrow is not halved again, since each one reads all the filters.
constexpr int64_t kFewPixels = 4 * kTileRows;

// Rows that lie up to so many times their length apart are fetched with what is between them.
constexpr int64_t kMostSpread = 3;

// Each block reads all the filters, so for a wide, dilated window large filters are worth a block
// that leaves the cache.
int64_t staging_budget(const Convolution& geometry, const Stage& stage) {
  return stage.frugal ? kFrugalStaging
                      : std::max(cache_bytes() / 2, geometry.depth() * geometry.columns() *
                                                        (geometry.window.dilations[0] > 1 ? 2 : 0));
}

// Asks for part of a line of a channels-first picture, whose short streams no processor foresees.
void fetch_planes(const Matrix& source, const Worker& worker, int64_t row, int64_t pixels,
                  int64_t channels) {
  const std::byte* start = source.rows_from(worker, row).data;
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = 0; i < pixels * source.pitch(); i += kLineBytes)
      __builtin_prefetch(start + c * source.step() + i, 0, 2);
  }
  asm volatile("");  // GCC drops the calls of a function that does nothing but prefetch.
}

}  // namespace

Patches::WindowAxes Patches::axes_of(const Convolution& geometry) {
  const Window& w = geometry.window;
  WindowAxes axes;
  for (size_t i = 0; i < w.size.size(); ++i) {
    axes[3 - w.size.size() + i] = {geometry.input[i + 1], geometry.output[i + 1], w.size[i],
                                   w.strides[i],          w.dilations[i],         w.before[i]};
  }
  // An image one pixel wide is staged as one line.
  if (axes[2].is_single()) {
    return {WindowAxis{}, axes[0], axes[1]};
  }
  return axes;
}

Patches::Staging Patches::arrange(const WindowAxes& axes, int64_t channels, int64_t most_rows,
                                  int64_t most_elements, bool planar) {
  const auto& [z, y, x] = axes;
  Staging s{std::clamp<int64_t>(most_rows / x.output, 1, y.output),
            ceil_div(x.output, ceil_div(x.output, most_rows))};
  // One line of outputs needs only the lines that its taps touch.
  const auto lines = [&] { return s.lines == 1 ? axes[1].size : axes[1].span(s.lines); };
  const auto size = [&] {
    return checked_mul(axes[0].size * lines(), checked_mul(axes[2].span(s.pixels), channels));
  };
  while (s.lines > 1 && size() > most_elements) --s.lines;
  while (s.pixels > kFewPixels && size() > most_elements) s.pixels = ceil_div(s.pixels, 2);
  s.pixel = planar ? 1 : channels;
  s.channel = planar ? x.span(s.pixels) : 1;
  s.line = x.span(s.pixels) * channels;
  s.plane = lines() * s.line;
  s.size = size();
  return s;
}

int64_t Patches::estimate_scratch(const Convolution& geometry, const Stage& stage,
                                  int64_t most_rows, int64_t element_size) {
  const int64_t channels = geometry.input.back();
  if (geometry.is_pointwise())
    return stage.prologue ? most_rows * channels * element_size + Mapper::kUsualScratchBytes : 0;
  return arrange(axes_of(geometry), channels, most_rows,
                 staging_budget(geometry, stage) / element_size, false)
             .size *
         element_size;
}

Patches::Patches(const Site& site, const Convolution& geometry, int64_t most_rows,
                 Recoding recoding)
    : channels_(geometry.input.back()), most_rows_(most_rows), recoding_(std::move(recoding)) {
  const Stage& stage = site.stage;
  const ValueId input = stage.anchor.inputs[0];
  size_ = recoding_.copy ? recoding_.size : static_cast<int64_t>(size_of(site.graph.dtype(input)));
  Mapper::Operands operands =
      stage.prologue ? Mapper::operands_of(site, stage.prologue->inputs, -1) : Mapper::Operands(1);
  if (!stage.prologue)
    operands[0] = recoding_.source ? site.operand(recoding_.source) : site.operand(input);
  const Window& window = geometry.window;
  const bool dense_channels = stage.prologue || channels_ == 1 || operands[0]->strides.back() == 1;
  pointwise_ = geometry.is_pointwise() && (dense_channels || recoding_.copy);
  for (const auto& operand : operands)
    pointwise_ = pointwise_ && (operand->ring == 0 || window.strides[0] == 1);

  Shape shape = pointwise_ ? geometry.output : geometry.input;
  shape.back() = channels_;
  for (size_t i = 0; pointwise_ && i < window.size.size(); ++i) {
    for (auto& operand : operands)
      operand = operand->sliced(i + 1, -window.before[i], shape[i + 1], window.strides[i]);
  }
  if (stage.prologue) {
    prologue_.emplace(stage.prologue->as<Map>()->program, operands, Mapper::Operands(1), shape);
    const auto size = [](const std::optional<Operand>& operand) { return count(operand->shape); };
    source_ = Matrix(**std::ranges::max_element(operands, {}, size), shape);
  } else {
    source_ = Matrix(*operands[0], shape);
  }
  if (pointwise_) {
    staged_bytes_ =
        prologue_ || recoding_.copy ? round_up(most_rows * channels_ * size_, kAlignment) : 0;
    return;
  }

  axes_ = axes_of(geometry);
  const auto& [z, y, x] = axes_;
  staged_ = arrange(axes_, channels_, most_rows, staging_budget(geometry, stage) / size_,
                    !dense_channels && !recoding_.copy && source_.pitch() == size_);
  if (staged_.size > INT32_MAX)
    fail(Error::Kind::limit, "a window of {} is too large", text(window.size));
  staged_bytes_ = round_up(staged_.size * size_, kAlignment);
  const int64_t line_step = staged_.line * (staged_.lines == 1 ? 1 : y.dilation);
  const int64_t taps = z.size * y.size * x.size, each = channels_ / geometry.groups;
  offsets_.resize(taps * each);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t start = tap / x.size / y.size * staged_.plane +
                          tap / x.size % y.size * line_step +
                          tap % x.size * x.dilation * staged_.pixel;
    for (int64_t c = 0; c < each; ++c)
      offsets_[tap * each + c] = static_cast<int32_t>(start + c * staged_.channel);
  }
  // They are a lattice, so every run is as long as the first.
  while (run_ < std::ssize(offsets_) && offsets_[run_] == run_) ++run_;
}

void Patches::copy(const Worker& worker, int64_t row, Block to, Block from, int64_t rows,
                   int64_t columns) const {
  if (recoding_.copy) return recoding_.copy(worker, row, to, from, rows, columns);
  loops().copy(to, from, rows, columns, size_);
}

void Patches::fetch(const Worker& worker, int64_t row, int64_t rows, Block to) const {
  if (prologue_) return prologue_->run(worker.after(staged_bytes_), row, rows, 0, channels_, to);
  for (const int64_t end = row + rows; row < end; row += rows, to.data += rows * to.pitch) {
    const Matrix::EvenRows run = source_.rows_from(worker, row);
    rows = std::min(run.rows, end - row);
    copy(worker, row, to, {run.data, source_.pitch(), source_.step()}, rows, channels_);
  }
}

// The lines start `step` rows apart. Where pixels lie side by side, one copy takes many lines.
void Patches::fetch_lines(const Worker& worker, int64_t row, int64_t step, int64_t lines,
                          int64_t pixels, std::byte* to) const {
  const bool dense =
      !prologue_ && staged_.channel == 1 && source_.pitch() == channels_ * source_.step();
  const int64_t pitch = staged_.line * size_;
  for (int64_t some = 0; lines > 0; lines -= some, row += some * step, to += some * pitch) {
    const Matrix::EvenRows run = dense ? source_.rows_from(worker, row) : Matrix::EvenRows{};
    if (run.rows >= pixels) {
      some = std::min(lines, (run.rows - pixels) / step + 1);
      copy(worker, row, {to, pitch, size_}, {run.data, step * source_.pitch(), source_.step()},
           some, pixels * channels_);
    } else {
      some = 1;
      fetch(worker, row, pixels, {to, staged_.pixel * size_, staged_.channel * size_});
    }
  }
}

void Patches::pad(std::byte* to, int64_t lines, int64_t pixels) const {
  for (int64_t c = 0; pixels > 0 && c < channels_; c += staged_.pixel) {
    for (int64_t i = 0; i < lines; ++i)
      std::fill_n(to + (i * staged_.line + c * staged_.channel) * size_,
                  pixels * staged_.pixel * size_, recoding_.fill);
  }
}

std::span<const std::byte> Patches::memory_of(const Worker& worker, int64_t row,
                                              int64_t rows) const {
  const int64_t pitch = source_.pitch();
  if (!pointwise_ || pitch <= 0 || pitch > kMostSpread * channels_ * size_) return {};
  const Matrix::EvenRows run = source_.rows_from(worker, row);
  return {run.data, static_cast<size_t>(std::min(rows, run.rows) * pitch)};
}

int64_t Patches::gather(const Worker& worker, int64_t row, int64_t end, void* addresses) const {
  const auto list = [&](std::byte* address, int64_t count, int64_t step) {
    addresses = list_addresses(addresses, address, count, step);
  };
  if (pointwise_) {
    // Blocks of nearly equal size, in whole tiles.
    const int64_t left = end - row;
    const int64_t rows =
        left <= most_rows_
            ? left
            : std::min(most_rows_, round_up(ceil_div(left, ceil_div(left, most_rows_)), kTileRows));
    if (staged_bytes_ > 0) {
      fetch(worker, row, rows, {worker.scratch, channels_ * size_, size_});
      list(worker.scratch, rows, channels_ * size_);
    } else {
      source_.list(worker, row, rows, 0, addresses);
    }
    return rows;
  }

  const auto& [z, y, x] = axes_;
  const int64_t at_x = row % x.output, at_y = row / x.output % y.output;
  const int64_t plane = row / x.output / y.output;
  const int64_t pixels = std::min({staged_.pixels, x.output - at_x, end - row});
  const int64_t lines =
      pixels < x.output ? 1 : std::min({staged_.lines, y.output - at_y, (end - row) / x.output});
  // Away from its ends, a signal already lies as it would be staged.
  const int64_t left = at_x * x.stride - x.before;
  if (z.is_single() && y.is_single() && left >= 0 && left + x.span(pixels) <= x.input &&
      !prologue_ && !recoding_.copy && source_.step() == size_ &&
      source_.pitch() == staged_.pixel * size_ && staged_.channel == 1) {
    if (const Matrix::EvenRows run = source_.rows_from(worker, plane * x.input + left);
        run.rows >= x.span(pixels)) {
      list(run.data, pixels, x.stride * source_.pitch());
      return pixels;
    }
  }
  // Of the staged lines and pixels, [low, high) and [first, last) lie within the input.
  const bool sparse = staged_.lines == 1;
  const int64_t height = sparse ? y.size : y.span(lines), width = x.span(pixels);
  const int64_t top = at_y * y.stride - y.before, step = sparse ? y.dilation : 1;
  const auto lines_above = [&](int64_t limit) {
    return std::min(ceil_div(std::max<int64_t>(limit - top, 0), step), height);
  };
  const int64_t low = lines_above(0), high = lines_above(y.input);
  const int64_t first = std::clamp<int64_t>(-left, 0, width),
                last = std::clamp(x.input - left, first, width);
  for (int64_t kz = 0; kz < z.size; ++kz) {
    const auto at = [&](int64_t line, int64_t pixel) {
      return worker.scratch +
             (kz * staged_.plane + line * staged_.line + pixel * staged_.pixel) * size_;
    };
    const int64_t in_z = plane % z.output * z.stride + kz * z.dilation - z.before;
    if (in_z < 0 || in_z >= z.input || low == high || first == last) {
      pad(at(0, 0), height, width);
      continue;
    }
    pad(at(0, 0), low, width);
    pad(at(high, 0), height - high, width);
    pad(at(low, 0), high - low, first);
    pad(at(low, last), high - low, width - last);
    const int64_t line = (plane / z.output * z.input + in_z) * y.input + top + low * step;
    fetch_lines(worker, line * x.input + left + first, step * x.input, high - low, last - first,
                at(low, first));
    if (staged_.channel > 1 && !prologue_ && step == 1) {
      const int64_t later = std::min(lines * y.stride, y.input - top - high);
      for (int64_t i = 0; i < later; ++i)
        fetch_planes(source_, worker, (line + high - low + i) * x.input + left + first,
                     last - first, channels_);
    }
  }
  for (int64_t i = 0; i < lines; ++i)
    list(worker.scratch + i * y.stride * staged_.line * size_, pixels,
         x.stride * staged_.pixel * size_);
  return lines * pixels;
}

}  // namespace rabbet::cpu
