#include "bindings/buffers.h"

#include <optional>
#include <utility>

#include "base/error.h"

namespace jaxmpi::bindings {
namespace {

// A switch would show in the time of a small call.
constexpr auto kDtypeOfXlaType = [] {
  using enum ffi::DataType;
  // In the order of `kDtypes`.
  constexpr std::array kTypes{
      PRED,   S8,       S16,        S32,           S64,    U8,        U16,  U32,
      U64,    F32,      F64,        C64,           C128,   F16,       BF16, F8E3M4,
      F8E4M3, F8E4M3FN, F8E4M3FNUZ, F8E4M3B11FNUZ, F8E5M2, F8E5M2FNUZ};
  static_assert(kTypes.size() == kDtypes.size());
  std::array<std::optional<Dtype>, 256> table;
  for (std::size_t index = 0; index < kTypes.size(); ++index) {
    table[std::to_underlying(kTypes[index])] = static_cast<Dtype>(index);
  }
  return table;
}();

const XLA_FFI_Buffer& buffer_at(void* const* buffers, std::size_t index) {
  return *static_cast<const XLA_FFI_Buffer*>(buffers[index]);
}

Array array_of(const XLA_FFI_Buffer& buffer) {
  const std::optional<Dtype> dtype = kDtypeOfXlaType[static_cast<std::uint8_t>(buffer.dtype)];
  if (!dtype) fail("XLA's element type ", static_cast<int>(buffer.dtype), " is not supported");
  std::size_t bytes = size_of(*dtype);
  for (const std::int64_t length : std::span(buffer.dims, buffer.rank)) bytes *= length;
  return {static_cast<std::byte*>(buffer.data), bytes, *dtype};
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
