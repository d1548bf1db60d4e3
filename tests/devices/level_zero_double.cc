// Stands in for Level Zero's loader, as far as counting GPUs goes.
#include <cstdint>
#include <cstdlib>
#include <string>

namespace {
int driver;
}

extern "C" {

int zeInit(std::uint32_t /*flags*/) { return 0; }

int zeDriverGet(std::uint32_t* count, void** drivers) {
  if (*count > 0) *drivers = &driver;
  *count = 1;
  return 0;
}

int zeDeviceGet(void* handle, std::uint32_t* count, void** /*devices*/) {
  *count = std::stoi(std::getenv("DOUBLES_GPUS"));
  return handle == &driver ? 0 : 1;
}
}
