// Writes a model again in its own format, with some tensors as integers. A writer lists the file's
// nodes and says what the format can express. It chooses nothing.
#pragma once

#include "formats/source.h"

namespace rabbet {

// A position in a listing's tensors, or after those in an edition's. An absent operand is -1.
using TensorId = int64_t;

// real = (stored - zero) * scale
struct Code {
  DType dtype;
  float scale;
  int32_t zero;

  bool operator==(const Code&) const = default;
};

// An operand that holds learned weights, if it is a float constant. A negative axis counts from the
// end, and an operand whose rank lacks an axis is left alone.
struct WeightUse {
  int64_t operand;
  int64_t row_axis;  // Each index has a scale: it is a filter, or a table's row.
  // A row is summed in stored order but for this axis, which comes last. Blocks lie along it.
  std::optional<int64_t> inner_axis;
  bool takes_blocks = false;  // Of 4 bits, if the inner axis is whole blocks.
  bool is_table = false;      // Rows are looked up.
};

// The nodes and tensors of all of a file's graphs.
struct Listing {
  struct Tensor {
    // It points to the very characters that a Watcher is given for this tensor.
    std::string_view name;
    // The quantizer adds those that nodes compute from constants alone.
    Constant constant;
    bool is_kept = false;  // Something other than a node reads it, such as a graph's output.
    // The quantizer sets it for those that it has seen in a run. Only its extents may vary.
    std::optional<Type> type;
  };
  struct Node {
    std::string_view name, type;
    Dims inputs, outputs;
    // It lies in a branch, a body or another signature, and only its weights may change.
    bool is_nested = false;
    // It calls no graph, draws no random numbers and touches no state.
    bool is_pure = true;
    std::vector<WeightUse> weights;
  };

  std::vector<Tensor> tensors;
  // Each comes after those whose results it reads. An inner graph reads the outer tensors
  // themselves.
  std::vector<Node> nodes;
};

// How a node of the main graph takes activations that are integers.
struct IntegerForm {
  enum class Kind : uint8_t {
    none,
    shape_only,  // It reads no elements, so any form of its operand serves.
    same_code,   // Its activations and results all have one code.
    own_code,    // Each has its own.
    // Operand 0 by the weights in operand 1, plus a bias for each row in operand 2. That may be
    // absent, and may be given where the file has none.
    product,
  };

  Kind kind = Kind::none;
  int64_t channel_axis = -1;     // Of a product's operand 0, and of its result.
  std::optional<Code> result;    // If the format prescribes it.
  bool codes_constants = false;  // Its float constants become integers too, each with one code.
};

// What a file becomes. Whatever no step and no graph refers to is left out.
struct Edition {
  // A new tensor. One without scales is float.
  struct Tensor {
    TensorId
        like;  // The listed one that it stands for, with its shape unless it has `data`; or -1.
    DType dtype;
    // Of a constant; 4-bit codes are DType::i4. Weights keep their stored shape, and a bias is a
    // vector of float32, or of int32 whatever the width of the activations.
    rabbet::Tensor data;
    // One; or one for each index along `axis`; or, with a `block`, one for so many elements along
    // `axis`, in the row-major order of the shape that results.
    std::vector<float> scales;
    int32_t zero = 0;  // Always 0 with an axis.
    int64_t axis = -1, block = 0;
  };
  struct Step {
    enum class Kind : uint8_t {
      // A listed node, with these operands and results. If its activations are float, its weights
      // may still be integers or float16; they then stand for the type that they had. If they are
      // integers, all reals are float32.
      node,
      convert,   // The same reals in another form: to or from a code, or between floats.
      multiply,  // float32 by a constant of its rank, which broadcasts.
    };

    Kind kind;
    int64_t node = -1;
    Dims inputs, outputs;
  };

  std::vector<Tensor> tensors;  // Their ids follow those of the listing.
  std::vector<Step> steps;      // Nodes keep their order. The other kinds are in the main graph.
};

class Writer {
 public:
  // What the format, or the runtime that it is made for, asks of integers.
  struct Traits {
    DType bytes, words;        // The types of activations of 8 and of 16 bits.
    bool centres_words;        // The zero point of the latter is 0.
    bool has_float_results;    // A product of integers may give float32.
    bool bounds_pairs;         // Two neighbouring weights times two bytes must sum within 16 bits.
    bool has_negative_scales;  // For blocks.
    DType block_scales;        // They lose nothing as this float type.
  };

  virtual ~Writer() = default;

  // The results of one pure node, given its operands. Fails if it needs what only a run can give.
  virtual std::vector<Value> lower(Builder& builder, int64_t node,
                                   std::span<const Value> operands) const = 0;
  // For activations of 8 or 16 bits. The listing's constants and types are filled in by then.
  virtual IntegerForm integer_form(int64_t node, int bits) const = 0;
  // Other files that it needs go beside `path`, with names that start as its own does.
  virtual void write(const Edition& edition, const std::string& path) const = 0;

  Listing listing;
  Traits traits;
};

}  // namespace rabbet
