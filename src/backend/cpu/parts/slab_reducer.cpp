#include "backend/cpu/parts/slab_reducer.h"

#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/row_fold.h"
#include "backend/cpu/simd/byte_loops.h"

namespace rabbet::cpu {
namespace {

// Up to so many floats, a line costs more to sum across its vector than to tilt.
constexpr int64_t kLongestTiltedFold = 24;
// Of floats and of other types: fewer columns are lumped, into about so many.
constexpr int64_t kFewFloats = kLineFloats, kFewOthers = 32, kLumpedColumns = 256;

template <class Visit>
void with_reduced_type(DType dtype, Visit visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::f64) return visit(double{});
  dtype == DType::i32 ? visit(int32_t{}) : visit(int64_t{});
}

// Four totals, so that no step waits for the one before.
template <Fold kFold, class T>
T fold_elements(T a, const T* x, int64_t n, int64_t step) {
  if (n >= 8) {
    T b = identity<T>(kFold), c = b, d = b;
    for (; n >= 4; n -= 4, x += 4 * step) {
      a = folded(kFold, a, x[0]);
      b = folded(kFold, b, x[step]);
      c = folded(kFold, c, x[2 * step]);
      d = folded(kFold, d, x[3 * step]);
    }
    a = folded(kFold, folded(kFold, a, b), folded(kFold, c, d));
  }
  for (; n > 0; --n, x += step) a = folded(kFold, a, *x);
  return a;
}

// Whether a later element takes the place of the extreme so far. NaN counts as the largest.
template <class T>
bool displaces(T later, T extreme, bool largest, bool last) {
  const auto less = [](T a, T b) { return (a < b) | (std::isnan(b) & !std::isnan(a)); };
  const T low = largest ? extreme : later, high = largest ? later : extreme;
  return last ? !less(high, low) : less(low, high);
}

}  // namespace

bool SlabReducer::takes(const Reduce& op, DType dtype) {
  return dtype == DType::f32 || dtype == DType::f64 ||
         ((dtype == DType::i32 || dtype == DType::i64) && op.kind != Reduce::Kind::mean);
}

SlabReducer::SlabReducer(const Reduce& op, DType dtype, const Around& shape, int64_t pitch)
    : dtype_(dtype), last_(op.last), lines_(shape.inner == 1), extent_(shape.extent) {
  using enum Reduce::Kind;
  finds_ = op.kind == argmax || op.kind == argmin;
  averages_ = op.kind == mean;
  fold_ = op.kind == sum || averages_           ? Fold::sum
          : op.kind == product                  ? Fold::product
          : op.kind == max || op.kind == argmax ? Fold::max
                                                : Fold::min;
  const bool floats = dtype == DType::f32;
  if (floats || finds_) tiled_ = slabs_in_tile(shape, pitch, kLongestTiltedFold);
  if (!floats) loop_ = loops().find(opcode_of(fold_), dtype, dtype);
  wide_ = shape.inner >= kFewOthers;
  const bool narrow = floats ? !lines_ && shape.inner < kFewFloats : shape.inner < kFewOthers;
  // The columns of a lump are folded singly in the end, so a small slab takes few.
  const int64_t lumped =
      shape.extent * shape.inner < 16 * kLumpedColumns ? kFewOthers : kLumpedColumns;
  if (narrow && (lines_ || pitch == shape.inner))
    lump_ = floats ? kLineFloats : round_up(lumped / shape.inner, kLineFloats);
}

void SlabReducer::add(const SlabPiece& piece, int64_t row, std::byte* results,
                      std::byte* extremes) const {
  if (element_bytes() == 1) return add_bytes(piece, row, results);
  with_reduced_type(dtype_, [&]<class T>(T) {
    if (finds_) {
      auto* positions = reinterpret_cast<int64_t*>(results);
      if (piece.rows == extent_) return find(piece, positions);
      return find_so_far(piece, row, positions, reinterpret_cast<T*>(extremes));
    }
    T* totals = reinterpret_cast<T*>(results);
    const int64_t n = piece.slabs * piece.columns;
    if (row == 0) std::fill_n(totals, n, identity<T>(fold_));
    fold(piece, totals);
    if (!averages_ || row + piece.rows < extent_) return;
    if constexpr (std::is_same_v<T, float>) reductions().divide(totals, n, extent_);
    if constexpr (std::is_same_v<T, double>)
      for (double& total : std::span(totals, n)) total /= static_cast<double>(extent_);
  });
}

// Tiles hold whole slabs, so there is nothing to add to.
template <class T, class Result>
void SlabReducer::reduce_tilted(const SlabPiece& piece, Result* results) const {
  alignas(kAlignment) T tile[kTileFloats];
  alignas(kAlignment) Result found[kMostTileColumns];
  const auto* x = reinterpret_cast<const T*>(piece.data);
  for (int64_t first = 0; first < piece.slabs; first += tiled_) {
    const int64_t slabs = std::min(tiled_, piece.slabs - first), columns = slabs * piece.columns;
    tilt(tile, x + first * slab_pitch(piece), slabs, piece.rows * piece.columns, slab_pitch(piece));
    Result* const own = results + first * piece.columns;
    Result* const to = lines_ ? own : found;
    if constexpr (std::is_same_v<Result, float>) {
      if (!lines_) std::fill_n(found, columns, identity<float>(fold_));
      reductions().fold_columns(fold_, {tile, piece.rows, columns, columns}, to);
    } else {
      reductions().find_in_columns(search(), {tile, piece.rows, columns, columns}, to);
    }
    if (!lines_) tilt(own, found, piece.columns, slabs, slabs);
  }
}

template <class T>
void SlabReducer::fold_singly(const SlabPiece& piece, int64_t step, T* totals) const {
  const int64_t rows = piece.rows, columns = piece.columns, pitch = slab_pitch(piece);
  const T* x = reinterpret_cast<const T*>(piece.data);
  with_fold(fold_, [&](auto fold) {
    for (int64_t left = piece.slabs; left > 0; --left, x += pitch) {
      for (int64_t c = 0; c < columns; ++c, ++totals)
        *totals = fold_elements<fold()>(*totals, x + c, rows, step);
    }
  });
}

template <class T>
void SlabReducer::fold_columns(const T* x, int64_t rows, int64_t columns, int64_t pitch,
                               T* totals) const {
  if constexpr (std::is_same_v<T, float>) {
    reductions().fold_columns(fold_, {x, rows, columns, pitch}, totals);
  } else if ((wide_ || columns >= kFewOthers) && loop_ != nullptr) {
    const auto block = [](const T* data, int64_t apart) {
      constexpr int64_t kSize = sizeof(T);
      return Block{reinterpret_cast<std::byte*>(const_cast<T*>(data)), apart * kSize, kSize};
    };
    const int64_t together = columns % kLineFloats == 0 ? rows : 1;
    for (int64_t row = 0; row < rows; row += together) {
      const Block blocks[] = {block(totals, 0), block(totals, 0), block(x + row * pitch, pitch)};
      loop_(blocks, together, columns);
    }
  } else {
    fold_singly({reinterpret_cast<const std::byte*>(x), 1, rows, columns, pitch}, pitch, totals);
  }
}

template <class T>
void SlabReducer::fold(const SlabPiece& piece, T* totals) const {
  const T* x = reinterpret_cast<const T*>(piece.data);
  if constexpr (std::is_same_v<T, float>) {
    if (tiled_ > 0) return reduce_tilted<float>(piece, totals);
    if (lines_)
      return reductions().fold_rows(fold_, {x, piece.slabs, piece.rows, piece.pitch}, totals);
  }
  const int64_t columns = piece.columns, pitch = lines_ ? 1 : piece.pitch;
  const int64_t lumps = lump_ > 1 && piece.rows >= 3 * lump_ ? piece.rows / lump_ : 0;
  if constexpr (!std::is_same_v<T, float>) {
    if (lumps == 0 && !wide_) return fold_singly(piece, pitch, totals);
  }
  for (int64_t s = 0; s < piece.slabs; ++s, x += slab_pitch(piece), totals += columns) {
    if (lumps > 0) {
      alignas(kAlignment) T wide[kLumpedColumns + kLineFloats * kFewOthers];
      std::fill_n(wide, lump_ * columns, identity<T>(fold_));
      fold_columns(x, lumps, lump_ * columns, lump_ * columns, wide);
      fold_columns(wide, lump_, columns, columns, totals);
    }
    fold_columns(x + lumps * lump_ * pitch, piece.rows - lumps * lump_, columns, pitch, totals);
  }
}

Search SlabReducer::search() const {
  return {size_of(dtype_) == 8, is_float(dtype_), fold_ == Fold::max, last_};
}

void SlabReducer::find(const SlabPiece& piece, int64_t* positions) const {
  if (tiled_ > 0) {
    return search().wide ? reduce_tilted<int64_t>(piece, positions)
                         : reduce_tilted<int32_t>(piece, positions);
  }
  if (lines_)
    return reductions().find_in_rows(search(), {piece.data, piece.slabs, piece.rows, piece.pitch},
                                     positions);
  for (int64_t s = 0; s < piece.slabs; ++s, positions += piece.columns) {
    const std::byte* const x = piece.data + s * slab_pitch(piece) * element_bytes();
    reductions().find_in_columns(search(), {x, piece.rows, piece.columns, piece.pitch}, positions);
  }
}

void SlabReducer::add_bytes(const SlabPiece& piece, int64_t row, std::byte* results) const {
  const bool largest = fold_ == Fold::max;
  const uint8_t flip = flip_of(dtype_), order = largest ? flip : flip ^ 255;
  Block x{const_cast<std::byte*>(piece.data), piece.pitch, 1};
  if (finds_) {
    return byte_loops().find_in_rows(largest, last_, flip, x, piece.slabs, piece.rows,
                                     reinterpret_cast<int64_t*>(results));
  }
  if (row == 0) std::fill_n(results, piece.slabs * piece.columns, std::byte{order});
  if (lines_) return byte_loops().fold_rows(order, x, piece.slabs, piece.rows, results);
  for (int64_t s = 0; s < piece.slabs; ++s, x.data += slab_pitch(piece))
    byte_loops().fold_columns(order, x, piece.rows, piece.columns, results + s * piece.columns);
}

// For a part of one slab.
template <class T>
void SlabReducer::find_so_far(const SlabPiece& piece, int64_t row, int64_t* positions,
                              T* extremes) const {
  int64_t found[kMostColumns];
  find(piece, found);
  for (int64_t c = 0; c < piece.columns; ++c) {
    const T best =
        reinterpret_cast<const T*>(piece.data)[found[c] * (lines_ ? 1 : piece.pitch) + c];
    if (row > 0 && !displaces(best, extremes[c], fold_ == Fold::max, last_)) continue;
    extremes[c] = best;
    positions[c] = row + found[c];
  }
}

}  // namespace rabbet::cpu
