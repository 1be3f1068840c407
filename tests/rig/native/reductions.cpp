#include "reductions.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace rig {
namespace {

// A float that the compiler lacks. Infinity and NaN are not told from large numbers.
template <class Bits, int kExponentBits, int kMantissaBits>
class SmallFloat {
 public:
  SmallFloat(double value) {
    const int exponent = std::max(value ? std::ilogb(value) : kLeastExponent, kLeastExponent);
    // The leading one, and any carry from rounding, add themselves to the exponent's field.
    const double significand = std::nearbyint(std::ldexp(std::abs(value), kMantissaBits - exponent));
    const double magnitude = std::ldexp(exponent - kLeastExponent, kMantissaBits) + significand;
    bits_ = (std::signbit(value) ? kSign : 0) | static_cast<Bits>(std::fmin(magnitude, kSign - 1));
  }

  operator double() const {
    const int field = (bits_ & ~kSign) >> kMantissaBits;
    const int significand = bits_ % kLeadingOne + (field ? kLeadingOne : 0);
    const int exponent = std::max(field - 1, 0) + kLeastExponent;
    return std::ldexp(bits_ & kSign ? -1.0 : 1.0, exponent - kMantissaBits) * significand;
  }

 private:
  static constexpr int kLeastExponent = 2 - (1 << (kExponentBits - 1));
  static constexpr int kLeadingOne = 1 << kMantissaBits;
  static constexpr int kSign = kLeadingOne << kExponentBits;
  Bits bits_;
};

template <class Element>
Element combine(ncclRedOp_t op, Element left, Element right) {
  switch (op) {
    case ncclProd:
      return left * right;
    case ncclMax:
      return std::max(left, right);
    case ncclMin:
      return std::min(left, right);
    default:
      return left + right;
  }
}

// Every partial result is rounded to the type, as on a GPU.
template <class Element>
void reduce(void* output, const void* inputs, size_t count, int ranks, ncclRedOp_t op,
            double factor) {
  for (size_t index = 0; index < count; ++index) {
    const auto input = [&](int rank) {
      const Element value = static_cast<const Element*>(inputs)[rank * count + index];
      return op < ncclNumOps ? value : Element(value * factor);
    };
    Element result = input(0);
    for (int rank = 1; rank < ranks; ++rank) result = combine(op, result, input(rank));
    static_cast<Element*>(output)[index] = op == ncclAvg ? Element(result / ranks) : result;
  }
}

template <class Element>
constexpr Arithmetic kArithmetic = {
    sizeof(Element),
    [](const void* element) -> double { return *static_cast<const Element*>(element); },
    reduce<Element>,
};

}  // namespace

const Arithmetic& arithmetic_of(ncclDataType_t type) {
  switch (type) {
    case ncclInt8:
      return kArithmetic<int8_t>;
    case ncclUint8:
      return kArithmetic<uint8_t>;
    case ncclInt32:
      return kArithmetic<int32_t>;
    case ncclUint32:
      return kArithmetic<uint32_t>;
    case ncclInt64:
      return kArithmetic<int64_t>;
    case ncclUint64:
      return kArithmetic<uint64_t>;
    case ncclFloat16:
      return kArithmetic<SmallFloat<uint16_t, 5, 10>>;
    case ncclBfloat16:
      return kArithmetic<SmallFloat<uint16_t, 8, 7>>;
    case ncclFloat8e4m3:
      return kArithmetic<SmallFloat<uint8_t, 4, 3>>;
    case ncclFloat8e5m2:
      return kArithmetic<SmallFloat<uint8_t, 5, 2>>;
    case ncclFloat32:
      return kArithmetic<float>;
    default:
      return kArithmetic<double>;
  }
}

}  // namespace rig
