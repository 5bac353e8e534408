#include "backend/cpu/parts/epilogue.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/parts/epilogue_reader.h"

namespace rabbet::cpu {
namespace {

// Beside a kernel, a Map finds its block in the cache, and is taken to cost this share of its own.
constexpr double kFusedShare = 0.5;

// The program from the instruction `reached` on, which becomes its operand at `position`.
Program program_after(const Map* map, int32_t reached, DType dtype, int32_t position) {
  Program program;
  if (map == nullptr) {
    program.results = {program.input(position, dtype)};
    return program;
  }
  program = map->program;
  if (reached >= 0) program.code[reached] = {Opcode::input, dtype, {position}};
  program.prune();
  return program;
}

// A function of one float that has a loop.
Loop take_activation(EpilogueReader& reader) {
  const Instruction* i = reader.next();
  if (i == nullptr || info(i->opcode).arity != 1 || i->dtype != DType::f32) return nullptr;
  const Loop loop = loops().find(i->opcode, DType::f32, DType::f32);
  if (loop != nullptr) reader.take(i);
  return loop;
}

std::optional<Matrix> residual_of(const Site& site, const Convolution& geometry, ValueId addend) {
  if (addend < 0) return {};
  Matrix matrix(geometry.beside_output(site.operand(addend)), geometry.output);
  return matrix.step() == sizeof(float) ? std::optional(std::move(matrix)) : std::nullopt;
}

}  // namespace

void Remainder::fit(const Site& site, const Convolution& geometry) {
  const Shape& shape = geometry.output;
  const auto beside = [&](ValueId id) { return geometry.beside_output(site.operand(id)); };
  DType dtype = site.graph.dtype(site.stage.anchor.outputs[0]);
  const Node& last = site.stage.epilogue ? *site.stage.epilogue : site.stage.anchor;
  const Map* map = site.stage.epilogue ? last.as<Map>() : nullptr;
  out = Matrix(beside(last.outputs[0]), shape);
  const bool is_done = map == nullptr || map->program.results == SmallVector<int32_t>{reached_};
  if (map != nullptr && reached_ >= 0) dtype = map->program.code[reached_].dtype;
  if (is_done && out.step() == static_cast<int64_t>(size_of(dtype))) return rest.reset();

  const auto own = static_cast<int32_t>(map != nullptr ? last.inputs.size() : 0);
  if (!rest) program_ = program_after(map, reached_, dtype, own);
  Mapper::Operands operands(own + 1), results;
  for (const Instruction& i : program_.code) {
    if (i.opcode == Opcode::input && i.args[0] < own)
      operands[i.args[0]] = beside(last.inputs[i.args[0]]);
  }
  for (const ValueId id : last.outputs) results.push_back(beside(id));
  Mapper::fit(rest, program_, operands, results, shape);
}

Epilogue::Epilogue(const Site& site, const Convolution& geometry, Takes takes) {
  if (site.stage.epilogue) {
    const Shape& shape = geometry.output;
    EpilogueReader reader(site.graph, *site.stage.epilogue, site.stage.anchor.outputs[0]);
    if (takes.scale) scale = reader.take_per_column(Opcode::mul);
    if (const Constant bias = reader.take_per_column(Opcode::add))
      finish.bias = pack_per_column(site, bias, shape.back());
    if (const Instruction* add = takes.residual ? reader.next(Opcode::add) : nullptr) {
      addend_ = reader.operand(reader.other(add));
      residual = residual_of(site, geometry, addend_);
      if (residual) reader.take(add);
    }
    if (const Constant slopes = takes.slopes ? reader.take_prelu() : Constant())
      finish.slopes = pack_per_column(site, slopes, shape.back());
    if (const Instruction* gate = takes.hard_swish ? reader.next(Opcode::hard_swish) : nullptr) {
      finish.hard_swish = true;
      reader.take(gate);
    }
    reader.take_clamp(finish);
    if (takes.activation) finish.activation = take_activation(reader);
    reached_ = reader.value;
  }
  fit(site, geometry);
}

bool Epilogue::refit(const Site& site, const Convolution& geometry) {
  const bool had_residual = residual.has_value();
  residual = residual_of(site, geometry, addend_);
  if (residual.has_value() != had_residual) return false;
  fit(site, geometry);
  return true;
}

bool is_float_stage(const Graph& graph, const Stage& stage) {
  const auto fits = [](const std::optional<Node>& map) {
    return !map || Mapper::takes(map->as<Map>()->program);
  };
  const ValueIds& inputs = stage.anchor.inputs;
  const DType dtype = graph.dtype(inputs[0]);
  return (dtype == DType::f32 || dtype == DType::bf16) && graph.size(inputs[0]) > 0 &&
         fits(stage.prologue) && fits(stage.epilogue);
}

double neighbour_seconds(const Graph& graph, const Stage& stage) {
  double seconds = 0;
  for (const std::optional<Node>* map : {&stage.prologue, &stage.epilogue}) {
    if (!*map) continue;
    seconds += static_cast<double>(graph.type((*map)->outputs[0]).size()) *
               Mapper::seconds_per_element((*map)->as<Map>()->program) * kFusedShare;
  }
  return seconds;
}

std::vector<float> column_scales(const Constant& scale, int64_t columns) {
  std::vector<float> scales(columns, 1);
  if (!scale) return scales;
  const Tensor tensor = scale.load();
  for (int64_t i = 0; i < columns; ++i) scales[i] = tensor.as<float>()[tensor.size() == 1 ? 0 : i];
  return scales;
}

const float* pack_per_column(const Site& site, const Constant& row, int64_t columns) {
  const int64_t padded = columns + gemm().lanes;
  const WeightKey key{WeightKey::Form::per_column, {row.key()}};
  return reinterpret_cast<const float*>(site.packed(key, padded * 4, [&](std::byte* memory) {
    std::ranges::copy(column_scales(row, columns), reinterpret_cast<float*>(memory));
  }));
}

}  // namespace rabbet::cpu
