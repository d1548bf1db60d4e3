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

const XLA_FFI_Buffer& buffer_at(void* const* buffers, std::size_t index) {
  return *static_cast<const XLA_FFI_Buffer*>(buffers[index]);
}

Array array_of(const XLA_FFI_Buffer& buffer) {
  const Dtype dtype = dtype_of(static_cast<ffi::DataType>(buffer.dtype));
  std::size_t bytes = size_of(dtype);
  for (const std::int64_t length : std::span(buffer.dims, buffer.rank)) bytes *= length;
  return {static_cast<std::byte*>(buffer.data), bytes, dtype};
}

}  // namespace

Arrays::Arrays(const XLA_FFI_CallFrame& frame) {
  const std::size_t given = frame.args.size;
  const bool has_token =
      given > 0 && buffer_at(frame.args.args, given - 1).dtype == XLA_FFI_DataType_TOKEN;
  const std::size_t operands = given - (has_token ? 1 : 0);
  const std::size_t results = frame.rets.size - (has_token ? 1 : 0);
  Array* all = few_.data();
  if (operands + results > few_.size()) {
    many_.resize(operands + results);
    all = many_.data();
  }
  for (std::size_t index = 0; index < operands; ++index) {
    all[index] = array_of(buffer_at(frame.args.args, index));
  }
  for (std::size_t index = 0; index < results; ++index) {
    all[operands + index] = array_of(buffer_at(frame.rets.rets, index));
  }
  operands_ = {all, operands};
  results_ = {all + operands, results};
}

}  // namespace jaxmpi::bindings
