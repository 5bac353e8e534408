#include "formats/package/joined.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "formats/writer.h"
#include "ir/value_ops.h"

namespace rabbet::package {
namespace {

// A subgraph of one of the models.
struct PartId {
  size_t model, subgraph;
  auto operator<=>(const PartId&) const = default;
};

PartId part_of(const Port& port) { return {port.model, port.subgraph}; }

// One model may be quantized where the next is not, or is quantized otherwise.
Value converted(Value x, const TensorInfo& from, const TensorInfo& to) {
  const Quantization &a = from.quantization, &b = to.quantization;
  if (from.dtype == to.dtype && (a.scales.empty() || b.scales.empty() ||
                                 (a.scales == b.scales && a.zero_points == b.zero_points))) {
    return x;
  }
  const auto apply = [&](auto* conversion, const TensorInfo& side) {
    const auto& [scales, zero_points, axis] = side.quantization;
    if (scales.size() != 1 && (!scales.empty() || side.dtype != DType::f32)) {
      fail("'{}' is {}, and cannot feed '{}', which is {}", from.name, name_of(from.dtype), to.name,
           name_of(to.dtype));
    }
    if (scales.empty()) return;
    x = conversion(x, full(x.builder(), DType::f32, {}, scales[0]),
                   full(x.builder(), side.dtype, {}, static_cast<double>(zero_points[0])));
  };
  apply(dequantize, from);
  apply(quantize, to);
  return x;
}

// Some axes may be free, and the rest must agree.
void check_fit(Value x, const TensorInfo& to) {
  const auto fits = [](int64_t extent, const Dimension& axis) {
    return axis.extent < 0 || axis.extent == extent;
  };
  if (!std::ranges::equal(x.shape(), to.shape, fits)) {
    fail("'{}' takes {}, but is connected to {}", to.name, rabbet::text(to.stored_shape),
         rabbet::text(x.shape()));
  }
}

class Joined : public Source {
 public:
  Joined(Manifest manifest, const ModelOpener& open) : manifest_(std::move(manifest)) {
    format = "nnpackage";
    open_parts(open);
    for (size_t i = 0; i < manifest_.inputs.size(); ++i) feed(manifest_.inputs[i], i);
    for (const auto& [from, to] : manifest_.connections) {
      output(from);
      feed(to, from);
    }
    sort_parts();
    inputs = described(manifest_.inputs, &Joined::input);
    outputs = described(manifest_.outputs, &Joined::output);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_unranked(manifest_.inputs[i])) unranked.push_back(i);
    }
    for (const PartId& id : order_) adopt(*parts_.at(id));
    if (is_one_model_) signatures = parts_.at({})->signatures;
  }

  std::unique_ptr<Writer> writer() const override {
    refuse("an nnpackage cannot be quantized whole: name a model file inside it, such as '{}'",
           manifest_.models[0]);
  }

  std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                           const Watcher& watch) const override {
    std::map<Port, Value> made;
    std::vector<Value> next_state;
    std::span<const Value> rest = operands.subspan(inputs.size());
    for (const PartId& id : order_) {
      const Source& part = *parts_.at(id);
      std::vector<Value> given;
      for (Port port{id.model, id.subgraph, 0}; port.position < part.inputs.size();
           ++port.position) {
        const Feed& feed = feeds_.at(port);
        const Port* from = std::get_if<Port>(&feed);
        given.push_back(from ? converted(made.at(*from), output(*from), input(port))
                             : operands[std::get<size_t>(feed)]);
        if (from && !is_unranked(port)) check_fit(given.back(), input(port));
      }
      given.insert(given.end(), rest.begin(), rest.begin() + std::ssize(part.state));
      rest = rest.subspan(part.state.size());
      const std::vector<Value> results = part.lower(builder, given, watch);
      for (size_t i = 0; i < part.outputs.size(); ++i)
        made[{id.model, id.subgraph, i}] = results[i];
      next_state.insert(next_state.end(), results.begin() + std::ssize(part.outputs),
                        results.end());
    }
    std::vector<Value> results;
    results.reserve(outputs.size() + next_state.size());
    for (const Port& port : manifest_.outputs) results.push_back(made.at(port));
    results.insert(results.end(), next_state.begin(), next_state.end());
    return results;
  }

  std::shared_ptr<const Source> entered_by(std::string_view signature) const override {
    return is_one_model_ ? parts_.at({})->entered_by(signature) : Source::entered_by(signature);
  }

 private:
  // One of the package's inputs, or a model's output.
  using Feed = std::variant<size_t, Port>;

  void open_parts(const ModelOpener& open) {
    const auto part = [&](const Port& port) -> const Source& {
      auto& source = parts_[part_of(port)];
      if (!source) source = open(port.model, port.subgraph);
      return *source;
    };
    std::vector<Port>& entries = manifest_.inputs;
    std::vector<Port>& exits = manifest_.outputs;
    is_one_model_ = entries.empty() && exits.empty() && manifest_.connections.empty();
    if (entries.empty()) {
      for (size_t i = 0; i < part({}).inputs.size(); ++i) entries.push_back({0, 0, i});
    }
    if (exits.empty()) {
      for (size_t i = 0; i < part({}).outputs.size(); ++i) exits.push_back({0, 0, i});
    }
    for (const Port& port : entries) part(port);
    for (const Port& port : exits) part(port);
    for (const auto& [from, to] : manifest_.connections) {
      part(from);
      part(to);
    }
  }

  static const TensorInfo& at(const std::vector<TensorInfo>& list, const Port& port,
                              const char* kind) {
    if (port.position >= list.size()) {
      fail("\"{}\" names {} {}, but that model has {}", text(port), kind, port.position,
           list.size());
    }
    return list[port.position];
  }
  const TensorInfo& input(const Port& port) const {
    return at(parts_.at(part_of(port))->inputs, port, "input");
  }
  const TensorInfo& output(const Port& port) const {
    return at(parts_.at(part_of(port))->outputs, port, "output");
  }

  bool is_unranked(const Port& port) const {
    return std::ranges::count(parts_.at(part_of(port))->unranked, port.position) > 0;
  }

  void feed(const Port& port, const Feed& from) {
    const std::string& name = input(port).name;
    if (!feeds_.emplace(port, from).second)
      fail("input \"{}\" ('{}') is fed twice", text(port), name);
  }

  // Each part comes after those that feed it.
  void sort_parts() {
    std::map<PartId, size_t> waits;
    std::multimap<PartId, PartId> readers;
    for (const auto& [from, to] : manifest_.connections) {
      ++waits[part_of(to)];
      readers.emplace(part_of(from), part_of(to));
    }
    for (const auto& [id, part] : parts_) {
      for (Port port{id.model, id.subgraph, 0}; port.position < part->inputs.size();
           ++port.position) {
        if (!feeds_.contains(port))
          fail("nothing feeds input \"{}\" ('{}')", text(port), input(port).name);
      }
      if (waits[id] == 0) order_.push_back(id);
    }
    for (size_t i = 0; i < order_.size(); ++i) {
      for (auto [reader, last] = readers.equal_range(order_[i]); reader != last; ++reader) {
        if (--waits[reader->second] == 0) order_.push_back(reader->second);
      }
    }
    if (order_.size() != parts_.size()) fail("'model-connect' joins the models in a cycle");
  }

  // A name that two models use gets its port added, from its second use on.
  std::vector<TensorInfo> described(const std::vector<Port>& ports,
                                    const TensorInfo& (Joined::*info)(const Port&) const) const {
    std::vector<TensorInfo> list;
    std::map<std::string, Port> owners;
    for (const Port& port : ports) {
      TensorInfo& added = list.emplace_back((this->*info)(port));
      if (owners.emplace(added.name, port).first->second != port) added.name += "@" + text(port);
    }
    return list;
  }

  void adopt(const Source& part) {
    state.insert(state.end(), part.state.begin(), part.state.end());
    files.insert(files.end(), part.files.begin(), part.files.end());
    strings = part.strings;
    metadata.insert(part.metadata.begin(), part.metadata.end());
    for (const OperatorUse& use : part.operators) {
      const auto same = std::ranges::find(operators, use.name, &OperatorUse::name);
      if (same == operators.end()) {
        operators.push_back(use);
        continue;
      }
      same->count += use.count;
      same->nodes.insert(same->nodes.end(), use.nodes.begin(), use.nodes.end());
      if (same->problem.empty()) same->problem = use.problem;
    }
  }

  Manifest manifest_;
  bool is_one_model_ = false;
  std::map<PartId, std::shared_ptr<const Source>> parts_;
  std::map<Port, Feed> feeds_;
  std::vector<PartId> order_;
};

}  // namespace

std::shared_ptr<const Source> join(Manifest manifest, const ModelOpener& open) {
  return std::make_shared<Joined>(std::move(manifest), open);
}

}  // namespace rabbet::package
