#include "tune/network/probe.h"

#include "base/error.h"
#include "ir/value_ops.h"

namespace rabbet::tune {
namespace {

class ProbedSource : public Source {
 public:
  ProbedSource(const Source& source, const Listing& listing, Dims wanted, Probe::Observer observe)
      : Source(source),
        source_(source),
        listing_(listing),
        wanted_(std::move(wanted)),
        observe_(std::move(observe)) {
    outputs.assign(wanted_.size(), {.has_rank = false});
    stretches.clear();
    signatures.clear();
    has_few_shapes = static_cast<bool>(observe_);
    std::vector<bool> is_inner(listing.tensors.size());
    for (const Listing::Node& node : listing.nodes) {
      for (const TensorId id : node.outputs) {
        if (id >= 0) is_inner[id] = true;
      }
    }
    input_ids_.assign(inputs.size(), -1);
    for (TensorId id = 0; id < std::ssize(listing.tensors); ++id) {
      ids_[listing.tensors[id].name.data()] = id;
      for (size_t i = 0; i < inputs.size() && !is_inner[id]; ++i) {
        const bool is_array = inputs[i].kind == Tensor::Kind::array;
        if (is_array && input_ids_[i] < 0 && inputs[i].name == listing.tensors[id].name)
          input_ids_[i] = id;
      }
    }
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                           const Watcher& /*watch*/) const override {
    std::vector<Value> values(listing_.tensors.size());
    const auto see = [&](TensorId id, Value value) {
      if (id < 0 || !value) return;
      values[id] = value;
      if (observe_) observe_(id, value);
    };
    for (size_t i = 0; i < inputs.size(); ++i) see(input_ids_[i], operands[i]);
    const std::vector<Value> own = source_.lower(
        builder, operands, [&](std::string_view /*node*/, std::string_view name, Value value) {
          if (const auto found = ids_.find(name.data()); found != ids_.end())
            see(found->second, value);
        });
    std::vector<Value> results;
    for (const TensorId id : wanted_) {
      if (!values[id]) fail("'{}' is not computed", listing_.tensors[id].name);
      results.push_back(cast(values[id], DType::f32));
    }
    const auto next_state = std::span(own).subspan(source_.outputs.size(), state.size());
    results.insert(results.end(), next_state.begin(), next_state.end());
    return results;
  }

 private:
  const Source& source_;
  const Listing& listing_;
  Dims wanted_, input_ids_;
  Probe::Observer observe_;
  std::map<const char*, TensorId> ids_;  // Names need not differ, but their addresses do.
};

}  // namespace

Probe::Probe(const Workshop& workshop, const Source& source, const Listing& listing, Dims wanted,
             Observer observe)
    : signature_(
          std::make_shared<ProbedSource>(source, listing, std::move(wanted), std::move(observe)),
          {}),
      compiler_(workshop.run_options(), &source),
      runner_(compiler_, plans_, 0),
      state_(source, compiler_.state_home()) {}

std::vector<Tensor> Probe::run(std::span<const Tensor> inputs) {
  std::vector<Tensor> results(signature_.outputs().size());
  runner_.run(signature_, inputs, results, state_);
  return results;
}

}  // namespace rabbet::tune
