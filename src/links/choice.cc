#include "links/choice.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "device/launches.h"
#include "links/notes.h"

namespace jaxmpi::links {
namespace {

constexpr std::size_t kSlotAlignment = 64;

std::array<std::string, 2> mpi_objections = {"it is not known to be GPU-aware",
                                             "it is not known to be GPU-aware"};

struct Seat {
  Device::Identity device;
  std::array<char, 64> host;
  std::size_t nccl_host;  // NCCL takes ranks that differ in this for two machines, with a GPU each
};

Seat seat_of(const Device& device) {
  const char* nccl_host = std::getenv("NCCL_HOSTID");
  Seat seat{device.identity(), {}, std::hash<std::string_view>{}(nccl_host ? nccl_host : "")};
  gethostname(seat.host.data(), seat.host.size() - 1);
  return seat;
}

// The first two ranks for which `gpu_of(seat)` is the same.
template <class GpuOf>
std::optional<std::pair<std::size_t, std::size_t>> sharers(const std::vector<Seat>& seats,
                                                           GpuOf gpu_of) {
  std::map<decltype(gpu_of(seats[0])), std::size_t> rank_on;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    const auto [first, is_new] = rank_on.emplace(gpu_of(seats[rank]), rank);
    if (!is_new) return std::pair(first->second, rank);
  }
  return std::nullopt;
}

// Throws if the path cannot serve these ranks.
void check_seats(Path path, const std::vector<Seat>& seats) {
  if (path == Path::kIpc) {
    const auto far =
        std::ranges::find_if(seats, [&](const Seat& seat) { return seat.host != seats[0].host; });
    if (far != seats.end()) fail("ranks 0 and ", far - seats.begin(), " are on different hosts");
  } else if (const auto ranks = sharers(
                 seats, [](const Seat& seat) { return std::pair(seat.device, seat.nccl_host); })) {
    fail("ranks ", ranks->first, " and ", ranks->second, " share a GPU");
  }
}

std::unique_ptr<Link> make_link(Path path, Device& device, std::size_t box_bytes) {
  if (path == Path::kHost) return make_host_link(device, box_bytes);
  if (path == Path::kMpi) {
    const std::string& objection = mpi_objections[std::to_underlying(device.platform())];
    if (!objection.empty()) fail(objection);
    return make_mpi_link(device, box_bytes);
  }
  return (path == Path::kNccl ? make_nccl_link : make_ipc_link)(device, box_bytes);
}

// Runs `step`, and gives the first rank's failure to all, or nothing.
template <class Step>
std::string objection_to(Turn& turn, Step step) {
  std::array<char, 512> text{};
  try {
    step();
  } catch (const std::exception& error) {
    if (!turn.communicator().is_usable()) throw;  // interrupted, or the ranks disagree
    std::string_view(error.what()).copy(text.data(), text.size() - 1);
  }
  const auto all = from_everyone(turn, text);
  const auto first = std::ranges::find_if(all, [](const auto& one) { return one[0] != '\0'; });
  if (first == all.end()) return "";
  if (std::ranges::count(all, *first) == std::ssize(all)) return first->data();
  return "on rank " + std::to_string(first - all.begin()) + ", " + first->data();
}

// A link is trusted only once it has carried a few numbers round the ring, through both kernels.
class Trial {
 public:
  Trial(Device& device, Link& link)
      : device_(device), link_(link), pinned_(allocate(device, device::Side::kHost, kBytes)) {}

  // Leaves {rank + 1, 0} in the outbox.
  void pack(int rank) {
    const std::array<std::int32_t, 2> numbers{rank, 1};
    std::memcpy(pinned_.get(), numbers.data(), kBytes);
    std::byte* box = link_.outbox();
    device_.to_device(box, pinned_.get(), kBytes);
    device::fold(device_, {box, kHalf}, 2, box, kHalf, Dtype::kInt32, Reduction::kSum);
    device::zero(device_, box + kHalf, kHalf);
    expect(box, rank, "the kernels");
  }

  void pass_round(Turn& turn) {
    if (turn.size() == 1) return;
    const Parcel send{(turn.rank() + 1) % turn.size(), 0, kBytes};
    const Parcel receive{(turn.rank() + turn.size() - 1) % turn.size(), 0, kBytes};
    link_.move(turn, device_, {&send, 1}, {&receive, 1});
    expect(link_.inbox(), receive.peer, "a trial exchange");
  }

 private:
  static constexpr std::size_t kBytes = 8;
  static constexpr std::ptrdiff_t kHalf = kBytes / 2;

  void expect(const std::byte* box, int rank, const char* what) {
    std::array<std::int32_t, 2> numbers{};
    device_.to_host(pinned_.get(), box, kBytes);
    device_.finish();
    std::memcpy(numbers.data(), pinned_.get(), kBytes);
    if (numbers != std::array{rank + 1, 0}) fail(what, " gave a wrong result");
  }

  Device& device_;
  Link& link_;
  device::Memory pinned_;
};

}  // namespace

void set_mpi_objection(device::Platform platform, std::string objection) {
  mpi_objections[std::to_underlying(platform)] = std::move(objection);
}

Choice* Choice::of(Communicator& communicator, const Caller& caller, Device& device) {
  const auto wanted = static_cast<Path>(settings.device_path.load());
  if (wanted == Path::kWhole) return nullptr;
  const std::size_t box_bytes = settings.device_buffer_bytes.load();
  std::shared_ptr<Choice>& choice = communicator.device_choice();
  if (!choice || choice->wanted_ != wanted || choice->box_bytes_ != box_bytes) {
    Caller opener = on_link(caller);
    opener.signature = mix(opener.signature, box_bytes);
    Turn turn(communicator, opener);
    turn.leave_out_of_stats();
    choice.reset();
    choice = std::make_shared<Choice>(turn, device, wanted, box_bytes);
  }
  return choice->link_ ? choice.get() : nullptr;
}

Choice::Choice(Turn& turn, Device& device, Path wanted, std::size_t box_bytes)
    : wanted_(wanted), box_bytes_(box_bytes), last_device_(&device), last_mark_(device.mark()) {
  meet(turn);
  const std::vector<Seat> seats = from_everyone(turn, seat_of(device));
  is_a_gpu_shared_ = sharers(seats, [](const Seat& seat) { return seat.device; }).has_value();
  for (const Path path : {Path::kNccl, Path::kIpc, Path::kMpi, Path::kHost}) {
    if (is_forced() && path != wanted) continue;
    std::optional<Trial> trial;
    std::string objection = objection_to(turn, [&] {
      if (!is_forced() && turn.size() == 1 && path != Path::kHost) fail("there is only one rank");
      if (path == Path::kNccl || path == Path::kIpc) {
        if (device.platform() != device::Platform::kCuda) fail("the device is not NVIDIA's");
        check_seats(path, seats);
      }
      link_ = make_link(path, device, round_up(box_bytes, kSlotAlignment));
      trial.emplace(device, *link_).pack(turn.rank());
    });
    if (objection.empty()) objection = objection_to(turn, [&] { link_->connect(turn, device); });
    if (objection.empty()) objection = objection_to(turn, [&] { trial->pass_round(turn); });
    if (objection.empty()) {
      path_ = path;
      return;
    }
    link_.reset();
    if (is_forced()) {
      fail("device_path is '", name_of(path), "', which cannot be used: ", objection,
           ". With 'auto', another path is taken");
    }
    objections_.emplace_back(path, std::move(objection));
  }
}

Choice::~Choice() {
  try {
    last_device_->wait_for(last_mark_);
    last_device_->enter();
    link_.reset();
    last_device_->leave();
  } catch (const std::exception&) {
    std::ignore = link_.release();  // the device has failed, and may still be using it
  }
}

void Choice::begin_use(Device& device) {
  if (&device == last_device_) return;
  if (!device.shares_memory_with(*last_device_)) {
    fail(
        "this rank has used the communicator on another of its GPUs; give each GPU its own with "
        "dup(), or set device_path='whole'");
  }
  last_device_->wait_for(last_mark_);
  last_device_ = &device;
}

Passage::~Passage() {
  try {
    choice_.end_use();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The device has failed, which XLA reports as soon as it uses the stream.
  }
}

std::size_t Passage::slot_bytes(std::size_t slots) const {
  const std::size_t bytes = round_down(link.box_bytes() / slots, kSlotAlignment);
  if (bytes == 0) fail("device_buffer_bytes must be at least ", slots * kSlotAlignment, " here");
  return bytes;
}

}  // namespace jaxmpi::links
