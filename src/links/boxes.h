// Halos and transposes of arrays in device memory. Only the boxes that move leave the device.
#pragma once

#include "device/kernels.h"
#include "grid/box_exchange.h"
#include "links/choice.h"

namespace jaxmpi::links {

// Of a block. The kernel needs a loop each for those, the batch, a pair of faces and a cell.
inline constexpr std::size_t kMostAxes = device::StridedCopy::kMostLoops - 3;

class DeviceBoxes {
 public:
  DeviceBoxes(const Passage& passage, const BoxExchange& boxes, BoxExchange::Sources sources,
              BoxExchange::Targets targets)
      : passage_(passage), boxes_(boxes), sources_(sources), targets_(targets) {}

  void run() const;

 private:
  void pack(const PackedBoxes& message, Range range, std::byte* piece) const;
  // The piece lies at `offset` in the inbox. Adding uses the same stretch of the outbox.
  void deliver(const PackedBoxes& message, Range range, std::size_t offset) const;
  void keep_own_cells() const;

  const Passage& passage_;
  const BoxExchange& boxes_;
  BoxExchange::Sources sources_;
  BoxExchange::Targets targets_;
};

}  // namespace jaxmpi::links
