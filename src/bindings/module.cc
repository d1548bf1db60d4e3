// The extension module: set-up calls only. Data moves through the XLA handlers.
#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/collective_handler.h"
#include "bindings/device_module.h"
#include "bindings/fft_module.h"
#include "bindings/handler.h"
#include "bindings/jit_module.h"
#include "bindings/layout_module.h"
#include "bindings/watch_module.h"
#include "kernels/reduce.h"
#include "mpi/windows.h"
#include "transport/mailbox.h"
#include "transport/spool.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jaxmpi::bindings {
namespace {

void define_names(nb::module_& module) {
  nb::enum_<Collective>(module, "Collective", nb::is_arithmetic())
      .value("allreduce", Collective::kAllreduce)
      .value("reduce", Collective::kReduce)
      .value("reduce_scatter", Collective::kReduceScatter)
      .value("scan", Collective::kScan)
      .value("exclusive_scan", Collective::kExclusiveScan)
      .value("barrier", Collective::kBarrier)
      .value("bcast", Collective::kBcast)
      .value("allgather", Collective::kAllgather)
      .value("gather", Collective::kGather)
      .value("scatter", Collective::kScatter)
      .value("alltoall", Collective::kAlltoall)
      .value("shift", Collective::kShift)
      .value("open_shift", Collective::kOpenShift)
      .value("permute", Collective::kPermute);
  module.attr("REDUCTIONS") = std::vector<std::string_view>(kReductions.begin(), kReductions.end());
  std::vector<std::string_view> dtypes(kDtypes.size());
  std::transform(kDtypes.begin(), kDtypes.end(), dtypes.begin(),
                 [](const DtypeInfo& dtype) { return dtype.name; });
  module.attr("DTYPES") = dtypes;
  nb::enum_<Channel>(module, "Channel")
      .value("user", Channel::kUser)
      .value("transposed_user", Channel::kTransposedUser)
      .value("tangent", Channel::kTangent)
      .value("cotangent", Channel::kCotangent);
  module.attr("NOBODY") = kNobody;
  module.attr("ANY_SOURCE") = kAnySource;
  module.attr("ANY_TAG") = kAnyTag;
  module.attr("TAG_TO_FOLLOW") = kTagToFollow;
  module.attr("MOST_NODE_RANKS") = Lane::kMostRanks;
}

void bind_mpi(const std::string& module_path, bool pointer_handles, std::intptr_t in_place,
              int any_source, std::intptr_t sum, std::intptr_t world, std::intptr_t self,
              const std::vector<std::intptr_t>& datatypes) {
  mpi::Abi abi{module_path, pointer_handles, in_place, any_source, {sum}, {world}, {self}, {}};
  for (std::size_t index = 0; index < datatypes.size(); ++index) {
    abi.datatypes.at(index) = {datatypes[index]};
  }
  mpi::bind(abi);
}

std::vector<std::byte*> pointers_to(const std::vector<std::uintptr_t>& addresses) {
  std::vector<std::byte*> pointers;
  pointers.reserve(addresses.size());
  for (const std::uintptr_t address : addresses) {
    pointers.push_back(reinterpret_cast<std::byte*>(address));
  }
  return pointers;
}

void open_communicator(std::int64_t name, int rank, std::vector<int> node_of,
                       std::intptr_t everyone, std::intptr_t leaders,
                       const std::vector<std::uintptr_t>& segments, std::size_t chunk_bytes,
                       bool crowded, int first_tag, std::int64_t id, std::vector<int> members,
                       bool has_collectives, bool can_lend,
                       const std::vector<std::uintptr_t>& spools) {
  const CommunicatorParts parts{rank,
                                std::move(node_of),
                                {everyone},
                                {leaders},
                                pointers_to(segments),
                                chunk_bytes,
                                crowded,
                                first_tag,
                                id,
                                std::move(members),
                                has_collectives,
                                can_lend,
                                pointers_to(spools)};
  add_communicator(name, std::make_shared<Communicator>(parts));
}

void define_functions(nb::module_& module) {
  module.def("handlers", [](const std::string& platform) {
    std::map<std::string, nb::capsule> capsules;
    for (const auto& [name, target] : targets()) {
      capsules.emplace(name, nb::capsule(reinterpret_cast<void*>(target.entries.at(platform))));
    }
    return capsules;
  });
  module.def("bind_mpi", &bind_mpi, "module_path"_a, "pointer_handles"_a, "in_place"_a,
             "any_source"_a, "sum"_a, "world"_a, "self"_a, "datatypes"_a);
  module.def("segment_bytes", &Communicator::segment_bytes, "node_size"_a, "chunk_bytes"_a);
  module.def("trial_loan", [] {
    const auto [loan, number] = TrialLoan::ours();
    return nb::make_tuple(loan.process, loan.address, number);
  });
  module.def("can_borrow", [](std::int64_t process, std::uintptr_t address, std::uint64_t number) {
    return TrialLoan{{process, address}, number}.works();
  });
  module.def("spool_name", [] {
    const auto [process, file, number] = spool::our_name();
    return nb::make_tuple(process, file, number);
  });
  module.def("open_spool", [](std::int64_t process, int file, std::uint64_t number) {
    return reinterpret_cast<std::uintptr_t>(spool::open({process, file, number}));
  });
  module.def("open_communicator", &open_communicator, "name"_a, "rank"_a, "node_of"_a, "everyone"_a,
             "leaders"_a = 0, "segments"_a = std::vector<std::uintptr_t>(), "chunk_bytes"_a = 0,
             "crowded"_a = false, "first_tag"_a = 0, "id"_a = 0, "members"_a = std::vector<int>(),
             "has_collectives"_a = true, "can_lend"_a = false,
             "spools"_a = std::vector<std::uintptr_t>(), nb::call_guard<nb::gil_scoped_release>());
  module.def("open_on_first_use", &open_on_first_use, "name"_a, "open"_a);
  module.def("remember_window", &mpi::remember_window);
  module.def("forget_window", &mpi::forget_window);
  module.def("close_communicator", &close_communicator, "name"_a, "at_exit"_a,
             nb::call_guard<nb::gil_scoped_release>());
  module.def("add_user_operator", [](std::int64_t name, std::uintptr_t address) {
    add_user_operator(name, reinterpret_cast<const void*>(address));
  });
  module.def("set_node_local", [](bool on) { settings.node_local = on; });
  module.def("set_mpi_message_bytes",
             [](std::size_t bytes) { settings.mpi_message_bytes = bytes; });
}

}  // namespace
}  // namespace jaxmpi::bindings

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  jaxmpi::bindings::define_names(module);
  jaxmpi::bindings::define_functions(module);
  jaxmpi::bindings::define_watch(module);
  jaxmpi::bindings::define_devices(module);
  jaxmpi::bindings::define_layouts(module);
  jaxmpi::bindings::define_fft(module);
  jaxmpi::bindings::define_jit(module);
}
