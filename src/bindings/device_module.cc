#include "bindings/device_module.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/handler.h"
#include "device/cuda.h"
#include "links/choice.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace jaxmpi::bindings {
namespace {

using Released = nb::call_guard<nb::gil_scoped_release>;
using HostArrays = std::vector<std::tuple<std::uintptr_t, std::size_t, int>>;

std::vector<Array> arrays_of(const HostArrays& described) {
  std::vector<Array> arrays;
  for (const auto& [address, bytes, dtype] : described) {
    arrays.push_back({reinterpret_cast<std::byte*>(address), bytes, static_cast<Dtype>(dtype)});
  }
  return arrays;
}

void run_on_host(const std::string& target, const std::vector<std::int64_t>& numbers,
                 const std::string& what, const HostArrays& operands, const HostArrays& results) {
  const ffi::Error error =
      guarded(numbers, what, [&](Communicator& communicator, const Caller& caller, auto words) {
        targets().at(target).run(
            {communicator, caller, words, arrays_of(operands), arrays_of(results)});
      });
  if (error.failure()) fail(error.message());
}

using Objections = std::vector<std::pair<std::string_view, std::string>>;

std::optional<std::pair<std::string_view, Objections>> device_path_of(std::int64_t name) {
  const std::shared_ptr<links::Choice> choice = find_communicator(name).device_choice();
  if (!choice) return std::nullopt;
  Objections objections;
  for (const auto& [path, objection] : choice->objections()) {
    objections.emplace_back(name_of(path), objection);
  }
  return std::pair(name_of(choice->path()), objections);
}

}  // namespace

void define_devices(nb::module_& module) {
  module.attr("DEVICE_PATHS") =
      std::vector<std::string_view>(links::kPathNames.begin(), links::kPathNames.end());
  module.def("set_device_path", [](int index) { settings.device_path = index; });
  module.def("set_device_buffer_bytes",
             [](std::size_t bytes) { settings.device_buffer_bytes = bytes; });
  module.def("set_mpi_objection", [](std::string_view platform, std::string objection) {
    using enum device::Platform;
    links::set_mpi_objection(platform == "cuda" ? kCuda : kSycl, std::move(objection));
  });
  module.def("device_path_of", &device_path_of, "name"_a);
  module.def("cuda_device_count", &cuda::device_count, Released());
  module.def("load_sycl_module", &device::load_sycl_module, "path"_a);
  module.def("run_on_host", &run_on_host, "target"_a, "call"_a, "what"_a, "operands"_a, "results"_a,
             Released());
}

}  // namespace jaxmpi::bindings
