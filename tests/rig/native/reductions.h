// Arithmetic in each of NCCL's types.
#pragma once

#include <nccl.h>

#include <cstddef>

namespace rig {

struct Arithmetic {
  size_t element_bytes;
  double (*read)(const void* element);
  // `inputs` holds `count` elements from each rank in turn. An `op` that is not built in is a
  // sum of the inputs times `factor`.
  void (*reduce)(void* output, const void* inputs, size_t count, int ranks, ncclRedOp_t op,
                 double factor);
};

const Arithmetic& arithmetic_of(ncclDataType_t type);

}  // namespace rig
