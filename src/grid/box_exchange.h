// Carries out a plan on some arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "kernels/box_copy.h"
#include "kernels/reduce.h"
#include "layout/plan.h"
#include "transport/exchange.h"

namespace jaxmpi {

namespace links {
class DeviceBoxes;
}

// A row-major array of shape (batch, *block, components).
struct Field {
  Dtype dtype;
  Index batch = 1;
  Index components = 1;

  std::size_t cell_bytes() const { return size_of(dtype) * components; }
};

// What a move does to its target. The cells that a rank keeps are always copied.
enum class Delivery : std::uint8_t { kCopy, kAdd };

// Holds no buffers and does not change, so one object serves any number of calls and threads.
class BoxExchange {
 public:
  using Sources = std::span<const std::byte* const>;
  using Targets = std::span<std::byte* const>;

  BoxExchange(const Plan& plan, std::span<const Field> fields, Delivery delivery = Delivery::kCopy);

  // One source and one target for each field.
  void run(Turn& turn, Sources sources, Targets targets) const;

  // The same in two halves. The sources must hold the same values in both.
  Ticket start(Turn& turn, Sources sources) const;
  void finish(Turn& turn, Ticket ticket, Sources sources, Targets targets) const;

 private:
  friend class links::DeviceBoxes;
  class Copier;
  class Adder;

  struct LocalCopy {
    std::size_t field;
    BoxCopy copy;
  };
  struct ZeroedBox {
    std::size_t field;
    StridedBox box;
  };
  struct Sum {
    ReduceKernel kernel;
    Dtype dtype;
  };

  template <class Exchange>
  void deliver(Sources sources, Targets targets, Exchange exchange) const;
  void add(const PackedBoxes& boxes, Targets targets, std::size_t offset,
           std::span<const std::byte> piece) const;

  Delivery delivery_;
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;
  std::vector<PackedBoxes> outgoing_;  // one for each send
  std::vector<PackedBoxes> incoming_;  // one for each receive
  std::vector<LocalCopy> local_copies_;
  std::vector<ZeroedBox> zeroed_;

  // For adding: the wrapped moves are a message to this rank itself.
  std::vector<Sum> sums_;
  PackedBoxes wrapped_from_;
  PackedBoxes wrapped_to_;
};

}  // namespace jaxmpi
