#pragma once

#include "backend/cpu/parts/slabs.h"
#include "backend/cpu/simd/reductions.h"

namespace rabbet::cpu {

// Some rows and columns of one slab, or several whole slabs. The pitch, in elements, leads from row
// to row; if the slabs have but one column, from slab to slab.
struct SlabPiece {
  const std::byte* data;
  int64_t slabs, rows, columns, pitch;
};

// Folds each column of a slab, or finds its extreme. The order of a sum depends on the slabs' shape
// and on the height of the pieces alone.
class SlabReducer {
 public:
  // Columns may be cut only at multiples of the first.
  static constexpr int64_t kLeastStrip = 2 * kLineFloats, kMostColumns = 1024;

  // Beside these, it takes the extremes of bytes, and finds those of whole lines that fill a
  // vector.
  static bool takes(const Reduce& op, DType dtype);
  SlabReducer() = default;
  SlabReducer(const Reduce& op, DType dtype, const Around& shape, int64_t pitch);

  int64_t element_bytes() const { return static_cast<int64_t>(size_of(dtype_)); }

  // `read(row)` gives the piece from that row on, which is `height` rows high or has the rest.
  template <class Read>
  void reduce(int64_t height, std::byte* results, const Read& read) const {
    alignas(kAlignment) std::byte extremes[8 * kMostColumns];
    for (int64_t row = 0; row < extent_; row += height) add(read(row), row, results, extremes);
  }

 private:
  void add(const SlabPiece& piece, int64_t row, std::byte* results, std::byte* extremes) const;
  template <class T>
  void fold(const SlabPiece& piece, T* totals) const;
  template <class T>
  void fold_columns(const T* x, int64_t rows, int64_t columns, int64_t pitch, T* totals) const;
  template <class T>
  void fold_singly(const SlabPiece& piece, int64_t step, T* totals) const;
  void add_bytes(const SlabPiece& piece, int64_t row, std::byte* results) const;
  Search search() const;
  void find(const SlabPiece& piece, int64_t* positions) const;
  template <class T>
  void find_so_far(const SlabPiece& piece, int64_t row, int64_t* positions, T* extremes) const;
  template <class T, class Result>
  void reduce_tilted(const SlabPiece& piece, Result* results) const;

  int64_t slab_pitch(const SlabPiece& piece) const {
    return lines_ ? piece.pitch : piece.rows * piece.pitch;
  }

  DType dtype_ = DType::f32;
  Fold fold_ = Fold::sum;
  bool finds_ = false, last_ = false, averages_ = false;
  bool lines_ = false;  // The slabs have one column.
  bool wide_ = false;   // They have many, and even a narrow strip is folded row by row.
  int64_t extent_ = 0;
  int64_t tiled_ = 0;  // The slabs in a tile, if they are tilted.
  int64_t lump_ = 1;   // So many rows are folded as one.
  Loop loop_ = nullptr;
};

}  // namespace rabbet::cpu
