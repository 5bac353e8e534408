#include "random_graph.h"

#include <algorithm>
#include <random>

#include "ir/value_ops.h"

namespace rabbet {
namespace {

class Maker {
 public:
  explicit Maker(uint32_t seed) : random_(seed) {}

  Tensor noise(const Shape& shape) {
    Tensor tensor(DType::f32, shape);
    for (float& x : tensor.as<float>()) x = static_cast<float>(between(-64, 64)) / 128;
    return tensor;
  }

  Graph views(Extents shape) {
    if (shape.empty()) shape = {between(1, 2), between(1, 4), between(1, 4), between(1, 4)};
    values_ = {builder_.input({DType::f32, shape}), builder_.input({DType::f32, shape})};
    for (int64_t n = between(2, 30); n > 0; --n) {
      const Value made = chance(2) ? move(recent()) : compute(recent());
      if (made.size() < 2000) values_.push_back(made);
    }
    std::vector<Value> outputs{values_.back()};
    while (!chance(3)) outputs.push_back(chance(9) ? constant({2, 3}) : any());
    return builder_.finish(outputs);
  }

  Graph network(Extents shape) {
    if (shape.empty()) shape = {between(1, 3), between(5, 40), between(2, 9), 3};
    Value x = builder_.input({DType::f32, shape});
    std::vector<Value> outputs;
    for (int64_t n = between(2, 6); n > 0; --n) {
      x = block(x);
      if (chance(8)) outputs.push_back(x);
    }
    outputs.push_back(chance(2) ? x : reduce(Reduce::Kind::mean, x, {1, 2}));
    return builder_.finish(outputs);
  }

 private:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  // From 0 to below `limit`, with one draw whatever that is.
  Extent below(Extent limit) { return between(0, 11) % limit; }
  bool chance(int64_t one_in) { return between(1, one_in) == 1; }
  Value constant(const Shape& shape) { return builder_.constant(Constant::of(noise(shape))); }
  Value any() { return values_[between(0, std::ssize(values_) - 1)]; }
  Value recent() { return chance(2) ? values_.back() : any(); }

  // A value with x's shape, except perhaps along `axis`.
  Value partner(Value x, int64_t axis = -1) {
    for (int tries = 0; tries < 20; ++tries) {
      const Value other = any();
      Extents shape = other.shape();
      if (axis >= 0) shape[axis] = x.dim(axis);
      if (shape == x.shape()) return other;
    }
    return chance(3) && !x.shape().varies() ? constant(x.shape()) : tanh(x);
  }

  template <class List = Dims>
  List shuffled(List dims) {
    for (int64_t i = 1; i < std::ssize(dims); ++i) std::swap(dims[i], dims[between(0, i)]);
    return dims;
  }

  Value move(Value x) {
    const int64_t axis = between(0, 3);
    const Extent extent = x.dim(axis), start = below(extent);
    switch (between(0, 8)) {
      case 0:
        return transpose(x, shuffled(iota(4)));
      case 1:
        return reshape(x, shuffled(x.shape()));
      case 2:
        return slice(x, axis, start, 1 + below(extent - start));
      case 3:
        return chance(2) ? slice(x, axis, start, start + 1, -1)
                         : slice(x, axis, 0, ceil_div(extent, 2), 2);
      case 4:
        return pad(x, shuffled(Extents{0, 0, 1, start}), shuffled({0, 0, 0, 1}), PadMode::constant,
                   literal(x, 3));
      case 5:
        return broadcast_to(slice(x, axis, start, 1), x.shape());
      case 6:
        return interleaved(x, partner(x));
      default:
        std::vector<Value> parts{x, partner(x, axis)};
        if (chance(2)) values_.push_back(concat(parts, axis));
        while (chance(2)) parts.push_back(partner(x, axis));
        return concat(parts, axis);
    }
  }

  static Value interleaved(Value a, Value b) {
    return reshape(stack(std::vector{a, b}, 4), {a.dim(0), a.dim(1), a.dim(2), -1});
  }

  Value compute(Value x) {
    switch (between(0, 6)) {
      case 0:
        return x.dim(3).varies() ? tanh(x) : convolved(x, x.dim(3), chance(2) ? 1 : 3);
      case 1:
        return softmax(x, between(0, 3));
      case 2:
        return x - reduce(Reduce::Kind::max, x, {between(0, 3)});
      case 3:
        return cast(cast(x, DType::f64) + cast(partner(x), DType::f64), DType::f32);
      case 4:
        return -x;
      default:
        return x + partner(x);
    }
  }

  Value convolved(Value x, int64_t channels, int64_t size, int64_t stride = 1, int64_t groups = 1) {
    const int64_t dilation = chance(6) ? 2 : 1, padding = size / 2 * dilation;
    const Dims both{padding, padding};
    Window window{{size, size}, {stride, stride}, {dilation, dilation}, both, both};
    if (chance(3)) window = padded_same(window, x.shape().part(1, 3), chance(2));
    return conv(x, constant({channels, size, size, x.dim(3) / groups}), window, groups);
  }

  Value block(Value x) {
    const int64_t channels = x.dim(3), stride = x.dim(1) > 6 && chance(3) ? 2 : 1;
    const auto relu = [](Value value) { return maximum(value, 0); };
    switch (between(0, 6)) {
      case 0: {
        const Value wide = relu(convolved(x, 24, 1));
        const Value y =
            convolved(relu(convolved(wide, 24, chance(2) ? 3 : 5, stride, 24)), channels, 1);
        return stride == 1 ? x + y : y;
      }
      case 1:
        return tanh(convolved(relu(convolved(x, 20, 3, stride)), 20, 3) +
                    convolved(x, 20, 1, stride));
      case 2: {
        const Value narrow = relu(convolved(x, 4, 1));
        return concat({convolved(narrow, 16, 1), relu(convolved(narrow, 17, 3))}, 3);
      }
      case 3:
        return pool(x, {Pool::Kind::max, {{3, 3}, {stride, stride}, {1, 1}, {1, 1}, {1, 1}}});
      case 4: {
        std::vector<Value> features{convolved(x, 6, 1)};
        for (int i = 0; i < 3; ++i) features.push_back(convolved(relu(concat(features, 3)), 4, 3));
        return concat(features, 3);
      }
      case 5: {
        const Value y = convolved(x, 12, 1);
        return interleaved(slice(y, 3, 0, 6), relu(convolved(slice(y, 3, 6, 6), 6, 3)));
      }
      default:
        return convolved(x * sigmoid(reduce(Reduce::Kind::mean, x, {1, 2})), 32, 1);
    }
  }

  std::mt19937 random_;
  Builder builder_;
  std::vector<Value> values_;
};

}  // namespace

Graph random_views(uint32_t seed, const Extents& shape) { return Maker(seed).views(shape); }
Graph random_network(uint32_t seed, const Extents& shape) { return Maker(seed).network(shape); }

std::vector<Tensor> random_inputs(const Graph& graph) {
  Maker maker(1);
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId value : graph.inputs) inputs.push_back(maker.noise(graph.shape(value)));
  return inputs;
}

}  // namespace rabbet
