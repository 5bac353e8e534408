// Fine-tunes a model file.
#pragma once

#include <rabbet/rabbet.hpp>

namespace rabbet {

/// Of the inherited options, `memory_limit` also covers the trained weights and the optimizer's
/// state, `seed` gives new weights their values, `precision` must be f32, and `extra_outputs` must
/// stay empty.
struct TrainOptions : Options {
  /// Shell patterns over the names of weights or, with `lora`, of the matrices that get an adapter.
  std::vector<std::string> train = {"*"};
  /// "cross_entropy" or "mse", on the first output.
  std::string loss = "cross_entropy";
  /// "adamw" or "sgd".
  std::string optimizer = "adamw";
  double learning_rate = 1e-3;
  /// For "sgd" alone.
  double momentum = 0;
  double weight_decay = 0;
  /// The rank of the adapters, which are trained in place of their matrices.
  std::optional<int64_t> lora;
  /// An adapter is scaled by this over its rank. Without a value, by 1.
  std::optional<double> lora_alpha;
  /// The gradients are scaled down so that their norm, over all weights, is at most this.
  std::optional<double> clip;
  /// So many steps make one update, from the mean of their gradients.
  int64_t accumulate = 1;
  /// Gives the model a new last layer for so many classes, which is always trained.
  std::optional<int64_t> classes;
};

struct Evaluation {
  double loss = 0;
  /// For "cross_entropy": the labels that are not skipped, and those that have the largest logit.
  int64_t labels = 0, correct = 0;
};

/// A model whose weights change. Calls from several threads take turns. One that fails has changed
/// nothing, and one that is cancelled has either failed or finished.
///
/// An input's first axis may be a multiple of the extent that the file fixes. Every call starts
/// from the state that the file gives.
class RABBET_EXPORT Trainer {
 public:
  explicit Trainer(const std::string& path, const TrainOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& optional_inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The entry point's own names for the inputs and outputs, if the file has any.
  Model::Signature signature() const;
  /// Those that are trained, in the file's order and layout.
  const std::vector<TensorInfo>& weights() const;
  /// The model's files, which are never overwritten.
  const std::vector<std::string>& files() const;
  /// How many steps have been taken, with those of a checkpoint that was restored.
  int64_t steps() const;
  double learning_rate() const;
  /// For the steps from now on.
  void set_learning_rate(double rate);

  /// Gives the mean loss before the update. The target holds floats for "mse". For "cross_entropy"
  /// it holds an integer label for each row of logits, and -100 is skipped.
  double step(const Tensors& inputs, const Tensor& target,
              const std::atomic<bool>* cancel = nullptr);
  /// These change nothing. Gradients are by the weights' names, in the file's layout, and are not
  /// clipped.
  Tensors gradients(const Tensors& inputs, const Tensor& target,
                    const std::atomic<bool>* cancel = nullptr);
  Evaluation evaluate(const Tensors& inputs, const Tensor& target,
                      const std::atomic<bool>* cancel = nullptr);
  /// The model's outputs, with the weights as they are now.
  Tensors run(const Tensors& inputs, const std::atomic<bool>* cancel = nullptr);

  /// As Model's, for one step. `weight_bytes` includes the trained weights and the optimizer's
  /// state.
  std::string plan(const Tensors& inputs, const Tensor& target);
  std::string picture(const Tensors& inputs, const Tensor& target);
  std::string profile(const Tensors& inputs, const Tensor& target, int runs = 10);

  // Files appear whole or not at all.

  /// The model in its own format or, for a language model with `lora`, the folder of a PEFT
  /// adapter.
  void save(const std::string& path);
  /// A safetensors file with the trained weights and the optimizer's state.
  void checkpoint(const std::string& path);
  /// Goes on from a checkpoint of the same weights and optimizer.
  void restore(const std::string& path);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rabbet
