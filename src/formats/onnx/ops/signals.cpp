// Fourier transforms, and the windows and filters that go with them.
#include <numbers>
#include <numeric>

#include "formats/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"
#include "ops/fourier.h"

namespace rabbet::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// The file's last axis holds one number, or the real and the imaginary part.
Complex complex_of(Value x) {
  if (x.dim(-1) != 1 && x.dim(-1) != 2)
    fail("the last axis of {} must have extent 1 or 2", text(x.type()));
  return {pick(widened(x), -1, 0), x.dim(-1) == 2 ? pick(widened(x), -1, 1) : Value()};
}

Value complex_result(const Call& call, const Complex& y) {
  return cast(y.im ? stack(Values{y.re, y.im}, -1) : unsqueeze(y.re, -1), call[0].dtype());
}

Results dft(const Call& call) {
  const int64_t given = call.opset < 20 ? call.integer("axis", 1)
                                        : (call.optional(2) ? int64_t{call.need_integer(2)} : -2);
  const int64_t axis = normal_axis(given, call[0].rank());
  const bool inverse = call.flag("inverse"), half = call.flag("onesided");
  Complex x = complex_of(call[0]).with([&](Value v) { return move_axis(v, axis, -1); });
  const Extent natural = inverse && half ? 2 * (x.re.dim(-1) - 1) : x.re.dim(-1);
  const int64_t n = positive(call.optional(1) ? call.need_integer(1) : natural, "dft_length");
  if (inverse && half) {
    // Each inner bin also stands for its mirror image, and the result is the real part.
    const Extent given = std::min<Extent>(x.re.dim(-1), n / 2 + 1);
    const Value bin = positions(call.builder, given), ends = equal(bin, 0) | equal(bin * 2, n);
    const Value weights = 2 - cast(ends, x.re.dtype());
    x = x.with([&](Value v) { return slice(v, -1, 0, given) * weights; });
  }
  Complex y = fourier(x, n, half && !inverse ? n / 2 + 1 : n, inverse ? 1 : -1);
  if (inverse && half) y.im = {};
  return complex_result(call,
                        y.with([&](Value v) { return move_axis(inverse ? v / n : v, -1, axis); }));
}

Results stft(const Call& call) {
  const Value signal = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call[0],
              window = call.optional(2);
  expect_rank(signal, 3, "the signal");
  const int64_t hop = positive(call.need_integer(1), "frame_step");
  const Extent length = signal.dim(1);
  const int64_t n = call.optional(3) ? call.need_integer(3) : (window ? window.size() : length);
  if (n < 1 || n > length) fail("a frame of {} does not fit a signal of {}", n, length);
  // Frames overlap, and are gathered from the longest runs that none of them cuts.
  const int64_t run = std::gcd(hop, n);
  const Extent count = (length - n) / hop + 1, runs = length / run;
  const Value firsts = positions(call.builder, count, 0, 2) * Extent(hop / run);
  const Value picks = firsts + positions(call.builder, n / run);
  const Complex frames = complex_of(signal).with([&](Value v) {
    v = gather(reshape(slice(v, 1, 0, runs * run), {v.dim(0), runs, run}), picks, 1);
    v = reshape(v, {v.dim(0), count, n});
    return window ? v * widened(window) : v;
  });
  const Complex y = fourier(frames, n, call.flag("onesided", true) ? n / 2 + 1 : n, -1);
  // Exporters spell a phase as atan(im / re), plus pi if im > 0 and else minus. An exact zero would
  // give NaN in silence, and -pi where atan2 gives pi, so zero is taken from above.
  constexpr double kJustAboveZero = 1e-30;
  return complex_result(call, {y.re, y.im + kJustAboveZero});
}

Value cosine_window(const Call& call, double a0, double a1, double a2) {
  const int64_t size = call.need_integer(0);
  const int64_t period = checked_add(size, call.flag("periodic", true) ? 0 : -1);
  const Value angles = positions(call.builder, size, 0, 1, DType::f64) * (kTurn / period);
  return cast(a0 - map(Opcode::cos, angles) * a1 + map(Opcode::cos, angles * 2) * a2,
              call.dtype("output_datatype", DType::f32));
}

Results hann(const Call& call) { return cosine_window(call, 0.5, 0.5, 0); }
Results hamming(const Call& call) { return cosine_window(call, 25.0 / 46, 21.0 / 46, 0); }
Results blackman(const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }

// Triangles between frequencies that are evenly spaced in log(1 + f / 700), and rounded to bins.
Results mel_weights(const Call& call) {
  const int64_t bands = positive(call.need_integer(0), "num_mel_bins"),
                length = call.need_integer(1);
  const auto real = [&](size_t input) { return reshape(cast(call[input], DType::f64), {}); };
  const Value low = log(1 + real(3) / 700), high = log(1 + real(4) / 700);
  const Value steps = positions(call.builder, checked_add(bands, 2), 0, 1, DType::f64);
  const Value hertz = (exp(low + steps * (high - low) / steps.size()) - 1) * 700;
  const Value edges = map(Opcode::floor, hertz * (real(1) + 1) / real(2));
  const Value left = slice(edges, 0, 0, bands), peak = slice(edges, 0, 1, bands),
              right = slice(edges, 0, 2, bands);
  const Value bin = positions(call.builder, length / 2 + 1, 0, 2, DType::f64);
  const Value slope =
      where(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return cast(where(equal(bin, peak), 1, maximum(slope, 0)),
              call.dtype("output_datatype", DType::f32));
}

constexpr const char* kCosineWindow = "output_datatype periodic";
constexpr Operator kSignalsTable[] = {
    {"BlackmanWindow", blackman, 1, kCosineWindow},
    {"DFT", dft, 3, "axis inverse onesided"},
    {"HammingWindow", hamming, 1, kCosineWindow},
    {"HannWindow", hann, 1, kCosineWindow},
    {"MelWeightMatrix", mel_weights, 5, "output_datatype"},
    {"STFT", stft, 4, "onesided"},
};

}  // namespace

const Operators kSignals = kSignalsTable;

}  // namespace rabbet::onnx
