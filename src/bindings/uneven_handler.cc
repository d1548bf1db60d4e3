// The exchanges in which ranks hold different numbers of rows.
//
// Operands and results start with one of each for every leaf, and attributes with the bytes in a
// row of each leaf.
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "base/error.h"
#include "bindings/handler.h"
#include "uneven/known_counts.h"
#include "uneven/routing.h"

namespace jaxmpi::bindings {
namespace {

// The arrays must have at least the rows that the operation touches.
std::vector<Column> columns_of(const Call& call, std::size_t leaf_count, std::size_t input_rows,
                               std::size_t output_rows) {
  std::vector<Column> columns(leaf_count);
  for (std::size_t index = 0; index < leaf_count; ++index) {
    const Array input = call.operand(index);
    const Array output = call.result(index);
    const auto row_bytes = static_cast<std::size_t>(call.attributes[index]);
    if (input.bytes < input_rows * row_bytes || output.bytes < output_rows * row_bytes) {
      fail("this program was compiled for a rank with another number of rows");
    }
    prepare_for_writing(output);
    columns[index] = {input.data, output.data, row_bytes};
  }
  return columns;
}

void check_one_for_each_rank(const Turn& turn, std::ptrdiff_t counts) {
  if (counts != turn.size()) {
    fail("this program was compiled for ", counts, " ranks, not ", turn.size());
  }
}

// The remaining attributes of the operations whose counts are static.
struct KnownCounts {
  KnownCounts(const Call& call, const Turn& turn)
      : each(call.attributes.subspan(call.result_count())),
        total(std::accumulate(each.begin(), each.end(), std::int64_t{0})) {
    check_one_for_each_rank(turn, std::ssize(each));
    own = each[turn.rank()];
  }

  Counts each;
  std::size_t total;
  std::size_t own = 0;
};

void run_allgatherv(const Call& call) {
  Turn turn(call.communicator, call.caller);
  const KnownCounts counts(call, turn);
  allgatherv(turn, columns_of(call, call.result_count(), counts.own, counts.total), counts.each);
}

// The last operand is the root.
template <bool kGathers>
void run_rooted(const Call& call) {
  const std::size_t leaf_count = call.result_count();
  const std::span<const std::int32_t> control = integers(call.operand(leaf_count));
  Turn turn(call.communicator, call.caller, control);
  const int root = turn.checked_rank("root", control[0]);
  const KnownCounts counts(call, turn);
  const std::size_t whole = turn.rank() == root ? counts.total : 0;
  if constexpr (kGathers) {
    gatherv(turn, columns_of(call, leaf_count, counts.own, whole), counts.each, root);
    for (std::size_t index = 0; index < leaf_count && turn.rank() != root; ++index) {
      const Array output = call.result(index);
      std::fill_n(output.data, output.bytes, std::byte{0});
    }
  } else {
    scatterv(turn, columns_of(call, leaf_count, whole, counts.own), counts.each, root);
  }
}

// The remaining attributes are those of `Routing`. The last operand holds destinations or counts,
// and the last result what was received.
template <bool kByDestination>
void run_routing(const Call& call) {
  Turn turn(call.communicator, call.caller);
  const std::size_t leaf_count = call.result_count() - 1;
  const std::span<const std::int64_t> words = call.attributes.subspan(leaf_count);
  const Routing routing{static_cast<std::size_t>(words[0]), static_cast<std::size_t>(words[1]),
                        words[2] != 0};
  const std::vector<Column> columns =
      routing.backward ? columns_of(call, leaf_count, routing.capacity, routing.rows)
                       : columns_of(call, leaf_count, routing.rows, routing.capacity);
  const std::span<const std::int32_t> control = integers(call.operand(leaf_count));
  const std::span<std::int32_t> received = integers(call.result(leaf_count));
  if constexpr (kByDestination) {
    received[0] = static_cast<std::int32_t>(route(turn, columns, routing, control));
  } else {
    check_one_for_each_rank(turn, std::ssize(control));
    alltoallv(turn, columns, routing, control, received);
  }
}

const Handler<run_allgatherv> kAllgatherv("jaxmpi_allgatherv");
const Handler<run_rooted<true>> kGatherv("jaxmpi_gatherv");
const Handler<run_rooted<false>> kScatterv("jaxmpi_scatterv");
const Handler<run_routing<false>> kAlltoallv("jaxmpi_alltoallv");
const Handler<run_routing<true>> kRoute("jaxmpi_route");

}  // namespace
}  // namespace jaxmpi::bindings
