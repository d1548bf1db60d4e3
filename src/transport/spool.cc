#include "transport/spool.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/random.h"

namespace jaxmpi::spool {
namespace {

std::string title_of(const Name& name) { return "jaxmpi-" + std::to_string(name.number); }

#ifdef __linux__
int create_file(const Name& name) {
  const int file = memfd_create(title_of(name).c_str(), MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, kBytes) == 0) return file;
  close(file);
  return -1;
}

std::byte* map_file(int file) {
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, kBytes, MADV_DONTDUMP);
  return static_cast<std::byte*>(memory);
}

// A page that the system refused at its first use would end the process.
bool reserve(int file, std::size_t begin, std::size_t end) {
  return fallocate(file, 0, static_cast<off_t>(begin), static_cast<off_t>(end - begin)) == 0;
}
#else
int create_file(const Name&) { return -1; }
std::byte* map_file(int) { return nullptr; }
bool reserve(int, std::size_t, std::size_t) { return false; }
#endif

std::byte* map_theirs(const Name& name) {
  const std::string path =
      "/proc/" + std::to_string(name.process) + "/fd/" + std::to_string(name.file);
  std::array<char, 64> target{};
  if (readlink(path.c_str(), target.data(), target.size() - 1) < 0) return nullptr;
  if (!std::string_view(target.data()).contains(title_of(name))) return nullptr;
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  std::byte* memory = map_file(file);
  close(file);
  return memory;
}

struct Spools {
  Spools() {
    name.file = create_file(name);
    ours = map_file(name.file);
    opened[name.number] = ours;
  }

  struct Extent {
    std::size_t begin;
    std::size_t end;
  };

  Name name{getpid(), -1, random_number()};
  std::byte* ours;
  std::mutex mutex;
  std::map<std::uint64_t, std::byte*> opened;
  std::vector<Extent> blocks;  // in order; the holds on some may have ended
  std::size_t reserved = 0;
};

Spools& spools() {
  static Spools& made = *new Spools;  // never freed: threads may outlive static objects
  return made;
}

}  // namespace

Name our_name() { return spools().name; }

std::byte* open(const Name& name) {
  const std::lock_guard lock(spools().mutex);
  std::byte*& memory = spools().opened[name.number];
  if (memory == nullptr) memory = map_theirs(name);
  return memory;
}

// The first gap that fits, so that few pages are ever used.
Block Block::allocate(std::size_t bytes) {
  Spools& all = spools();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.blocks, [&](Spools::Extent block) {
    const auto* head = reinterpret_cast<const Head*>(all.ours + block.begin);
    return head->holds.load(std::memory_order_acquire) == 0;
  });
  const std::size_t size = sizeof(Head) + round_up(bytes, sizeof(Head));
  std::size_t begin = 0;
  auto next = all.blocks.begin();
  for (; next != all.blocks.end() && next->begin < begin + size; ++next) begin = next->end;

  const std::size_t end = begin + size;
  if (all.ours == nullptr || all.blocks.size() == kMostBlocks || end > kBytes) return {};
  if (end > all.reserved) {
    if (!reserve(all.name.file, all.reserved, end)) return {};
    all.reserved = end;
  }
  all.blocks.insert(next, {begin, end});
  Block block = take_over(all.ours, begin);
  block.head_->holds.store(1, std::memory_order_relaxed);
  return block;
}

Block::Place Block::share() const {
  head_->holds.fetch_add(1, std::memory_order_relaxed);
  return reinterpret_cast<std::byte*>(head_.get()) - spools().ours;
}

Block Block::take_over(std::byte* spool, Place place) {
  Block block;
  block.head_.reset(reinterpret_cast<Head*>(spool + place));
  return block;
}

}  // namespace jaxmpi::spool
