// From the public options to a source.
#include "base/allowance.h"
#include "formats/registry.h"
#include "ir/evaluate.h"
#include "runtime/model.h"

namespace rabbet {
namespace {

// The operands as a shape rule sees them.
std::vector<Tensor> outlines(std::span<const Value> operands) {
  std::vector<Tensor> tensors(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value x = operands[i];
    if (!x) continue;
    tensors[i] = x.constant() && x.dtype() != kInterned
                     ? x.constant().load()
                     : Tensor(in_public(x.dtype()), x.shape(), static_cast<void*>(nullptr));
  }
  return tensors;
}

std::vector<Value> lower_operator(const std::shared_ptr<const Operator>& op, Builder& builder,
                                  std::span<const Value> operands, const Attributes& attributes) {
  std::vector<Type> types;
  for (const TensorType& type : op->shapes(outlines(operands), attributes)) {
    count(types.emplace_back(Type{in_graph(type.dtype), type.shape}).shape);
  }
  std::vector<Value> given;
  std::vector<size_t> positions;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i]) continue;
    given.push_back(operands[i]);
    positions.push_back(i);
  }
  const auto function = [op, attributes, types, positions, arity = operands.size()](
                            Host& host, std::span<const Tensor> tensors) {
    std::vector<Tensor> inputs(arity);
    for (size_t i = 0; i < tensors.size(); ++i)
      inputs[positions[i]] = host.strings().spelled(tensors[i]);
    std::vector<Tensor> outputs;
    outputs.reserve(types.size());
    for (const Type& type : types) outputs.emplace_back(in_public(type.dtype), type.shape);
    op->kernel(inputs, outputs, attributes);
    for (Tensor& output : outputs) {
      if (output.dtype() == DType::string) output = host.strings().intern(output);
    }
    return outputs;
  };
  return builder.add(
      HostCall{std::make_shared<const HostFunction>(function), {types.begin(), types.end()}},
      given);
}

SourceOptions source_options(const Options& options, SourceOptions result = {}) {
  result.copy_files = options.copy_file;
  for (const auto& [name, op] : options.operators) {
    if (!op.shapes || !op.kernel) {
      fail(Error::Kind::argument, "the operator '{}' needs both a shape rule and a kernel", name);
    }
    result.operators[name] = std::bind_front(lower_operator, std::make_shared<const Operator>(op));
  }
  return result;
}

std::shared_ptr<const Source> enter(std::shared_ptr<const Source> source, const Options& options) {
  return options.signature.empty() ? std::move(source) : source->entered_by(options.signature);
}

}  // namespace

std::shared_ptr<const Source> open_model(const std::string& path, const Options& options,
                                         const SourceOptions& given) {
  const Allowance allowance(options.limits);
  return enter(open_source(path, source_options(options, given)), options);
}

std::shared_ptr<const Source> open_model(std::span<const std::byte> bytes, const Options& options) {
  const Allowance allowance(options.limits);
  return enter(open_source(bytes, source_options(options)), options);
}

}  // namespace rabbet
