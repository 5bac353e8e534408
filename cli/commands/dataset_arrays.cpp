// An .npz archive with an array for each input, and one for the target.
#include <algorithm>

#include "commands/batches.h"
#include "commands/dataset.h"
#include "io/image_tensor.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

using NamedArray = NamedArrays::value_type;

Shape row_shape(const Tensor& array) {
  Shape shape = array.shape();
  if (!shape.empty()) shape[0] = 1;
  return shape;
}

bool is_shared(const TensorInfo& input) { return input.has_rank && input.shape.empty(); }

// The arrays, each with its part to play.
class Roles {
 public:
  Roles(const Model& model, const Arguments& arguments, Notes& notes)
      : model_(model), arguments_(for_one_example(model, arguments)), notes_(notes) {
    assign(read_arrays(arguments));
    check_rows();
  }

  NamedArray target;

  int64_t rows() const { return target.second.shape()[0]; }

  Tensors inputs_of(int64_t row) const {
    Tensors example;
    for (const auto& [input, named] : inputs_) {
      const Tensor& array = named.second;
      example[input->name] = in_row(named, row, [&] {
        if (is_shared(*input)) return converted(array, input->dtype).reshaped({});
        const Tensor one = some_rows(array, row, 1);
        if (!holds_pictures(array, *input)) return fitted(one, *input);
        return pixel_input(one, media_target(model_, *input, arguments_, notes_));
      });
    }
    return example;
  }

  // What `work` gives; its failure names the array and the row.
  Tensor in_row(const NamedArray& named, int64_t row, const std::function<Tensor()>& work) const {
    try {
      return work();
    } catch (const Error& error) {
      stop("{}, {}[{}]: {}", arguments_.dataset, named.first, row, error.what());
    }
  }

 private:
  // Bytes for an input that takes a picture are read as a picture's file would be.
  bool holds_pictures(const Tensor& array, const TensorInfo& input) const {
    const Shape wanted = target_shape(model_, input, arguments_.shapes);
    return array.dtype() == DType::u8 && is_image_like(row_shape(array)) && is_image_like(wanted);
  }

  bool suits(const Tensor& array, const TensorInfo& input) const {
    return holds_pictures(array, input) || fitted_shape(row_shape(array), input);
  }

  bool sounds_like_target(const std::string& name) const {
    const std::string lower = lower_case(name);
    const auto is_word = [](std::string_view word) {
      return std::ranges::count(split("y label labels target targets", " "), word) > 0;
    };
    return std::ranges::any_of(split(lower, "_-. "), is_word) ||
           std::ranges::count(model_.outputs(), name, &TensorInfo::name) > 0;
  }

  // Which of two arrays is the input, by their names, their shapes or NumPy's numbers for them.
  std::optional<size_t> input_among(const NamedArrays& two, const TensorInfo& input) const {
    const auto& [first, a] = two[0];
    const auto& [second, b] = two[1];
    if (sounds_like_target(first) != sounds_like_target(second))
      return sounds_like_target(first) ? 1 : 0;
    if (suits(a, input) != suits(b, input)) return suits(a, input) ? 0 : 1;
    if (first == "arr_0" && second == "arr_1") return 0;
    return std::nullopt;
  }

  void assign(const NamedArrays& arrays) {
    NamedArrays left;
    for (const NamedArray& named : arrays) {
      const TensorInfo* input = find_input(model_, named.first);
      if (!input || !inputs_.emplace(input, named).second) left.push_back(named);
    }
    if (model_.inputs().size() == 1 && inputs_.empty() && left.size() == 2) {
      if (const std::optional<size_t> at = input_among(left, model_.inputs()[0])) {
        inputs_.emplace(model_.inputs().data(), left[*at]);
        left = {left[1 - *at]};
      }
    }
    const auto is_given = [&](const TensorInfo& input) { return inputs_.contains(&input); };
    if (left.size() != 1 || !std::ranges::all_of(model_.inputs(), is_given)) {
      stop("{}: expected an array for each input ({}) and one more, the target; found {}",
           arguments_.dataset, input_names(model_), arrays_text(arrays));
    }
    target = left[0];
  }

  void check_rows() const {
    if (target.second.shape().empty() || target.second.size() == 0)
      stop("{}: expected a row for each example, found {}", arguments_.dataset,
           arrays_text({target}));
    bool has_pictures = false;
    for (const auto& [input, named] : inputs_) {
      const Shape& shape = named.second.shape();
      if (!is_shared(*input) && (shape.empty() || shape[0] != rows())) {
        stop("{}: expected a row for each example in every array, found {}", arguments_.dataset,
             arrays_text({named, target}));
      }
      has_pictures = has_pictures || holds_pictures(named.second, *input);
    }
    const auto& [mean, scale, order, rate] = arguments_.preparation;
    if (!has_pictures && !(mean.empty() && scale.empty() && order.empty())) {
      stop(
          "{}: --mean, --scale and --channel-order are for pictures, which an array holds as uint8",
          arguments_.dataset);
    }
  }

  const Model& model_;
  Arguments arguments_;
  Notes& notes_;
  std::map<const TensorInfo*, NamedArray> inputs_;
};

// The place of the 1 in each row, if all the rest are 0.
std::optional<Tensor> hot_places(const Tensor& array) {
  const int64_t width = array.shape().back();
  if (width < 2) return std::nullopt;
  Tensor places(DType::i64, {array.shape().begin(), array.shape().end() - 1});
  const Tensor rows = array.reshaped({places.size(), width});
  for (int64_t at = 0; at < places.size(); ++at) {
    const std::vector<double> row = to_numbers(some_rows(rows, at, 1));
    places.as<int64_t>()[at] = std::ranges::find(row, 1.0) - row.begin();
    if (places.as<int64_t>()[at] == width || std::ranges::count(row, 0.0) != width - 1)
      return std::nullopt;
  }
  return places;
}

// Numbers the names in their sorted order.
Tensor numbered(const Tensor& names, Dataset& data) {
  const std::span<std::string> all = names.as<std::string>();
  const std::set<std::string> distinct(all.begin(), all.end());
  data.class_names.assign(distinct.begin(), distinct.end());
  Tensor labels(DType::i64, names.shape());
  std::ranges::transform(all, labels.as<int64_t>().begin(), [&](const std::string& name) {
    return std::ranges::lower_bound(data.class_names, name) - data.class_names.begin();
  });
  return labels;
}

// Settles the loss and the last layer, and gives the target as the trainer takes it.
class TargetReader {
 public:
  TargetReader(const Roles& roles, const Arguments& arguments, Shape output, Notes& notes)
      : roles_(roles),
        arguments_(arguments),
        output_(std::move(output)),
        own_width_(output_.empty() ? 1 : output_.back()),
        notes_(notes) {}

  Tensor read(Dataset& data) const {
    const auto& [name, array] = roles_.target;
    if (array.dtype() == DType::string) {
      const Tensor labels = numbered(array, data);
      data.classes = classes_for_names(arguments_, data, output_);
      return with_label_axes(labels);
    }
    if (arguments_.loss == "mse") return as_values(data);
    const bool has_all_axes = array.shape().size() == output_.size() + 1;
    const bool has_rows = has_all_axes && !output_.empty() && array.shape().back() > 1;
    if (const std::optional<Tensor> places = has_rows ? hot_places(array) : std::nullopt) {
      notes_.add(fmt::format("'{}': each row's 1 is taken as its label (see --loss)", name));
      return as_labels(*places, array.shape().back(), data);
    }
    const bool is_one_value = !arguments_.new_head && width() == 1;
    if (!has_rows && !is_one_value) return as_labels(all_as(DType::i64), 0, data);
    if (!arguments_.loss.empty() || !is_readable_float(array.dtype())) {
      stop("{}: {} holds no labels for an output of {} value(s): give --loss mse{}",
           arguments_.dataset, arrays_text({roles_.target}), width(),
           has_rows ? "" : ", or --new-head to learn classes");
    }
    notes_.add(fmt::format("'{}' holds values and no labels, so the loss is mse", name));
    return as_values(data);
  }

 private:
  int64_t width() const { return arguments_.training.classes.value_or(own_width_); }

  // A row at a time, which takes little memory and tells where a fault is.
  Tensor all_as(DType dtype) const {
    const Tensor& array = roles_.target.second;
    Tensor all(dtype, array.shape());
    for (int64_t row = 0; row < roles_.rows(); ++row) {
      const Tensor one = roles_.in_row(roles_.target, row,
                                       [&] { return converted(some_rows(array, row, 1), dtype); });
      std::copy_n(static_cast<const std::byte*>(one.data()), one.bytes(),
                  static_cast<std::byte*>(some_rows(all, row, 1).data()));
    }
    return all;
  }

  Tensor as_values(Dataset& data) const {
    Tensor values = all_as(DType::f32);
    if (values.size() == roles_.rows()) {
      Shape shape(output_.size() + 1, 1);
      shape[0] = roles_.rows();
      values = values.reshaped(shape);
    }
    data.loss = "mse";
    data.classes = asked_classes(arguments_, row_shape(values).back());
    return values;
  }

  // `least` is the number of classes that the data is known to have.
  Tensor as_labels(const Tensor& labels, int64_t least, Dataset& data) const {
    const std::span<int64_t> all = labels.as<int64_t>();
    // One class alone would leave nothing to learn.
    data.classes =
        asked_classes(arguments_, std::max({least, std::ranges::max(all) + 1, int64_t{2}}));
    const int64_t count = data.classes.value_or(own_width_);
    for (int64_t at = 0; at < labels.size(); ++at) {
      if (all[at] == kSkippedLabel || (all[at] >= 0 && all[at] < count)) continue;
      stop("{}, {}[{}]: the label {} is out of range for {} classes{}", arguments_.dataset,
           roles_.target.first, at / (labels.size() / roles_.rows()), all[at], count,
           all[at] < 0 || data.classes ? "" : "; --new-head gives the model more");
    }
    return with_label_axes(labels);
  }

  // People save [N] or [N,1], whatever axes of extent 1 the output has.
  Tensor with_label_axes(const Tensor& labels) const {
    Shape shape = labels.shape();
    if (labels.size() == roles_.rows()) {
      shape = label_tensor(0, output_).shape();
      shape[0] = roles_.rows();
    } else if (shape.size() == output_.size() + 1 && shape.back() == 1) {
      shape.pop_back();
    }
    return labels.reshaped(shape);
  }

  const Roles& roles_;
  const Arguments& arguments_;
  Shape output_;
  int64_t own_width_;
  Notes& notes_;
};

}  // namespace

Dataset array_dataset(const Model& model, const Arguments& arguments, Notes& notes) {
  const auto roles = std::make_shared<const Roles>(model, arguments, notes);
  for (int64_t row = 0; row < roles->rows(); ++row) roles->inputs_of(row);
  Dataset data{.read = [&](int64_t row) { return Examples{roles->inputs_of(row)}; },
               .files = {arguments.dataset}};
  const Shape output = output_shape(model, arguments, data);
  const Tensor target = TargetReader(*roles, arguments, output, notes).read(data);
  const std::vector<int64_t> rows = rows_with_labels(target, notes);
  if (target.dtype() == DType::i64 && target.size() == roles->rows()) {
    for (const int64_t row : rows) data.labels.push_back(target.as<int64_t>()[row]);
  }
  data.size = std::ssize(rows);
  data.read = [roles, target, rows](int64_t index) {
    return Examples{roles->inputs_of(rows[index]), some_rows(target, rows[index], 1)};
  };
  return data;
}

}  // namespace rabbet::cli
