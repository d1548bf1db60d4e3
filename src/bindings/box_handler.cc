// Transposes, halos, and scattering and gathering a decomposed array.
#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "bindings/handler.h"
#include "bindings/plan_cache.h"
#include "bindings/tickets.h"
#include "grid/box_exchange.h"
#include "links/boxes.h"

namespace jaxmpi::bindings {
namespace {

// Attributes: whether the ghosts are already there, whether this is the adjoint, whether to use
// shared memory, and then lists, each after its length: the source layout, the target layout, the
// ghosts' widths, which axes are periodic, and the batch size and components of each field.
struct Description {
  explicit Description(std::span<const std::int64_t> words)
      : in_place(words[0] != 0), adjoint(words[1] != 0), node_local(words[2] != 0) {
    words = words.subspan(3);
    for (auto* list : {&source, &target, &widths, &periodic, &batches, &components}) {
      *list = words.subspan(1, words[0]);
      words = words.subspan(1 + list->size());
    }
  }

  bool in_place;
  bool adjoint;
  bool node_local;
  std::span<const std::int64_t> source, target, widths, periodic, batches, components;
};

Plan plan_of(const Description& description, const Communicator& communicator) {
  const Decomposition source = Decomposition::decode(description.source);
  if (source.ranks() != communicator.size()) {
    fail("this program was compiled for ", source.ranks(), " ranks, not ", communicator.size());
  }
  const Halo halo{{description.widths.begin(), description.widths.end()},
                  {description.periodic.begin(), description.periodic.end()}};
  Plan plan = description.in_place
                  ? plan_halo_update(source, communicator.rank(), halo)
                  : plan_exchange(source, Decomposition::decode(description.target),
                                  communicator.rank(), halo);
  return description.adjoint ? reversed(std::move(plan)) : plan;
}

struct Prepared {
  BoxExchange exchange;
  bool in_place;
  bool node_local;
  std::size_t axes;
  std::vector<std::size_t> source_bytes;
  std::vector<std::size_t> target_bytes;
  std::vector<const std::byte*> sources;  // room for one call's addresses
  std::vector<std::byte*> targets;
};

Prepared prepare(const Call& call) {
  const Description description(call.attributes);
  const Plan plan = plan_of(description, call.communicator);
  std::vector<Field> fields;
  std::vector<std::size_t> source_bytes;
  std::vector<std::size_t> target_bytes;
  for (std::size_t index = 0; index < description.batches.size(); ++index) {
    const Field& field = fields.emplace_back(Field{
        call.operand(index).dtype, description.batches[index], description.components[index]});
    source_bytes.push_back(field.batch * product(plan.source_shape) * field.cell_bytes());
    target_bytes.push_back(field.batch * product(plan.target_shape) * field.cell_bytes());
  }
  return {BoxExchange(plan, fields, description.adjoint ? Delivery::kAdd : Delivery::kCopy),
          plan.in_place,
          description.node_local,
          plan.source_shape.size(),
          std::move(source_bytes),
          std::move(target_bytes),
          std::vector<const std::byte*>(fields.size()),
          std::vector<std::byte*>(fields.size())};
}

// Operands and results begin with one for each field. `start(input, output)` is called for each
// result that is not its operand.
template <class Start>
void take_arrays(const Call& call, Prepared& prepared, Start start, bool has_targets = true) {
  for (std::size_t index = 0; index < prepared.sources.size(); ++index) {
    const Array input = call.operand(index);
    const Array output = has_targets ? call.result(index) : input;
    if (input.bytes != prepared.source_bytes[index] ||
        output.bytes != prepared.target_bytes[index]) {
      fail("this program was compiled for a rank whose block has another shape");
    }
    if (output.data != input.data) start(input, output);
    prepared.sources[index] = input.data;
    prepared.targets[index] = output.data;
  }
}

const Prepared& prepared_on_host(const Call& call, Turn& turn, bool has_targets = true) {
  auto& prepared = cached_plan<Prepared>(call, prepare);
  if (!prepared.node_local) turn.use_mpi_only();
  const auto start = [&](const Array& input, const Array& output) {
    prepare_for_writing(output);
    if (prepared.in_place) std::copy_n(input.data, input.bytes, output.data);
  };
  take_arrays(call, prepared, start, has_targets);
  return prepared;
}

void run_box_exchange(const Call& call) {
  Turn turn(call.communicator, call.caller);
  const Prepared& prepared = prepared_on_host(call, turn);
  prepared.exchange.run(turn, prepared.sources, prepared.targets);
}

void start_halo(const Call& call) {
  start_request(call, [&] {
    Turn turn(call.communicator, call.caller);
    const Prepared& prepared = prepared_on_host(call, turn, /*has_targets=*/false);
    return prepared.exchange.start(turn, prepared.sources);
  });
}

void finish_halo(const Call& call) {
  finish_request(call, [&](Ticket ticket) {
    Turn turn = call.communicator.mailbox().requests().turn_to_finish(call.caller, ticket);
    const Prepared& prepared = prepared_on_host(call, turn);
    prepared.exchange.finish(turn, ticket, prepared.sources, prepared.targets);
  });
}

bool run_box_exchange_on_device(const Call& call, device::Visit& visit) {
  auto& prepared = cached_plan<Prepared>(call, prepare);
  if (prepared.axes > links::kMostAxes) return false;
  links::Choice* choice = links::Choice::of(call.communicator, call.caller, visit.device());
  if (choice == nullptr) return false;

  Turn turn(call.communicator, links::on_link(call.caller));
  if (!prepared.node_local) turn.use_mpi_only();
  const links::Passage passage(turn, visit.device(), *choice);
  take_arrays(call, prepared, [&](const Array& input, const Array& output) {
    if (prepared.in_place) passage.device.copy(output.data, input.data, input.bytes);
  });
  links::DeviceBoxes(passage, prepared.exchange, prepared.sources, prepared.targets).run();
  return true;
}

const Handler<start_halo> kHaloStart("jaxmpi_box_exchange_start");
const Handler<finish_halo> kHaloWait("jaxmpi_box_exchange_wait");
const Handler<run_box_exchange> kBoxExchange("jaxmpi_box_exchange", run_box_exchange_on_device);

}  // namespace
}  // namespace jaxmpi::bindings
