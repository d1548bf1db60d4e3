#include "bindings/watch_module.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/handler.h"
#include "transport/mailbox.h"
#include "transport/turn.h"
#include "watch/interrupts.h"
#include "watch/watch.h"

namespace nb = nanobind;

namespace jaxmpi::bindings {
namespace {

using Released = nb::call_guard<nb::gil_scoped_release>;

void mark_place(const Call& call) {
  eager_place.store(integers(call.operand(0))[0], std::memory_order_relaxed);
}

const Handler<mark_place> kPlaceMark("jaxmpi_place");

// Enters a call that mpi4py makes in the journal, so that it is checked like any other.
std::uint64_t begin_collective(std::int64_t name, std::uint64_t signature, std::int64_t place,
                               const std::string& what) {
  Turn turn(find_communicator(name), {signature, place, 0, what});
  turn.communicator().mailbox().requests().launch_all(turn);
  const LongWait wait = turn.new_wait();
  return Watch::get() == nullptr ? 0 : Watch::get()->begin_wait(wait, Clock::now());
}

// A wait for ranks that have no communicator of ours yet.
std::uint64_t begin_gathering(std::int64_t id, std::vector<int> members, std::string text) {
  if (Watch::get() == nullptr) return 0;
  const bool has_outsiders = std::erase_if(members, [](int rank) { return rank < 0; }) != 0;
  return Watch::get()->begin_wait({id, 1, {}, std::move(members), std::move(text), has_outsiders},
                                  Clock::now());
}

auto totals() {
  using Row = std::tuple<std::string, std::string, std::uint64_t, std::uint64_t, std::uint64_t,
                         std::uint64_t>;
  std::vector<Row> rows;
  for (const auto& [index, sum] : Ledger::totals()) {
    const Site site = site_at(index);
    rows.emplace_back(site.what, site.where, sum.calls, sum.bytes, sum.ticks, sum.waiting_ticks);
  }
  return rows;
}

// Each start is in seconds before now.
auto timeline() {
  const double tick = seconds_per_tick();
  const std::uint64_t now = ticks();
  std::vector<std::tuple<SiteIndex, double, double, double>> rows;
  for (const Event& event : Ledger::timeline()) {
    rows.emplace_back(event.site, (now - event.start) * tick, event.ticks * tick,
                      event.waiting_ticks * tick);
  }
  return rows;
}

template <void (Watch::*kMethod)()>
void on_watch() {
  if (Watch* watch = Watch::get()) (watch->*kMethod)();
}

}  // namespace

void define_watch(nb::module_& module) {
  module.def("leave_at_finalize", &Watch::leave_at_finalize);
  module.def("start_watch", [](std::intptr_t communicator, int rank, int size) {
    Watch::start({communicator}, rank, size);
  });
  module.def("begin_collective", &begin_collective, Released());
  module.def("begin_gathering", &begin_gathering, Released());
  module.def(
      "end_wait",
      [](std::uint64_t serial) {
        if (serial != 0) Watch::get()->end_wait(serial);
      },
      Released());
  module.def("take_floor", &on_watch<&Watch::take_floor>, Released());
  module.def("set_exited", &on_watch<&Watch::set_exited>, Released());
  module.def("set_threaded", &on_watch<&Watch::set_threaded>, Released());
  module.def("abort_job", &abort_job, Released());
  module.def("count_interrupts", &count_interrupts);
  module.def("peek_error", [] { return first_error.get(); });
  module.def("take_error", [] { return first_error.take(); });
  module.def("set_stall_seconds", [](double seconds) { settings.stall_seconds = seconds; });
  module.def("set_timeout_seconds", [](double seconds) { settings.timeout_seconds = seconds; });

  module.def("name_place", &name_place);
  module.def("site_at", [](SiteIndex index) {
    const Site site = site_at(index);
    return std::tuple(site.what, site.where);
  });
  module.def("totals", &totals);
  module.def("seconds_per_tick", &seconds_per_tick);
  module.def("start_timeline", &Ledger::start_timeline);
  module.def("timeline", &timeline);
}

}  // namespace jaxmpi::bindings
