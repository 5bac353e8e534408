// Convolutions, plain or transposed, whose groups have too few outputs to fill a vector.
#include <algorithm>
#include <cmath>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/epilogue_reader.h"
#include "backend/cpu/planes/plane_kernel.h"
#include "backend/cpu/simd/planes.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// Whether vectors along the row beat those along a group's outputs.
bool pays(const Graph& graph, const Node& node, int64_t groups, int64_t inputs, int64_t outputs) {
  const bool whole = node.inputs.size() == 4;
  const auto* conv = node.as<Conv>();
  if (inputs == 1 && outputs == 1) {
    const int64_t size = graph.dim(node.inputs[1], -2);
    return beats_sliding(
        graph, node,
        whole || conv == nullptr ||
            (conv->window.strides.back() <= 2 && (size == 3 || size == 5 || size == 7)));
  }
  // Products of bytes take four inputs at a time.
  if (whole && inputs > kPictureChannels) return false;
  // Staging costs the more, the more inputs there are, and the less each is read.
  const bool pointwise = graph.size(node.inputs[1]) == groups * outputs * inputs;
  const bool strided = conv != nullptr && conv->window.strides.back() > 1;
  const bool dear = inputs > (pointwise ? kPictureChannels : strided ? 1 : kLineFloats);
  const int64_t quarters = conv == nullptr || (groups > 1 && !whole) ? 3 : whole || dear ? 1 : 2;
  return outputs <= std::max<int64_t>(gemm().lanes * quarters / 4, 3) &&
         has_ample_pixels(graph, node.outputs[0]);
}

// Bytes less their zero points.
const float* centred_filters(const Site& site, const Constant& filters, const Constant& zeros) {
  const WeightKey key{WeightKey::Form::dense, {filters.key(), zeros.key()}};
  const int64_t size = filters.type().size();
  return reinterpret_cast<const float*>(site.packed(key, size * 4, [&](std::byte* memory) {
    const Dims codes = to_integers(filters.load()), zero = to_integers(zeros.load());
    const int64_t each = size / std::ssize(zero);
    for (int64_t i = 0; i < size; ++i)
      reinterpret_cast<float*>(memory)[i] = static_cast<float>(codes[i] - zero[i / each]);
  }));
}

class PlaneConvKernel : public PlaneKernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const Node& node = stage.anchor;
    if (!(node.as<Conv>() || node.as<ConvTranspose>()) || stage.prologue) return false;
    const ValueId x = node.inputs[0], w = node.inputs[1];
    const bool fits =
        node.inputs.size() == 2
            ? is_float_stage(graph, stage)
            : is_byte(graph.dtype(x)) && is_byte(graph.dtype(w)) && graph.size(x) > 0 &&
                  graph.constant(w) && graph.constant(node.inputs[3]) &&
                  (!stage.epilogue || Mapper::takes(stage.epilogue->as<Map>()->program));
    if (!fits || graph.size(w) == 0) return false;
    const int64_t groups =
        node.as<Conv>() ? node.as<Conv>()->groups : node.as<ConvTranspose>()->groups;
    const int64_t inputs = graph.dim(w, -1), outputs = graph.dim(w, 0) / groups;
    return pays(graph, node, groups, inputs, outputs) &&
           Tiling::suits(graph, stage, inputs, outputs);
  }

  explicit PlaneConvKernel(const Site& site) : PlaneKernel(site) {
    const Node& node = site.stage.anchor;
    if (node.inputs.size() == 4) {
      zero_ = site.operand(node.inputs[2]);
      const float* centred = centred_filters(site, site.graph.constant(node.inputs[1]),
                                             site.graph.constant(node.inputs[3]));
      filters_ = Operand({DType::f32, site.graph.shape(node.inputs[1])}, {}, Operand::kConstant,
                         reinterpret_cast<intptr_t>(centred));
    } else {
      filters_ = site.operand(node.inputs[1]);
      checks_filters_ = node.as<ConvTranspose>() && !site.graph.constant(node.inputs[1]);
    }
    int32_t reached = -1;
    if (site.stage.epilogue) {
      EpilogueReader reader(site.graph, *site.stage.epilogue, node.outputs[0]);
      if (const Constant bias = reader.take_per_column(Opcode::add)) {
        bias_ = site.operand(bias);
        bias_step_ = bias.type().size() > 1 ? 1 : 0;
        reached = reader.value;
      }
    }
    const auto& [deep, down, across] = tiling_.axes;
    Dims phase(3);
    do {
      add_phase(phase, node.as<ConvTranspose>() != nullptr);
    } while (advance(phase, {deep.spread, down.spread, across.spread}));
    finish_with(site, reached, 0);
  }

 private:
  // Filters of one group that read the same inputs.
  struct Bank {
    std::vector<Weighing::Tap> taps;
    std::vector<Weighing::Filter> filters;
  };

  int64_t place_of_tap(int64_t tap) const {
    int64_t place = 0;
    for (size_t axis = filters_.shape.size() - 2; axis > 0; tap /= filters_.shape[axis--])
      place += tap % filters_.shape[axis] * filters_.strides[axis];
    return place;
  }

  static bool is_finite(const Bank& bank, const float* w) {
    for (const Weighing::Filter& filter : bank.filters) {
      for (const Weighing::Tap& tap : bank.taps) {
        if (!std::isfinite(w[filter.weights + tap.weight])) return false;
      }
    }
    return true;
  }

  // For one of a cell's outputs. Tap k of a ConvTranspose writes k * dilation after its input.
  void add_phase(const Dims& phase, bool transposed) {
    const Tiling& t = tiling_;
    std::vector<Weighing::Tap> window{{0, 0}};
    int64_t plane = 0;
    for (size_t i = 0; i < 3; ++i) {
      const PlaneAxis& a = t.axes[i];
      plane += phase[i] * a.phase_pitch;
      std::vector<Weighing::Tap> wider;
      for (const Weighing::Tap& outer : window) {
        for (int64_t k = 0; k < a.size; ++k) {
          const int64_t distance = k * a.dilation;
          if (distance % a.spread != phase[i]) continue;
          const int64_t offset = a.offset(transposed ? a.halo - distance / a.spread : distance);
          wider.push_back({static_cast<int32_t>(outer.input + offset),
                           static_cast<int32_t>(outer.weight * a.size + k)});
        }
      }
      window = std::move(wider);
    }
    const int64_t first = window.empty() ? 0 : place_of_tap(window[0].weight);
    std::vector<Weighing::Tap> taps;
    for (int64_t c = 0; c < t.in.each; ++c) {
      for (const Weighing::Tap& tap : window) {
        taps.push_back(
            {static_cast<int32_t>(tap.input + c * t.in.pitch),
             static_cast<int32_t>(place_of_tap(tap.weight) - first + c * filters_.strides.back())});
      }
    }
    if (banks_.empty() || banks_.back().taps != taps) banks_.push_back({std::move(taps)});
    for (int64_t o = 0; o < t.out.each; ++o) {
      banks_.back().filters.push_back(
          {o * filters_.strides[0] + first, plane + o * t.out.pitch, o * bias_step_});
    }
  }

  void compute(const Worker& worker, const PlaneBlock& block, float* planes) const override {
    const Tiling& t = tiling_;
    for (int64_t group = 0; group < block.groups; ++group) {
      const int64_t output = (block.first_group + group) * t.out.each;
      const float* w = filters_.data<float>(worker) + output * filters_.strides[0];
      for (const Bank& bank : banks_) {
        const Weighing weighing{
            .taps = bank.taps,
            .filters = bank.filters,
            .x = planes + group * t.in.each * t.in.pitch,
            .w = w,
            .biases = bias_ ? bias_->data<float>(worker) + output * bias_step_ : nullptr,
            .y = planes + t.results_start() + group * t.out.each * t.out.pitch,
            .count = t.run(block.cells),
            .whole = zero_.has_value()};
        !checks_filters_ || is_finite(bank, w) ? plane_routines().weigh(weighing)
                                               : weigh_inside(weighing, block);
      }
    }
  }

  // A ConvTranspose has no taps outside its input, where a zero would spread an infinite weight.
  void weigh_inside(const Weighing& job, const PlaneBlock& block) const {
    const auto is_inside = [&](int64_t at) {
      at %= tiling_.plane;
      for (size_t i = 0; i < 3; ++i) {
        const PlaneAxis& a = tiling_.axes[i];
        const int64_t input = block.first[i] + a.origin + at / a.pitch;
        if (input < 0 || input >= a.input) return false;
        at %= a.pitch;
      }
      return true;
    };
    Pace pace;
    for (const Weighing::Filter& filter : job.filters) {
      for (int64_t i = 0; i < job.count; ++i) {
        pace(std::ssize(job.taps));
        float sum = job.biases != nullptr ? job.biases[filter.bias] : 0;
        for (const Weighing::Tap& tap : job.taps) {
          if (is_inside(tap.input + i))
            sum += job.x[tap.input + i] * job.w[filter.weights + tap.weight];
        }
        job.y[filter.plane + i] = sum;
      }
    }
  }

  Operand filters_;
  std::optional<Operand> bias_;
  int64_t bias_step_ = 0;
  bool checks_filters_ = false;
  std::vector<Bank> banks_;
};

}  // namespace

const Family kPlaneConvFamily = Family::of<PlaneConvKernel>();

}  // namespace rabbet::cpu
