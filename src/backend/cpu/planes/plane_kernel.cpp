#include "backend/cpu/planes/plane_kernel.h"

#include <algorithm>

#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/simd/planes.h"
#include "base/watch.h"
#include "plan/stage.h"

namespace rabbet::cpu {
namespace {

// Estimates, in products: moving an element, and loading one that is not aligned.
constexpr int64_t kMoveInProducts = 8, kLoadInProducts = 2;

double plane_seconds(const Graph& graph, const Stage& stage) {
  const Node& node = stage.anchor;
  const Type &x = graph.type(node.inputs[0]), &y = graph.type(node.outputs[0]);
  int64_t taps = 0, places = y.size() / y.shape.back();
  if (const auto* pool = node.as<Pool>()) {
    for (const int64_t size : pool->window.size) taps += kLoadInProducts * size * y.shape.back();
  } else {
    const Type& w = graph.type(node.inputs[1]);
    taps = w.size() + w.size() / w.shape[0] * (x.shape.back() / w.shape.back());
    if (node.as<ConvTranspose>()) places = x.size() / x.shape.back();
  }
  return multiply_seconds(static_cast<double>(places) * static_cast<double>(taps) +
                          static_cast<double>(x.size() + y.size()) * kMoveInProducts) +
         neighbour_seconds(graph, stage);
}

int64_t element_bytes(const Operand& operand) {
  return static_cast<int64_t>(size_of(operand.dtype));
}

bool is_woven(const Operand& operand) { return operand.strides.back() == 1; }

// Only rows of woven results can be found in a ring.
bool writes_woven(const Site& site) {
  const Node& tail = tail_of(site.stage);
  const auto rolls = [&](ValueId id) { return site.plan.places[id].ring > 0; };
  return is_woven(site.operand(tail.outputs[0])) || std::ranges::any_of(tail.outputs, rolls) ||
         (site.stage.epilogue && std::ranges::any_of(tail.inputs, rolls));
}

template <class Axes>
void put_channels_first(Axes& axes) {
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
}

std::byte* bytes_at(float* floats) { return reinterpret_cast<std::byte*>(floats); }

}  // namespace

Layout PlaneKernel::layout(const Graph&, const Stage& stage, ValueId value) {
  const ValueIds& inputs = stage.anchor.inputs;
  const bool is_table = stage.anchor.as<Resize>() && value == inputs[1];
  return is_table ? Layout::dense : Layout::any;
}

Cost PlaneKernel::cost(const Graph& graph, const Stage& stage, int64_t rows) {
  Stage banded = stage;
  banded.rows = rows;
  const Tiling t(graph, banded, true, true);
  const ValueIds& inputs = stage.anchor.inputs;
  const bool has_weights = inputs.size() > 1 && graph.constant(inputs[1]);
  const int64_t bands = rows > 0 ? t.axes[0].cells * ceil_div(t.axes[1].cells, rows) : 1;
  return {plane_seconds(graph, stage) + static_cast<double>(bands) * kBandSeconds,
          t.floats() * 4 + Mapper::kUsualScratchBytes,
          has_weights ? (graph.type(inputs[1]).size() + t.groups * t.out.each) * 4 : 0};
}

PlaneKernel::PlaneKernel(const Site& site)
    : source_(site.operand(site.stage.anchor.inputs[0])),
      tiling_(site.graph, site.stage, is_woven(source_), writes_woven(site)),
      result_(site.operand(tail_of(site.stage).outputs[0])) {
  tasks = site.split(plane_seconds(site.graph, site.stage), tiling_.blocks());
}

void PlaneKernel::finish_with(const Site& site, int32_t reached, int64_t own_floats) {
  const ValueId held = site.stage.anchor.outputs[0];
  Program program;
  Mapper::Operands operands(1), results{result_};
  if (const std::optional<Node>& epilogue = site.stage.epilogue) {
    program = epilogue->as<Map>()->program;
    operands = Mapper::operands_of(site, epilogue->inputs, held);
    results = Mapper::operands_of(site, epilogue->outputs, held);
    if (reached >= 0) {
      const auto own = static_cast<int32_t>(operands.size());
      program.code[reached] = {Opcode::input, program.code[reached].dtype, {own}};
      operands.push_back({});
      program.prune();
    }
  } else if (element_bytes(result_) < 4) {
    program.results = {program.add({Opcode::cast, result_.dtype, {program.input(0, DType::f32)}})};
  }
  if (program.code.size() > 1 || results.size() > 1) {
    Shape shape = site.graph.shape(held);
    if (!tiling_.out.woven) {
      put_channels_first(shape);
      for (Mapper::Operands* side : {&operands, &results}) {
        for (std::optional<Operand>& operand : *side) {
          if (operand) put_channels_first(operand->strides);
        }
      }
    }
    rest_.emplace(program, operands, results, shape);
  }
  planes_bytes_ = round_up((tiling_.floats() + own_floats) * 4, kAlignment);
  scratch_bytes = planes_bytes_ + (rest_ ? rest_->scratch_bytes() : 0);
}

void PlaneKernel::run(const Worker& worker, int64_t task) const {
  const int64_t blocks = tiling_.blocks(), end = cut(blocks, tasks, task + 1);
  for (int64_t i = cut(blocks, tasks, task); i < end; ++i) run_block(worker, tiling_.block(i));
}

void PlaneKernel::run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const {
  const Tiling& t = tiling_;
  const PlaneAxis &down = t.axes[1], &across = t.axes[2];
  for (int64_t y = first; y < end; y += down.block) {
    for (int64_t x = 0; x < across.cells; x += across.block) {
      for (int64_t group = 0; group < t.groups; group += t.block_groups) {
        run_block(worker, {.first_group = group,
                           .groups = std::min(t.block_groups, t.groups - group),
                           .first = {image, y, x},
                           .cells = {1, std::min(down.block, end - y),
                                     std::min(across.block, across.cells - x)}});
      }
    }
  }
}

void PlaneKernel::run_block(const Worker& worker, const PlaneBlock& block) const {
  check_watch();
  auto* planes = reinterpret_cast<float*>(worker.scratch);
  stage(worker, block, planes);
  compute(worker, block, planes);
  write(worker, block, planes);
}

std::byte* PlaneKernel::address(const Worker& worker, const Operand& operand,
                                const Patch& patch) const {
  const int64_t* strides = operand.strides.data() + tiling_.is_volume;
  const int64_t line = operand.ring > 0 ? patch.y % operand.ring * strides[1]
                                        : patch.image * operand.strides[0] + patch.z * strides[0] +
                                              patch.y * strides[1];
  return operand.data(worker) +
         (line + patch.x * strides[2] + patch.channel * strides[3]) * element_bytes(operand);
}

// Pairs the patch with `own` lines, whose pixels have `inner` floats, in as few matrices as it can.
template <class Copy>
void PlaneKernel::for_each_matrix(const Worker& worker, const Operand& operand, Patch patch,
                                  int64_t inner, Block own, Copy copy) const {
  const int64_t* strides = operand.strides.data() + tiling_.is_volume;
  const int64_t size = element_bytes(operand);
  const bool dense =
      patch.channels == inner && strides[3] == 1 && (strides[2] == inner || patch.pixels == 1);
  const int64_t each = operand.ring == 0 && (dense || inner == 1) ? patch.lines : 1;
  for (int64_t i = 0; i < patch.lines; i += each, patch.y += patch.step, own.data += own.pitch) {
    std::byte* data = address(worker, operand, patch);
    if (dense || inner == 1) {
      copy(own, Block{data, patch.step * strides[1] * size, (dense ? 1 : strides[2]) * size}, each,
           patch.pixels * inner);
    } else {
      copy(Block{own.data, inner * 4, 4}, Block{data, strides[2] * size, strides[3] * size},
           patch.pixels, patch.channels);
    }
  }
}

void PlaneKernel::fetch(const Worker& worker, Block to, Block from, int64_t rows,
                        int64_t columns) const {
  const DType dtype = source_.dtype;
  if (dtype == DType::f32) return loops().copy(to, from, rows, columns, 4);
  const int32_t zero = !zero_               ? 0
                       : dtype == DType::i8 ? *zero_->data<int8_t>(worker)
                                            : *zero_->data<uint8_t>(worker);
  plane_routines().widen(to, from, rows, columns, dtype, zero);
}

void PlaneKernel::stage(const Worker& worker, const PlaneBlock& block, float* planes) const {
  const Tiling& t = tiling_;
  const auto& [deep, down, across] = t.axes;
  std::array<int64_t, 3> starts{}, spans{}, staged{};
  bool is_padded = false;
  for (size_t i = 0; i < 3; ++i) {
    const PlaneAxis& a = t.axes[i];
    starts[i] = block.first[i] * a.stride + a.origin;
    spans[i] = (block.cells[i] - 1) * a.stride + a.reach;
    staged[i] = block.cells[i] + a.halo;
    is_padded = is_padded || starts[i] < 0 || starts[i] + spans[i] > a.input;
  }
  const auto inside = [&](size_t i, int64_t strand) {
    const PlaneAxis& a = t.axes[i];
    return StepRange(starts[i] + strand, a.stride, staged[i],
                     std::clamp<int64_t>(starts[i] + spans[i], 0, a.input));
  };
  const StepRange xs(starts[2], 1, spans[2], across.input);
  const int64_t inner = t.in.inner, ways = inner * across.stride, run = t.run(staged);
  const int64_t channels = block.groups * t.in.each;
  const auto copy = [&](Block own, Block memory, int64_t rows, int64_t columns) {
    fetch(worker, own, memory, rows, columns);
  };
  float padding = padding_;
  for (int64_t dz = 0; dz < deep.strands; ++dz) {
    const StepRange zs = inside(0, dz);
    for (int64_t dy = 0; dy < down.strands; ++dy) {
      const StepRange ys = inside(1, dy);
      for (int64_t c = 0; c < channels; c += inner) {
        float* to = planes + c * t.in.pitch + dz * deep.strand_pitch + dy * down.strand_pitch;
        float* lines = ways > 1 ? planes + t.woven_start() : to;
        if (is_padded)
          loops().copy({bytes_at(lines), 0, 4}, {bytes_at(&padding), 0, 0}, 1, run * ways, 4);
        for (int64_t z = zs.first; z < zs.end && xs.size() > 0; ++z) {
          const Patch patch{.image = block.image,
                            .z = starts[0] + dz + z * deep.stride,
                            .y = starts[1] + dy + ys.first * down.stride,
                            .step = down.stride,
                            .lines = ys.size(),
                            .x = starts[2] + xs.first,
                            .pixels = xs.size(),
                            .channel = block.first_group * t.in.each + c,
                            .channels = std::min(inner, channels)};
          float* corner =
              lines + (z * deep.pitch + ys.first * down.pitch) * ways + xs.first * inner;
          for_each_matrix(worker, source_, patch, inner,
                          {bytes_at(corner), down.pitch * ways * 4, 4}, copy);
        }
        if (ways > 1) plane_routines().unweave(to, t.plane, lines, ways, run);
      }
    }
  }
}

void PlaneKernel::write(const Worker& worker, const PlaneBlock& block, float* planes) const {
  const Tiling& t = tiling_;
  const auto& [deep, down, across] = t.axes;
  std::array<int64_t, 3> starts{};
  for (size_t i = 0; i < 3; ++i) starts[i] = block.first[i] * t.axes[i].spread - t.axes[i].crop;
  const StepRange xs(starts[2], 1, block.cells[2] * across.spread, across.output);
  const int64_t inner = t.out.inner, ways = inner * across.spread;
  const int64_t channels = block.groups * t.out.each;
  const auto copy = [](Block own, Block memory, int64_t rows, int64_t columns) {
    loops().copy(memory, own, rows, columns, 4);
  };
  for (int64_t dz = 0; dz < deep.spread; ++dz) {
    const StepRange zs(starts[0] + dz, deep.spread, block.cells[0], deep.output);
    for (int64_t dy = 0; dy < down.spread; ++dy) {
      const StepRange ys(starts[1] + dy, down.spread, block.cells[1], down.output);
      for (int64_t c = 0; c < channels; c += inner) {
        float* from = planes + t.results_start() + c * t.out.pitch + dz * deep.phase_pitch +
                      dy * down.phase_pitch;
        float* lines = ways > 1 ? planes + t.woven_start() : from;
        if (ways > 1) plane_routines().weave(from, t.plane, lines, ways, t.run(block.cells));
        for (int64_t z = zs.first; z < zs.end; ++z) {
          const Patch patch{.image = block.image,
                            .z = starts[0] + dz + z * deep.spread,
                            .y = starts[1] + dy + ys.first * down.spread,
                            .step = down.spread,
                            .lines = ys.size(),
                            .x = starts[2] + xs.first,
                            .pixels = xs.size(),
                            .channel = block.first_group * t.out.each + c,
                            .channels = std::min(inner, channels)};
          float* corner =
              lines + (z * deep.pitch + ys.first * down.pitch) * ways + xs.first * inner;
          const Block own{bytes_at(corner), down.pitch * ways * 4, 4};
          if (rest_) {
            map(worker.after(planes_bytes_), patch, own);
          } else {
            for_each_matrix(worker, result_, patch, inner, own, copy);
          }
        }
      }
    }
  }
}

void PlaneKernel::map(const Worker& worker, const Patch& patch, Block from) const {
  const Tiling& t = tiling_;
  const auto& [deep, down, across] = t.axes;
  const int64_t channels = t.groups * t.out.each;
  const int64_t slab = t.out.woven ? patch.image * deep.output + patch.z
                       : t.is_volume
                           ? (patch.image * channels + patch.channel) * deep.output + patch.z
                           : patch.z * channels + patch.channel;
  const int64_t each = !t.out.woven && patch.step == 1 ? patch.lines : 1;
  for (int64_t i = 0; i < patch.lines; i += each, from.data += from.pitch) {
    const int64_t line = slab * down.output + patch.y + i * patch.step;
    if (t.out.woven) {
      rest_->run(worker, line * across.output + patch.x, patch.pixels, patch.channel,
                 patch.channels, {from.data, t.out.inner * 4, 4});
    } else {
      rest_->run(worker, line, each, patch.x, patch.pixels, from);
    }
  }
}

}  // namespace rabbet::cpu
