// The examples that `rabbet train` learns from.
#pragma once

#include "commands/inputs.h"

namespace rabbet::cli {

constexpr int64_t kSkippedLabel = -100;

// Each array has a row for each example. An input with no axes is the same for all.
struct Examples {
  Tensors inputs;
  Tensor target;
};

struct Dataset {
  int64_t size = 0;
  // Gives one example. All have the same shapes.
  std::function<Examples(int64_t index)> read;
  std::string loss = "cross_entropy";
  std::vector<int64_t> labels;           // Empty unless each example is of one class.
  std::vector<std::string> class_names;  // By label, if the data has names for them.
  std::optional<int64_t> classes;        // Those of a new last layer, if the model is to get one.
  std::vector<std::string> files;
};

// Each of these reads all of the data once, so that a fault in it shows before the training.

// A folder with a subfolder for each class. Its files are read again when they are needed.
Dataset folder_dataset(const Model& model, const Arguments& arguments, Notes& notes);
// An .npz archive with an array for each input, and one more.
Dataset array_dataset(const Model& model, const Arguments& arguments, Notes& notes);
// A text, or an .npz archive of tokens. A build without RABBET_HAS_LANGUAGE lacks it.
Dataset language_dataset(const Arguments& arguments, Notes& notes);

// The examples at these indices, and then copies of the last, whose labels are skipped, up to a
// multiple of `unit`.
Examples gather(const Dataset& data, std::span<const int64_t> indices, int64_t unit);

// The model takes only multiples of this many examples.
int64_t batch_unit(std::span<const TensorInfo> inputs);

// The extents of the first output for one example, without the batch's axis. Those that are free
// may be negative, but not the last.
Shape output_shape(const Model& model, const Arguments& arguments, const Dataset& data);

// What --classes and --new-head ask for, where the data has `count` classes.
std::optional<int64_t> asked_classes(const Arguments& arguments, int64_t count);
// As `asked_classes`, but named classes also get a new layer if the model has another number.
std::optional<int64_t> classes_for_names(const Arguments& arguments, const Dataset& data,
                                         const Shape& output);

// A label, with as many axes of extent 1 as an output of this shape needs.
Tensor label_tensor(int64_t label, const Shape& output);

// The rows of a target that have something to learn from: all, unless their labels are all skipped.
std::vector<int64_t> rows_with_labels(const Tensor& target, Notes& notes);

// The arguments, with a batch of one in the shape of each input.
Arguments for_one_example(const Model& model, Arguments arguments);
// The shape that an example has in the input, if they differ only by axes of extent 1.
std::optional<Shape> fitted_shape(const Shape& shape, const TensorInfo& input);
// In the input's shape and type.
Tensor fitted(const Tensor& example, const TensorInfo& input);
// Floats may be rounded. It fails on a NaN, and on a value that the type cannot hold.
Tensor converted(const Tensor& array, DType dtype);

// The arrays of an .npz file, in order.
using NamedArrays = std::vector<std::pair<std::string, Tensor>>;
NamedArrays read_arrays(const Arguments& arguments);
// Such as "'x' float32 [9, 4], 'y' int64 [9]".
std::string arrays_text(const NamedArrays& arrays);

}  // namespace rabbet::cli
