#include "bindings/jit_module.h"

#include <array>
#include <cstdint>

namespace nb = nanobind;

namespace jaxmpi::bindings {
namespace {

// Of the tuple `_parts`, which the Python subclass holds.
enum Part : std::uint8_t { kOutermost, kNested, kTraceState, kEvalTrace, kOnError };

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) try {
  static const nb::handle kParts = PyUnicode_InternFromString("_parts");
  static const nb::handle kValue = PyUnicode_InternFromString("value");
  const nb::object parts = nb::getattr(self, kParts);
  const auto part = [&](Part index) { return nb::handle(PyTuple_GetItem(parts.ptr(), index)); };

  const nb::object trace = nb::getattr(part(kTraceState), kValue);
  const bool is_outermost = trace.is_none() || trace.is(part(kEvalTrace));
  PyObject* result =
      PyObject_Call(part(is_outermost ? kOutermost : kNested).ptr(), arguments, keywords);
  if (result != nullptr) return result;
  nb::python_error error;
  part(kOnError)(error.value());
  error.restore();
  return nullptr;
} catch (nb::python_error& error) {
  error.restore();
  return nullptr;
}

}  // namespace

// A method bound by nanobind would copy the arguments.
void define_jit(nb::module_& module) {
  static std::array<PyType_Slot, 2> slots{{{Py_tp_call, reinterpret_cast<void*>(&call)}, {}}};
  static PyType_Spec spec{"jaxmpi._core.Jitted", 0, 0, Py_TPFLAGS_BASETYPE, slots.data()};
  module.attr("Jitted") = nb::steal(PyType_FromSpec(&spec));
}

}  // namespace jaxmpi::bindings
