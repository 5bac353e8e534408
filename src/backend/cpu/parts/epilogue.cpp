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

// Null unless it is a function of one float that has a loop.
Loop activation_loop(const Instruction* i) {
  if (i == nullptr || info(i->opcode).arity != 1 || i->dtype != DType::f32) return nullptr;
  return loops().find(i->opcode, DType::f32, DType::f32);
}

Loop take_activation(EpilogueReader& reader) {
  const Instruction* i = reader.next();
  const Loop loop = activation_loop(i);
  if (loop != nullptr) reader.take(i);
  return loop;
}

std::optional<Matrix> residual_of(const Site& site, const Convolution& geometry, ValueId addend) {
  if (addend < 0) return {};
  Matrix matrix(geometry.beside_output(site.operand(addend)), geometry.output);
  return matrix.step() == sizeof(float) ? std::optional(std::move(matrix)) : std::nullopt;
}

}  // namespace

std::optional<GateSteps> find_gate(const Program& program, const Instruction& select) {
  if (select.opcode != Opcode::select || select.dtype != DType::f32) return {};
  const Instruction &test = program.code[select.args[0]], &other = program.code[select.args[2]];
  if (!is_zero(program, select.args[2]) || std::signbit(real(other.value, other.dtype))) return {};
  const bool has_limit =
      test.opcode == Opcode::bit_and && program.code[test.args[0]].opcode == Opcode::less;
  const int side = has_limit && !is_zero(program, program.code[test.args[0]].args[0]) ? 1 : 0;
  const Instruction& above = has_limit ? program.code[test.args[side]] : test;
  const int32_t y = above.args[1];
  if (above.opcode != Opcode::less || !is_zero(program, above.args[0]) ||
      program.code[y].dtype != DType::f32)
    return {};
  if (!has_limit) return GateSteps{select.args[1], y, NAN};
  const Instruction& below = program.code[test.args[1 - side]];
  if (below.opcode != Opcode::less || below.args[0] != y) return {};
  const Instruction& limit = program.code[below.args[1]];
  if (limit.opcode != Opcode::literal || std::isnan(real(limit.value, limit.dtype))) return {};
  return GateSteps{select.args[1], y, static_cast<float>(real(limit.value, limit.dtype))};
}

void Remainder::fit(const Site& site, const Convolution& geometry) {
  const Shape& shape = geometry.output;
  const auto beside = [&](ValueId id) { return geometry.beside_output(site.operand(id)); };
  DType dtype = site.graph.dtype(site.stage.anchor.outputs[0]);
  const Node& last = site.stage.epilogue ? *site.stage.epilogue : site.stage.anchor;
  const Map* map = site.stage.epilogue ? last.as<Map>() : nullptr;
  out = Matrix(beside(last.outputs[copied_ == 0 ? 1 : 0]), shape);
  const bool is_done =
      map == nullptr || copied_ >= 0 || map->program.results == SmallVector<int32_t>{reached_};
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
    else if (takes.bias_of_run)
      take_bias_of_run(site, geometry, reader);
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
    if (takes.gate && finish.activation == nullptr) take_gate(site, geometry, reader);
    if (takes.copy && !finish.takes_detour()) take_copy(site, geometry, reader);
    reached_ = reader.value;
  }
  fit(site, geometry);
}

// With one row it could be a residual, which must be added as it is to several.
void Epilogue::take_bias_of_run(const Site& site, const Convolution& geometry,
                                EpilogueReader& reader) {
  const Instruction* add = reader.next(Opcode::add);
  const ValueId id = add != nullptr ? reader.operand(reader.other(add)) : -1;
  const auto* product = site.stage.anchor.as<MatMul>();
  if (id < 0 || site.graph.type(id).size() != site.graph.shape(id).back() || geometry.rows() == 1 ||
      (product != nullptr && product->steady))
    return;
  bias_ = Matrix(site.operand(id), geometry.output);
  bias_columns_ = geometry.columns();
  bias_bytes_ = round_up((bias_columns_ + gemm().lanes) * 4, kAlignment);
  reader.take(add);
}

bool Epilogue::take_twin(const Site& site, const Convolution& geometry, ValueId twin,
                         ValueId result) {
  const Operand a = site.operand(twin), b = site.operand(result);
  if (a.strides != b.strides || a.strides.back() != 1 || a.ring > 0 || b.ring > 0) return false;
  twin_ = Matrix(geometry.beside_output(a), geometry.output);
  return true;
}

void Epilogue::take_gate(const Site& site, const Convolution& geometry, EpilogueReader& reader) {
  const Node& map = *site.stage.epilogue;
  const Program& program = map.as<Map>()->program;
  const Instruction* select = reader.next(Opcode::select);
  if (program.results.size() != 1 || select != &program.code[program.results[0]]) return;
  const std::optional<GateSteps> gate = find_gate(program, *select);
  if (!gate || gate->x != reader.value) return;
  const ValueId y = reader.operand(gate->y);
  if (y < 0 || !take_twin(site, geometry, y, map.outputs[0])) return;
  finish.twin = {Twin::Kind::gate, gate->limit};
  reader.take(select);
}

// The results are the value, and an activation of it.
void Epilogue::take_copy(const Site& site, const Convolution& geometry, EpilogueReader& reader) {
  const Node& map = *site.stage.epilogue;
  const Program& program = map.as<Map>()->program;
  if (program.results.size() != 2) return;
  const int32_t copied = program.results[0] == reader.value ? 0 : 1;
  const Instruction& last = program.code[program.results[1 - copied]];
  const Loop loop = activation_loop(&last);
  if (program.results[copied] != reader.value || loop == nullptr || last.args[0] != reader.value ||
      !take_twin(site, geometry, map.outputs[copied], map.outputs[1 - copied]))
    return;
  finish.activation = loop;
  finish.twin.kind = Twin::Kind::copy;
  copied_ = copied;
  reader.take(&last);
}

Finish Epilogue::bind(const Worker& worker) const {
  Finish bound = finish;
  const auto address = [&](const Matrix& matrix) { return matrix.rows_from(worker, 0).data; };
  if (bias_bytes_ > 0) {
    std::fill(worker.scratch + bias_columns_ * 4, worker.scratch + bias_bytes_, std::byte{0});
    loops().copy({worker.scratch, 0, 4}, {address(bias_), 0, bias_.step()}, 1, bias_columns_, 4);
    bound.bias = reinterpret_cast<const float*>(worker.scratch);
  }
  if (finish.twin.kind != Twin::Kind::none) {
    bound.twin.shift =
        reinterpret_cast<intptr_t>(address(twin_)) - reinterpret_cast<intptr_t>(address(out));
  }
  return bound;
}

bool Epilogue::refit(const Site& site, const Convolution& geometry) {
  if (bias_bytes_ > 0 || finish.twin.kind != Twin::Kind::none) return false;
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
