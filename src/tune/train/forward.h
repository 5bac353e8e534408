// The model's own graph, with its trained weights as inputs. It is made apart from the graph that
// runs, so that it can be rewritten, and copied there as often as a step needs.
#pragma once

#include "ir/value_ops.h"
#include "tune/train/course.h"

namespace rabbet::tune {

// The operands of a function that trains.
struct Operands {
  Operands(const Course& course, std::span<const Value> all);

  std::span<const Value> inputs;  // The model's, with the optional ones.
  Value target;                   // It may be absent.
  Value settings;
  // The weights, and then each of the optimizer's tensors for all of them.
  std::span<const Value> state;
};

class Forward : private Oracle {
 public:
  // The graph's inputs are the settings, the weights, the target and the model's inputs, as far as
  // those are present.
  static constexpr size_t kFirstWeight = 1;

  // Is told of each weight that is read in other ways than LazyRows serves, before that runs.
  using ReadsAll = std::function<void(size_t weight)>;

  Forward(const Course& course, const Operands& operands, const ReadsAll& reads_all);

  // With all the model's outputs, or with only what the loss is taken on.
  Graph lower(bool for_loss);

  // The values of the running graph for those inputs.
  const std::vector<Value>& inputs() const { return outer_inputs_; }
  // Adds a node there. Host code is added only once, since it may be random.
  ValueList add(const Op& op, std::span<const Value> operands);
  std::vector<Value> add_all(const Graph& graph);

 private:
  Extents elements_of(Value value) override;
  std::vector<Value> call(Builder& builder, const HostFunction& function,
                          std::span<const Value> operands) override;
  std::vector<Value> outside(std::span<const Value> values);
  void tell_reads(const Graph& graph) const;
  Value input(Value outer, bool is_batched = false);

  const Course& course_;
  const Operands& operands_;
  const ReadsAll& reads_all_;
  Builder &outer_, inner_{this};
  std::vector<Value> outer_inputs_;
  // The inputs hold so many of the batches that the file fixes.
  int64_t batches_ = 1;
  std::vector<bool> batched_;
  std::map<std::shared_ptr<const HostFunction>, ValueList> calls_;
};

}  // namespace rabbet::tune
