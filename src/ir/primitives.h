// The primitives that every operator is lowered to. Spatial ones are channels-last.
#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "base/shape.h"
#include "ir/block_format.h"
#include "ir/extent.h"
#include "ir/program.h"

namespace rabbet {

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  int64_t size() const { return count(shape); }
  int64_t bytes() const { return size() * static_cast<int64_t>(size_of(dtype)); }
  bool operator==(const Type&) const = default;
};
// A type that constants, values and their copies in later graphs hold in common.
using SharedType = std::shared_ptr<const Type>;
inline SharedType share(Type type) { return std::make_shared<const Type>(std::move(type)); }
// A type whose extents may vary. Graphs have these, and plans have Types.
struct Form {
  Form(DType dtype = DType::f32, Extents shape = {}) : dtype(dtype), shape(std::move(shape)) {}
  Form(const Type& type) : Form(type.dtype, type.shape) {}

  Extent size() const { return count(shape); }
  Extent bytes() const { return size() * static_cast<int64_t>(size_of(dtype)); }
  Type present() const { return {dtype, shape.present()}; }
  bool operator==(const Form&) const = default;

  DType dtype;
  Extents shape;
};

// "float32[1,3]"
std::string text(const Type& type);
inline std::string text(const Form& form) { return text(form.present()); }

// Every operand has the results' rank, and on each axis their extent or 1.
struct Map {
  Program program;
};

// The ascending `axes` keep an extent of 1. Over no elements the result is the identity (for max,
// minus infinity or the lowest integer). argmax and argmin take one axis and give int64.
struct Reduce {
  enum class Kind : uint8_t { sum, mean, product, max, min, argmax, argmin } kind;
  Dims axes;
  bool last = false;  // Of equal elements, argmax and argmin name the last.
};

// The running sum, or product.
struct Prefix {
  int64_t axis;
  bool product = false, exclusive = false, reverse = false;
};

// x -> sorted values, int64 indices. Of equal values the earlier comes first.
struct TopK {
  int64_t axis;
  Extent k;
  bool largest = true;
};

// a[...,M,K], b[...,K,N] -> [...,M,N]; equal ranks, and the leading axes broadcast.
// The integer form takes 8- or 16-bit a and b and two more operands, their zero points, which
// broadcast to a and b and do not vary along K. It gives the int32 sum of (a - za) * (b - zb).
struct MatMul {
  bool steady = false;  // On the CPU, a row's bits do not depend on how many rows there are.
};

// x[...,K], bytes[N,n] -> x w', [...,N]. Each row of bytes is whole blocks, whose first K values
// are a row of w; they may have any integer type of one byte. Bare codes are followed by float
// scales[N,ceil(K/group)], and perhaps by zero points of that shape: w = (code - zero) * scale.
// With `int8`, x is first rounded to multiples of 1/127 of the largest magnitude in its block.
struct BlockMatMul {
  static constexpr int64_t kInt8Block = 32;

  const BlockFormat* format;
  int64_t group = 0;
  bool int8 = false;
};

// A product with weights and the work around it, which a backend may prefer as one kernel.
// x[P,...,K], w[N,K], and what `scaling` names -> [...,N]. The P parts of x add up to its rows.
// With a format in `blocks`, the operands after x are BlockMatMul's, and `int8` only allows
// rounding. A `gate` joins column n with column N/2 + n, and leaves [...,N/2].
struct Projection {
  enum class Scaling : uint8_t {
    none,
    rows,  // Each is multiplied by its factor, of [...,1].
    norm,  // Each goes through an RMS norm, and is multiplied by gain[1,K].
  };

  BlockMatMul blocks{};
  Scaling scaling = Scaling::none;
  double epsilon = 0;
  std::optional<Program> gate;
};

// One entry a spatial axis.
struct Window {
  Dims size, strides, dilations, before, after;
  // For a Conv or a Pool whose input varies: each plan pads so that an output extent is
  // ceil(input / stride), and until then the amounts are those of the present shape.
  enum class Same : uint8_t { no, odd_after, odd_before } same = Same::no;

  // Sets the amounts for `same`, from the first spatial extent on.
  void pad_same(std::span<const int64_t> input);

  // The input extent that one output reads.
  int64_t reach(size_t axis) const { return (size[axis] - 1) * dilations[axis] + 1; }
};

// x[N,spatial...,C], w[O,size...,C/groups] -> [N,spatial...,O], with at least two spatial axes.
// A bias is an ordinary Map after it. The integer form is MatMul's, with one zero point for x, and
// one for w or for each O; padding stands for x's zero point.
struct Conv {
  Window window;
  int64_t groups = 1;
};

// Operands as Conv's. y[p * stride + k * dilation - before, o] += x[p, c] * w[o, k, c]: `before`
// and `after` crop the result, and extend it with zeros where negative.
struct ConvTranspose {
  Window window;
  int64_t groups = 1;
};

// x[N,spatial...,C], with at least two spatial axes. Padding is never the maximum. An average of
// integers is rounded half away from zero.
struct Pool {
  enum class Kind : uint8_t { max, average } kind;
  Window window;
  bool count_padding = false;  // An average divides by the window's size within the padded input.
  bool ceil = false;           // A last, partial window counts if it starts before `after`.
};

// Separable resampling; the importer works out coordinates once, so all backends agree on them.
// x, then for each of the ascending `axes` two constants: int32 indices[out,taps], all in range,
// and float32 weights[out,taps]. Along that axis y[i] = sum over t of weights[i,t] *
// x[indices[i,t]]. With one tap an element is copied, whatever its type and weight; with more, x is
// float.
struct Resize {
  Dims axes;
};

// Transposes, slices and broadcasts. A step along result axis i moves by steps[i] along operand
// axis axes[i], from the element at `starts`. A broadcast has axes[i] = -1 and steps[i] = 0.
struct View {
  Extents shape;
  Dims axes, steps;
  Extents starts;  // One an operand axis.

  static View permutation(const Extents& operand, const Dims& order);
  // True if it only reorders the axes of `operand`; `axes` is then the order.
  bool permutes(const Extents& operand) const;
  // Where the result lies, given the operand's strides.
  Extent offset(const Extents& operand_strides) const;
  Extents strides(const Extents& operand_strides) const;
};

struct Reshape {
  Extents shape;
};

struct Concat {
  int64_t axis;
};

// Amounts are not negative.
struct Pad {
  Extents before, after;
  Scalar fill{.whole = 0};
};

// data[A...,n,B...], indices[I...] -> [A...,I...,B...]. Indices are int32 or int64; negative ones
// count from the end, and one out of range fails the run.
struct Gather {
  int64_t axis;
};

// data[n,B...], indices[m], updates[m,B...] -> data with row indices[i] combined with updates[i],
// in order of i. Indices are as Gather's.
struct Scatter {
  enum class Kind : uint8_t { replace, add, mul, max, min } kind;
};

// data, indices -> y[..., i, ...] = data[..., indices[..., i, ...], ...], of the indices' shape.
// They are as Gather's, have data's rank, and are no longer than it on any other axis.
struct GatherElements {
  int64_t axis;
};

// data, indices, updates -> data, with each element that GatherElements would read combined with
// its update, in row-major order.
struct ScatterElements {
  int64_t axis;
  Scatter::Kind kind;
};

// data[n,B...], starts[m], updates[m,r,B...] -> data with updates[i] in place of the r rows from
// starts[i] on, in order of i. The starts are indices as Gather's, among the n - r + 1 that fit.
struct ScatterRuns {};

// x, scale, zero point; they broadcast like Map's operands, and x has the result's shape.
// Quantize gives saturate(round(x / scale) + zero) in the zero point's type.
struct Quantize {};
// Gives (x - zero) * scale in the scale's type.
struct Dequantize {};

struct Softmax {
  int64_t axis;
  bool log = false;
};

// (x - mean) / sqrt(variance + epsilon) over the ascending `axes`; without `center` the mean is
// taken as 0 (RMS norm). Scale and shift are an ordinary Map after it.
struct Norm {
  Dims axes;
  double epsilon;
  bool center = true;
};

// q[B,H,S,D], k[B,G,T,D], v[B,G,T,E] -> softmax(scale * q k' + mask) v, [B,H,S,E]. Head h uses
// group h / (H / G). Then come, if flagged: a float mask that broadcasts to [B,H,S,T]; a choice,
// booleans of the mask's shape, where false puts 0 in place of q k'; and int32 lengths[B]: only so
// many keys are read. `causal` adds minus infinity for query s and the keys after s + length - S.
struct Attention {
  double scale;
  bool has_mask = false, has_lengths = false, causal = false, has_choice = false;
  bool guarded = false;  // A softmax that is NaN counts as 0.
};

// Attention over the first lengths[b] rows of a cache, which may hold anything after them:
// q[B,H,S,D], k[B,G,T,D], v[B,G,T,E], int32 lengths[B], and if flagged Attention's mask. k and v
// have one float type, which need not be q's. Query s stands at key s + length - S. If `causal` it
// sees no later key, and with a `window` only so many. A query that sees nothing gives zeros.
// With int64 slots[B], which come last, k and v hold any number of caches, and b reads slots[b].
// They are indices as Gather's.
struct CacheAttention {
  double scale;
  bool causal = true, has_mask = false, has_slots = false;
  int64_t window = 0;
};

// What a decoder's layer does with its caches: q[B,H,S,D], k[B,G,S,D], v[B,G,S,E], keys[P,G,T,D],
// values[P,G,T,E], int64 slots[B] and starts[B] -> y[B,H,S,E], keys, values. k and v replace the
// rows of cache slots[b] from starts[b] on, and y is the causal CacheAttention over what results.
// Two b may share a slot if they are alike in all else. A slot or row that is absent fails the run.
// If it `turns`, cos and sin[B,S,n] first rotate feature i of q and k with feature n + i.
struct CacheStep {
  enum Operand : uint8_t { kQ, kK, kV, kKeys, kValues, kSlots, kStarts, kCos, kSin };

  double scale;
  bool turns = false;
  int64_t window = 0;
};

// logits[R,V], float32 settings[R,kSettings] -> int32[R], a token for each row: at temperature 0
// the first of the likeliest. Otherwise top-k (0 keeps all), top-p and min-p keep the likeliest
// tokens and those that tie with the last, and it is the first at which their running probability
// passes the draw, which lies in [0, 1). Gives -1 for a NaN, or if the largest logit is infinite.
struct Sample {
  enum Setting : uint8_t { kTemperature, kTopK, kTopP, kMinP, kDraw, kSettings };
};

// Decision trees, in the tables of `trees.h`, which must be constants.
// int32 keys[N,F], int32 nodes[M,4], int32 trees[T,2], float leaves[L,W] -> [N,targets]. Each row
// goes down each tree, in at most `depth` steps, and its leaves are combined in the trees' order.
struct Trees {
  int64_t targets, depth;
  Scatter::Kind kind;  // add, min or max
};

struct Cell;

// The sequential part of a recurrent layer; the inputs' projection is a MatMul before it.
// x[T,B,m], the first states [B,n], then what else the cell reads -> y[T,B,n], the last states.
// Each of the B sequences takes a step of the cell (`cell.h`) for each t; y[t] is its first state.
// With int32 lengths[B], which come last, a sequence has only that many of the first steps, and
// zeros after them; at a length of 0 its last states are zeros. One beyond [0, T] fails the run.
struct Recurrent {
  std::shared_ptr<const Cell> cell;
  bool reverse = false, has_lengths = false;
  int64_t room = 0;  // If positive, a further result int64[B,room] holds whatever a kernel likes.
};

// The gradient of a Conv by its filters. x[N,spatial...,C] and dy[N,positions...,O] give
// dw[O,size...,C/groups]: dw[o,k,c] = sum over n, p of dy[n,p,o] *
// x[n,p*stride+k*dilation-before,c], with c in o's group and zeros outside x. `after` is not read,
// and `before` may be negative. With no spatial axes, it is the product dy' x of two matrices.
struct FilterGradient {
  Window window;
  int64_t groups = 1;
};

// x, dy -> dx for a max Pool: each element of dy is added where its window's first maximum lies.
struct PoolGradient {
  Pool pool;
};

// Attention's operands, and last dy[B,H,S,E] -> dq, dk, dv. The scores are computed again.
struct AttentionGradient {
  Attention attention;
};

// dy[...,N], and BlockMatMul's operands after x -> dy w, [...,depth]. Nothing is rounded.
struct BlockGradient {
  BlockMatMul blocks;
  int64_t depth;
};

// Its operand, as a value of its own: it is never folded, and merged only within a `round`. So what
// is computed from it is computed again, and no rewrite looks through it. It takes no step.
struct Again {
  int64_t round;
};

class Host;
using HostFunction = std::function<std::vector<Tensor>(Host&, std::span<const Tensor>)>;

// Plain code on the host whose result types are known beforehand. It is never folded or merged, so
// it may be random. For results whose shapes depend on the data, see Builder::call.
struct HostCall {
  std::shared_ptr<const HostFunction> function;
  std::vector<Form> results;
};

using Op =
    std::variant<Map, Reduce, Prefix, TopK, MatMul, Conv, ConvTranspose, Pool, Resize, View,
                 Reshape, Concat, Pad, Gather, Scatter, GatherElements, ScatterElements,
                 ScatterRuns, Quantize, Dequantize, Softmax, Norm, Attention, CacheAttention,
                 CacheStep, BlockMatMul, Projection, Sample, Trees, Recurrent, FilterGradient,
                 PoolGradient, AttentionGradient, BlockGradient, Again, HostCall>;

// "conv", "matmul", ...
std::string_view name_of(const Op& op);
// True if `decompose` can write it in simpler primitives.
bool is_composite(const Op& op);
// Covers every field.
uint64_t hash(const Op& op);
// Of a Conv or a Pool; otherwise null.
Window* window_of(Op& op);
// Visits the fields that may vary.
void for_each_extent(Op& op, const std::function<void(Extent&)>& visit);
// Puts those in their simplest form; true if any still varies.
bool settle(Op& op);
// The types of the results; fails if the operands do not fit.
SmallVector<Form, 1> infer(const Op& op, std::span<const Form* const> operands);

}  // namespace rabbet
