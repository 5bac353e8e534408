// The CPU kernels whose vectors lie along the row, beside the plain evaluator.
#include "cpu_case.h"

namespace rabbet {
namespace {

using enum DType;

// Any window, over an image that now and then takes several blocks.
struct Sliding {
  Sliding(Case& c, int64_t channels) : image{c.one_of({1, 1, 3})} {
    const int64_t axes = c.one_of({1, 2, 2, 3});
    const int64_t room = axes == 3 ? 6 : c.one_of({3, 20, 70}) * (axes == 1 ? 40 : 1);
    for (int64_t i = 0; i < axes; ++i) {
      window.size.push_back(axes == 1 ? c.one_of({1, 2, 5, 17, 200}) : c.between(1, 9 / axes));
      window.strides.push_back(c.one_of({1, 1, 1, 2, 2, 3, axes == 1 ? 19 : 5}));
      window.dilations.push_back(c.one_of({1, 1, 1, 2, 3}));
      window.before.push_back(c.between(0, window.size[i] - 1));
      window.after.push_back(c.between(0, window.size[i] - 1));
      image.push_back(window.reach(i) + c.between(0, room / (channels > 8 ? 4 : 1)));
    }
    image.push_back(channels);
  }

  Shape filters(int64_t outputs, int64_t inputs) const {
    Shape shape = window.size;
    shape.insert(shape.begin(), outputs);
    shape.push_back(inputs);
    return shape;
  }

  // Channels-first or channels-last.
  Value operand(Case& c, DType dtype, int64_t low = -4, int64_t high = 4) const {
    const bool first = c.coin();
    Shape shape = image;
    if (first) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
    const Value x = dtype == f32 && c.coin() ? c.wild(shape) : c.operand(dtype, shape, low, high);
    return first ? channels_last(x) : x;
  }

  Window window;
  Shape image;
};

Values in_either_order(Case& c, Value y) {
  if (y.dtype() == f32 && c.coin())
    y = y + c.constant(c.tensor(f32, {c.one_of<int64_t>({y.dim(-1), 1})}));
  return c.dressed(c.coin() ? channels_first(y) : y);
}

TEST(CpuPlanes, Pool) {
  check_cases([](Case& c) {
    const Sliding s(c, c.between(1, 7));
    const DType dtype = c.one_of({f32, f32, f32, u8, i8, i16});
    const int64_t low = dtype == u8 ? 0 : dtype == i16 ? -32768 : -128;
    const Value x = s.operand(c, dtype, low, dtype == i16 ? 32767 : low + 255);
    const Pool::Kind kind = c.one_of({Pool::Kind::max, Pool::Kind::average});
    return in_either_order(c, pool(x, {kind, s.window, c.coin(), c.coin()}));
  });
}

TEST(CpuPlanes, Conv) {
  check_cases([](Case& c) {
    const int64_t groups = c.one_of({1, 1, 2, 3, 37}),
                  inputs = c.one_of({1, 1, 2, 3, groups > 1 ? 1 : 19});
    const Sliding s(c, groups * inputs);
    const Tensor w = c.tensor(f32, s.filters(groups * c.one_of({1, 1, 2, 3, 8}), inputs));
    const Value x = s.operand(c, f32);
    return in_either_order(c, conv(x, c.coin() ? c.constant(w) : c.input(w), s.window, groups));
  });
}

TEST(CpuPlanes, ConvTranspose) {
  check_cases([](Case& c) {
    const int64_t groups = c.one_of({1, 1, 3}), inputs = c.one_of({1, 2, 5});
    Sliding s(c, groups * inputs);
    for (size_t i = 0; i < s.window.size.size(); ++i) {
      s.image[i + 1] = std::max(s.image[i + 1] / s.window.strides[i], s.window.size[i]);
      s.window.before[i] -= c.between(0, 2);
      s.window.after[i] -= c.between(0, 2);
    }
    const Tensor w = c.tensor(f32, s.filters(groups * c.one_of({1, 1, 2, 7}), inputs));
    const Value x = s.operand(c, f32);
    return in_either_order(
        c, conv_transpose(x, c.coin() ? c.constant(w) : c.input(w), s.window, groups));
  });
}

// The products are all large, so that long sums pass what a float holds. Only their lowest digits
// are compared.
TEST(CpuPlanes, ConvOfBytesIsExact) {
  check_cases(
      [](Case& c) {
        const int64_t groups = c.between(1, 3), inputs = c.between(1, 3);
        const Sliding s(c, groups * inputs);
        const Value w = c.constant(c.tensor(i8, s.filters(groups * 2, inputs), -128, -90));
        const Value x = s.operand(c, u8, 200, 255), x_zero = c.input(c.tensor(u8, {}, 0, 9));
        const Value sums =
            conv(x, w, s.window, groups, x_zero, c.constant(c.tensor(i8, {groups * 2}, 99, 127)));
        return in_either_order(c, sums & literal(sums, 4095));
      },
      40);
}

// Tables that climb, as a picture's do, over lines that now and then take several stretches.
TEST(CpuPlanes, Resize) {
  check_cases(
      [](Case& c) {
        const DType dtype = c.one_of({f32, f32, u8, i8, i16, i64});
        const int64_t taps = dtype == i16 || dtype == i64 ? 1 : c.one_of({1, 2, 4});
        const Shape shape{c.between(1, 3), c.between(3, 9), c.one_of({1, 7, 40, 700}),
                          c.one_of({1, 1, 3, 21})};
        Value x = c.operand(dtype, shape, dtype == u8 ? 0 : -128, dtype == u8 ? 255 : 127);
        if (taps > 1) x = c.one_of({cast(x, f32), (cast(x, f32) - 3) * 0.25, 3 - cast(x, f32)});
        std::vector<ResizedAxis> axes;
        for (const int64_t axis : {1, 2}) {
          const int64_t extent = shape[axis], size = c.between(1, 3 * extent);
          Resampling made{{}, to_reals(c.tensor(f32, {size, taps}, -1, 1))};
          for (int64_t i = 0; i < size * taps; ++i)
            made.indices.push_back(std::min(i / taps * extent / size + i % taps, extent - 1));
          axes.push_back({axis, taps, size, {}, [made](auto) { return Resampling(made); }});
        }
        return c.dressed(resize(x, axes));
      },
      60);
}

}  // namespace
}  // namespace rabbet
