#include "bindings/buffers.h"

#include "base/error.h"

namespace jaxmpi::bindings {
namespace {

Dtype dtype_of(ffi::DataType type) {
  using enum ffi::DataType;
  // clang-format off
  switch (type) {
    case PRED: return Dtype::kBool;
    case S8: return Dtype::kInt8;
    case S16: return Dtype::kInt16;
    case S32: return Dtype::kInt32;
    case S64: return Dtype::kInt64;
    case U8: return Dtype::kUint8;
    case U16: return Dtype::kUint16;
    case U32: return Dtype::kUint32;
    case U64: return Dtype::kUint64;
    case F32: return Dtype::kFloat32;
    case F64: return Dtype::kFloat64;
    case C64: return Dtype::kComplex64;
    case C128: return Dtype::kComplex128;
    case F16: return Dtype::kFloat16;
    case BF16: return Dtype::kBfloat16;
    case F8E3M4: return Dtype::kFloat8E3M4;
    case F8E4M3: return Dtype::kFloat8E4M3;
    case F8E4M3FN: return Dtype::kFloat8E4M3Fn;
    case F8E4M3FNUZ: return Dtype::kFloat8E4M3Fnuz;
    case F8E4M3B11FNUZ: return Dtype::kFloat8E4M3B11Fnuz;
    case F8E5M2: return Dtype::kFloat8E5M2;
    case F8E5M2FNUZ: return Dtype::kFloat8E5M2Fnuz;
    default: fail("XLA's element type ", static_cast<int>(type), " is not supported");
  }
  // clang-format on
}

Array array_of(const ffi::AnyBuffer& buffer) {
  const Dtype dtype = dtype_of(buffer.element_type());
  return {static_cast<std::byte*>(buffer.untyped_data()), buffer.element_count() * size_of(dtype),
          dtype};
}

}  // namespace

Arrays::Arrays(const ffi::RemainingArgs& operands, const ffi::RemainingRets& results)
    : operand_count_(operands.size()) {
  const auto last = operands.get<ffi::AnyBuffer>(operands.size() - 1);
  const std::size_t tokens = last && last->element_type() == ffi::DataType::TOKEN ? 1 : 0;
  operand_count_ -= tokens;
  const std::size_t count = operand_count_ + results.size() - tokens;
  if (count > few_.size()) many_.resize(count);
  all_ = {many_.empty() ? few_.data() : many_.data(), count};
  for (std::size_t index = 0; index < operand_count_; ++index) {
    const auto buffer = operands.get<ffi::AnyBuffer>(index);
    if (!buffer) fail("operand ", index, " is not an array");
    all_[index] = array_of(*buffer);
  }
  for (std::size_t index = operand_count_; index < count; ++index) {
    auto buffer = results.get<ffi::AnyBuffer>(index - operand_count_);
    if (!buffer) fail("result ", index - operand_count_, " is not an array");
    all_[index] = array_of(**buffer);
  }
}

}  // namespace jaxmpi::bindings
