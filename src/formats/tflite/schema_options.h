// The options tables of the TFLite and circle schemas, as far as operators read them.
#pragma once

#include "formats/tflite/options.h"

namespace rabbet::tflite {

// A file may hold a value that has no name here.
enum class FusedActivation : uint8_t { none = 0, relu = 1, relu_n1_to_1 = 2, relu6 = 3, tanh = 4 };
enum class Padding : uint8_t { same = 0, valid = 1 };
enum class WeightsFormat : uint8_t { plain = 0, circle_rows_in_sixteens = 127 };
enum class LstmKernel : uint8_t { full = 0, basic = 1 };
enum class MirrorPadMode : uint8_t { reflect = 0, symmetric = 1 };
enum class RopeMode : int32_t { halves = 0, neighbours = 1 };  // Which elements make a pair.
using TypeCode = int8_t;

inline constexpr struct Conv2DOptions : Tagged<1> {
  Option<Padding> padding{this, 0, "padding"};
  Option<int32_t> stride_w{this, 1, "stride_w"};
  Option<int32_t> stride_h{this, 2, "stride_h"};
  Option<FusedActivation> activation{this, 3, "activation"};
  Option<int32_t> dilation_w{this, 4, "dilation_w", 1};
  Option<int32_t> dilation_h{this, 5, "dilation_h", 1};
  Option<TypeCode> bias_type{this, 6, "bias_type"};
} kConv2DOptions;

inline constexpr struct DepthwiseConv2DOptions : Tagged<2> {
  Option<Padding> padding{this, 0, "padding"};
  Option<int32_t> stride_w{this, 1, "stride_w"};
  Option<int32_t> stride_h{this, 2, "stride_h"};
  Option<int32_t> depth_multiplier{this, 3, "depth_multiplier"};
  Option<FusedActivation> activation{this, 4, "activation"};
  Option<int32_t> dilation_w{this, 5, "dilation_w", 1};
  Option<int32_t> dilation_h{this, 6, "dilation_h", 1};
} kDepthwiseConv2DOptions;

inline constexpr struct Pool2DOptions : Tagged<5> {
  Option<Padding> padding{this, 0, "padding"};
  Option<int32_t> stride_w{this, 1, "stride_w"};
  Option<int32_t> stride_h{this, 2, "stride_h"};
  Option<int32_t> filter_w{this, 3, "filter_w"};
  Option<int32_t> filter_h{this, 4, "filter_h"};
  Option<FusedActivation> activation{this, 5, "activation"};
} kPool2DOptions;

inline constexpr struct SvdfOptions : Tagged<6> {
  Option<int32_t> rank{this, 0, "rank"};
  Option<FusedActivation> activation{this, 1, "activation"};
  Option<bool> asymmetric{this, 2, "asymmetric"};
} kSvdfOptions;

inline constexpr struct RnnOptions : Tagged<7> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<bool> asymmetric{this, 1, "asymmetric"};
} kRnnOptions;

inline constexpr struct FullyConnectedOptions : Tagged<8> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<WeightsFormat> weights_format{this, 1, "weights_format"};
  Option<bool> keep_num_dims{this, 2, "keep_num_dims"};
  Option<bool> asymmetric{this, 3, "asymmetric"};
  Option<TypeCode> bias_type{this, 4, "bias_type"};
} kFullyConnectedOptions;

inline constexpr struct SoftmaxOptions : Tagged<9> {
  Option<float> beta{this, 0, "beta"};
} kSoftmaxOptions;

inline constexpr struct ConcatenationOptions : Tagged<10> {
  Option<int32_t> axis{this, 0, "axis"};
  Option<FusedActivation> activation{this, 1, "activation"};
} kConcatenationOptions;

inline constexpr struct AddOptions : Tagged<11> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<bool> pot_scale_int16{this, 1, "pot_scale_int16", true};
} kAddOptions;

inline constexpr struct L2NormOptions : Tagged<12> {
  Option<FusedActivation> activation{this, 0, "activation"};
} kL2NormOptions;

inline constexpr struct LocalResponseNormalizationOptions : Tagged<13> {
  Option<int32_t> radius{this, 0, "radius"};
  Option<float> bias{this, 1, "bias"};
  Option<float> alpha{this, 2, "alpha"};
  Option<float> beta{this, 3, "beta"};
} kLocalResponseNormalizationOptions;

inline constexpr struct LstmOptions : Tagged<14> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<float> cell_clip{this, 1, "cell_clip"};
  Option<float> proj_clip{this, 2, "proj_clip"};
  Option<LstmKernel> kernel_type{this, 3, "kernel_type"};
  Option<bool> asymmetric{this, 4, "asymmetric"};
} kLstmOptions;

inline constexpr struct ResizeBilinearOptions : Tagged<15> {
  Option<int32_t> new_height{this, 0, "new_height"};
  Option<int32_t> new_width{this, 1, "new_width"};
  Option<bool> align_corners{this, 2, "align_corners"};
  Option<bool> half_pixel_centers{this, 3, "half_pixel_centers"};
} kResizeBilinearOptions;

inline constexpr struct ReshapeOptions : Tagged<17> {
  Option<ListOf<int32_t>> new_shape{this, 0, "new_shape"};
} kReshapeOptions;

inline constexpr struct SpaceToDepthOptions : Tagged<19> {
  Option<int32_t> block_size{this, 0, "block_size"};
} kSpaceToDepthOptions;

inline constexpr struct MulOptions : Tagged<21> {
  Option<FusedActivation> activation{this, 0, "activation"};
} kMulOptions;

inline constexpr struct GatherOptions : Tagged<23> {
  Option<int32_t> axis{this, 0, "axis"};
  Option<int32_t> batch_dims{this, 1, "batch_dims"};
} kGatherOptions;

inline constexpr struct ReducerOptions : Tagged<27> {
  Option<bool> keep_dims{this, 0, "keep_dims"};
} kReducerOptions;

inline constexpr struct SubOptions : Tagged<28> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<bool> pot_scale_int16{this, 1, "pot_scale_int16", true};
} kSubOptions;

inline constexpr struct DivOptions : Tagged<29> {
  Option<FusedActivation> activation{this, 0, "activation"};
} kDivOptions;

inline constexpr struct SqueezeOptions : Tagged<30> {
  Option<ListOf<int32_t>> axes{this, 0, "axes"};
} kSqueezeOptions;

inline constexpr struct SequenceRnnOptions : Tagged<31> {
  Option<bool> time_major{this, 0, "time_major"};
  Option<FusedActivation> activation{this, 1, "activation"};
  Option<bool> asymmetric{this, 2, "asymmetric"};
} kSequenceRnnOptions;

inline constexpr struct StridedSliceOptions : Tagged<32> {
  Option<int32_t> begin_mask{this, 0, "begin_mask"};
  Option<int32_t> end_mask{this, 1, "end_mask"};
  Option<int32_t> ellipsis_mask{this, 2, "ellipsis_mask"};
  Option<int32_t> new_axis_mask{this, 3, "new_axis_mask"};
  Option<int32_t> shrink_axis_mask{this, 4, "shrink_axis_mask"};
  Option<bool> offset{this, 5, "offset"};
} kStridedSliceOptions;

inline constexpr struct SplitOptions : Tagged<35> {
  Option<int32_t> num_splits{this, 0, "num_splits"};
} kSplitOptions;

inline constexpr struct ArgMaxOptions : Tagged<40> {
  Option<TypeCode> output_type{this, 0, "output_type"};
} kArgMaxOptions;

inline constexpr struct TransposeConvOptions : Tagged<49> {
  Option<Padding> padding{this, 0, "padding"};
  Option<int32_t> stride_w{this, 1, "stride_w"};
  Option<int32_t> stride_h{this, 2, "stride_h"};
  Option<FusedActivation> activation{this, 3, "activation"};
  Option<TypeCode> bias_type{this, 4, "bias_type"};
} kTransposeConvOptions;

inline constexpr struct ShapeOptions : Tagged<55> {
  Option<TypeCode> out_type{this, 0, "out_type"};
} kShapeOptions;

inline constexpr struct ArgMinOptions : Tagged<57> {
  Option<TypeCode> output_type{this, 0, "output_type"};
} kArgMinOptions;

inline constexpr struct FakeQuantOptions : Tagged<58> {
  Option<float> min{this, 0, "min"};
  Option<float> max{this, 1, "max"};
  Option<int32_t> num_bits{this, 2, "num_bits"};
  Option<bool> narrow_range{this, 3, "narrow_range"};
} kFakeQuantOptions;

inline constexpr struct PackOptions : Tagged<59> {
  Option<int32_t> values_count{this, 0, "values_count"};
  Option<int32_t> axis{this, 1, "axis"};
} kPackOptions;

inline constexpr struct OneHotOptions : Tagged<61> {
  Option<int32_t> axis{this, 0, "axis"};
} kOneHotOptions;

inline constexpr struct UnpackOptions : Tagged<64> {
  Option<int32_t> num{this, 0, "num"};
  Option<int32_t> axis{this, 1, "axis"};
} kUnpackOptions;

inline constexpr struct BidirectionalSequenceLstmOptions : Tagged<69> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<float> cell_clip{this, 1, "cell_clip"};
  Option<float> proj_clip{this, 2, "proj_clip"};
  Option<bool> merge_outputs{this, 3, "merge_outputs"};
  Option<bool> time_major{this, 4, "time_major", true};
  Option<bool> asymmetric{this, 5, "asymmetric"};
} kBidirectionalSequenceLstmOptions;

inline constexpr struct BidirectionalSequenceRnnOptions : Tagged<70> {
  Option<bool> time_major{this, 0, "time_major"};
  Option<FusedActivation> activation{this, 1, "activation"};
  Option<bool> merge_outputs{this, 2, "merge_outputs"};
  Option<bool> asymmetric{this, 3, "asymmetric"};
} kBidirectionalSequenceRnnOptions;

inline constexpr struct UnidirectionalSequenceLstmOptions : Tagged<71> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<float> cell_clip{this, 1, "cell_clip"};
  Option<float> proj_clip{this, 2, "proj_clip"};
  Option<bool> time_major{this, 3, "time_major"};
  Option<bool> asymmetric{this, 4, "asymmetric"};
  Option<bool> diagonal{this, 5, "diagonal"};
} kUnidirectionalSequenceLstmOptions;

inline constexpr struct ResizeNearestNeighborOptions : Tagged<74> {
  Option<bool> align_corners{this, 0, "align_corners"};
  Option<bool> half_pixel_centers{this, 1, "half_pixel_centers"};
} kResizeNearestNeighborOptions;

inline constexpr struct LeakyReluOptions : Tagged<75> {
  Option<float> alpha{this, 0, "alpha"};
} kLeakyReluOptions;

inline constexpr struct MirrorPadOptions : Tagged<77> {
  Option<MirrorPadMode> mode{this, 0, "mode"};
} kMirrorPadOptions;

inline constexpr struct SplitVOptions : Tagged<79> {
  Option<int32_t> num_splits{this, 0, "num_splits"};
} kSplitVOptions;

inline constexpr struct ReverseSequenceOptions : Tagged<87> {
  Option<int32_t> seq_dim{this, 0, "seq_dim"};
  Option<int32_t> batch_dim{this, 1, "batch_dim"};
} kReverseSequenceOptions;

inline constexpr struct IfOptions : Tagged<92> {
  Option<int32_t> then_branch{this, 0, "then"};
  Option<int32_t> else_branch{this, 1, "else"};
} kIfOptions;

inline constexpr struct WhileOptions : Tagged<93> {
  Option<int32_t> condition{this, 0, "condition"};
  Option<int32_t> body{this, 1, "body"};
} kWhileOptions;

inline constexpr struct DepthToSpaceOptions : Tagged<94> {
  Option<int32_t> block_size{this, 0, "block_size"};
} kDepthToSpaceOptions;

inline constexpr struct BatchMatMulOptions : Tagged<101> {
  Option<bool> adj_x{this, 0, "adj_x"};
  Option<bool> adj_y{this, 1, "adj_y"};
  Option<bool> asymmetric{this, 2, "asymmetric"};
} kBatchMatMulOptions;

inline constexpr struct CumsumOptions : Tagged<102> {
  Option<bool> exclusive{this, 0, "exclusive"};
  Option<bool> reverse{this, 1, "reverse"};
} kCumsumOptions;

inline constexpr struct CallOnceOptions : Tagged<103> {
  Option<int32_t> subgraph{this, 0, "subgraph"};
} kCallOnceOptions;

inline constexpr struct Conv3DOptions : Tagged<106> {
  Option<Padding> padding{this, 0, "padding"};
  Option<int32_t> stride_d{this, 1, "stride_d"};
  Option<int32_t> stride_w{this, 2, "stride_w"};
  Option<int32_t> stride_h{this, 3, "stride_h"};
  Option<FusedActivation> activation{this, 4, "activation"};
  Option<int32_t> dilation_d{this, 5, "dilation_d", 1};
  Option<int32_t> dilation_w{this, 6, "dilation_w", 1};
  Option<int32_t> dilation_h{this, 7, "dilation_h", 1};
} kConv3DOptions;

inline constexpr struct HashtableOptions : Tagged<107> {
  Option<int32_t> id{this, 0, "id"};
  Option<TypeCode> key_type{this, 1, "key_type"};
  Option<TypeCode> value_type{this, 2, "value_type"};
} kHashtableOptions;

inline constexpr struct VarHandleOptions : Tagged<111> {
  Option<ListOf<char>> container{this, 0, "container"};
  Option<ListOf<char>> shared_name{this, 1, "shared_name"};
} kVarHandleOptions;

inline constexpr struct BucketizeOptions : Tagged<115> {
  Option<ListOf<float>> boundaries{this, 0, "boundaries"};
} kBucketizeOptions;

inline constexpr struct GeluOptions : Tagged<116> {
  Option<bool> approximate{this, 0, "approximate"};
} kGeluOptions;

// The second union.

inline constexpr struct StablehloScatterOptions : Tagged<7, OptionsUnion::second> {
  Option<bool> sorted{this, 0, "sorted"};
  Option<ListOf<int64_t>> window_axes{this, 1, "window_axes"};
  Option<ListOf<int64_t>> collapsed_axes{this, 2, "collapsed_axes"};
  Option<ListOf<int64_t>> start_axes{this, 3, "start_axes"};
  Option<int64_t> index_vector_dim{this, 4, "index_vector_dim"};
  Option<bool> unique{this, 5, "unique"};
  Option<int32_t> body{this, 6, "body"};
} kStablehloScatterOptions;

inline constexpr struct StablehloPadOptions : Tagged<10, OptionsUnion::second> {
  Option<ListOf<int64_t>> low{this, 0, "low"};
  Option<ListOf<int64_t>> high{this, 1, "high"};
  Option<ListOf<int64_t>> interior{this, 2, "interior"};
} kStablehloPadOptions;

inline constexpr struct StablehloWhileOptions : Tagged<15, OptionsUnion::second> {
  Option<int32_t> condition{this, 0, "condition"};
  Option<int32_t> body{this, 1, "body"};
} kStablehloWhileOptions;

inline constexpr struct StablehloGatherOptions : Tagged<16, OptionsUnion::second> {
  Option<ListOf<int64_t>> window_axes{this, 0, "window_axes"};
  Option<ListOf<int64_t>> collapsed_axes{this, 1, "collapsed_axes"};
  Option<ListOf<int64_t>> start_axes{this, 2, "start_axes"};
  Option<int64_t> index_vector_dim{this, 3, "index_vector_dim"};
  Option<ListOf<int64_t>> slice_sizes{this, 4, "slice_sizes"};
  Option<bool> sorted{this, 5, "sorted"};
} kStablehloGatherOptions;

inline constexpr struct StablehloCompositeOptions : Tagged<21, OptionsUnion::second> {
  Option<ListOf<char>> name{this, 0, "name"};
  Option<int32_t> decomposition{this, 1, "decomposition"};
  Option<ListOf<uint8_t>> attributes{this, 2, "attributes"};
  Option<int8_t> attributes_format{this, 3, "attributes_format"};
  Option<int32_t> version{this, 4, "version"};
} kStablehloCompositeOptions;

inline constexpr struct StablehloCaseOptions : Tagged<23, OptionsUnion::second> {
  Option<ListOf<int32_t>> branches{this, 0, "branches"};
} kStablehloCaseOptions;

// Circle's own.

inline constexpr struct RopeOptions : Tagged<249> {
  Option<RopeMode> mode{this, 0, "mode"};
} kRopeOptions;

inline constexpr struct RmsNormOptions : Tagged<250> {
  Option<float> epsilon{this, 0, "epsilon"};
} kRmsNormOptions;

inline constexpr struct GruOptions : Tagged<251> {
  Option<FusedActivation> activation{this, 0, "activation"};
  Option<bool> return_sequences{this, 1, "return_sequences"};
  Option<bool> time_major{this, 2, "time_major"};
} kGruOptions;

inline constexpr struct InstanceNormOptions : Tagged<254> {
  Option<float> epsilon{this, 0, "epsilon"};
  Option<FusedActivation> activation{this, 1, "activation"};
} kInstanceNormOptions;

}  // namespace rabbet::tflite
