// Attributes: the number of matrices, their rows and their columns, and the most threads to use.
#include "bindings/handler.h"
#include "kernels/transpose.h"

namespace jaxmpi::bindings {
namespace {

// It takes no turn, so all devices of a process can be in it at once.
void run_transpose(const Call& call) {
  const Array input = call.operand(0), output = call.result(0);
  const auto number = [&](std::size_t at) { return static_cast<std::size_t>(call.attributes[at]); };
  prepare_for_writing(output);
  transpose({number(0), number(1), number(2), size_of(input.dtype)}, input.data, output.data,
            static_cast<int>(number(3)));
}

const Handler<run_transpose> kTranspose("jaxmpi_local_transpose");

}  // namespace
}  // namespace jaxmpi::bindings
