// What is worked out for each pair of rows, or of classes.
#pragma once

#include "ir/value_ops.h"

namespace rabbet {

// a[M,F], b[N,F] -> float64 [M,N]
Value squared_distances(Value a, Value b);

// float32 chances[N,pairs] that class i wins over class j, for i < j in row-major order, ->
// [N,classes], the probabilities that agree best with those: the second method of Wu, Lin and Weng
// (2004), stopped where LIBSVM stops it.
Value coupled_probabilities(Value chances, int64_t classes);

}  // namespace rabbet
