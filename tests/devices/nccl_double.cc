// Stands in for libnccl.so.2. Messages are files in a folder of the test's, DOUBLES. A group
// runs in its stream's order, and ends only when its peers have taken part.
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "cuda_double.h"
#include "device/nccl_library.h"

using namespace jaxmpi::nccl;
using namespace doubles;

struct jaxmpi::nccl::OpaqueComm {
  std::string prefix;
  int size;
  int rank;
  int gpu;
  std::map<std::pair<int, int>, int> counts{};  // of the messages from one rank to another

  std::string next_file(int from, int to) {
    return prefix + "-" + std::to_string(from) + "-" + std::to_string(to) + "-" +
           std::to_string(counts[{from, to}]++);
  }
};

namespace {

constexpr int kSystemError = 2;
constexpr int kInvalidUsage = 5;

void await(const std::string& file, bool exists) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (std::filesystem::exists(file) != exists) {
    if (std::chrono::steady_clock::now() > deadline) abort_with("NCCL hangs on " + file);
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void put(const std::string& file, const void* data, std::size_t bytes) {
  std::ofstream(file + ".part").write(static_cast<const char*>(data), bytes);
  std::filesystem::rename(file + ".part", file);
}

void take(const std::string& file, void* data, std::size_t bytes) {
  await(file, true);
  if (std::filesystem::file_size(file) != bytes)
    abort_with("a send and its receive differ in size");
  std::ifstream(file).read(static_cast<char*>(data), bytes);
  std::filesystem::remove(file);
}

template <class T>
std::vector<std::vector<T>> from_all(Comm comm, const T* ours, std::size_t count) {
  std::vector all(comm->size, std::vector<T>(count));
  for (int to = 0; to < comm->size; ++to) {
    OpaqueComm ahead = *comm;
    put((to == comm->rank ? ahead : *comm).next_file(comm->rank, to), ours, count * sizeof(T));
  }
  for (int from = 0; from < comm->size; ++from) {
    take(comm->next_file(from, comm->rank), all[from].data(), count * sizeof(T));
  }
  return all;
}

template <class T>
void sum(Comm comm, const void* input, void* output, std::size_t count) {
  const auto all = from_all(comm, reinterpret_cast<T*>(behind(input, count * sizeof(T))), count);
  auto* result = reinterpret_cast<T*>(behind(output, count * sizeof(T)));
  for (std::size_t index = 0; index < count; ++index) {
    result[index] = all[0][index];
    for (int rank = 1; rank < comm->size; ++rank) result[index] += all[rank][index];
  }
}

struct Message {
  Comm comm;
  const void* data;
  std::size_t bytes;
  int peer;
};

struct Group {
  Stream stream = nullptr;
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<std::function<void()>> sums;

  void operator()() const {
    std::vector<std::string> sent;
    for (const auto& [comm, data, bytes, peer] : sends) {
      put(sent.emplace_back(comm->next_file(comm->rank, peer)), behind(data, bytes), bytes);
    }
    for (const auto& [comm, data, bytes, peer] : receives) {
      take(comm->next_file(peer, comm->rank), behind(data, bytes), bytes);
    }
    for (const std::string& file : sent) await(file, false);
    for (const auto& one : sums) one();
  }
};

thread_local Group group;
thread_local bool is_in_group = false;

bool join_group(Comm comm, Stream stream) {
  group.stream = stream;
  return is_in_group && comm->gpu == current_gpu();
}

int add(std::vector<Message>& list, Message message, int type, Stream stream) {
  const bool is_peer = message.peer >= 0 && message.peer < message.comm->size;
  if (!join_group(message.comm, stream) || type != kUint8 || !is_peer) return kInvalidUsage;
  list.push_back(message);
  return 0;
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int code) {
  return code == kSystemError ? "unhandled system error" : "invalid usage";
}

int ncclGetUniqueId(UniqueId* id) {
  static int made = 0;
  if (is_told_to_fail(__func__)) return kSystemError;
  std::snprintf(id->data(), id->size(), "nccl-%d-%d", getpid(), made++);
  return 0;
}

int ncclCommInitRank(Comm* comm, int size, UniqueId id, int rank) {
  const std::string prefix = std::getenv("DOUBLES") + ("/" + std::string(id.data()));
  *comm = new OpaqueComm{prefix, size, rank, current_gpu()};
  const char* host = std::getenv("NCCL_HOSTID");
  const std::size_t seat = std::hash<std::string>{}(host != nullptr ? host : "") + (*comm)->gpu;
  const auto seats = from_all(*comm, &seat, 1);
  if (std::ssize(std::set(seats.begin(), seats.end())) != size) return kInvalidUsage;
  return is_told_to_fail(__func__) ? kSystemError : 0;
}

int ncclCommDestroy(Comm comm) {
  delete comm;
  return 0;
}

int ncclCommGetAsyncError(Comm /*comm*/, int* error) { return *error = 0; }

int ncclGroupStart() {
  group = {};
  return std::exchange(is_in_group, true) ? kInvalidUsage : 0;
}

int ncclGroupEnd() {
  if (group.stream != nullptr) enqueue(group.stream, group);
  return std::exchange(is_in_group, false) ? 0 : kInvalidUsage;
}

int ncclSend(const void* data, std::size_t count, int type, int peer, Comm comm, Stream stream) {
  return add(group.sends, {comm, data, count, peer}, type, stream);
}

int ncclRecv(void* data, std::size_t count, int type, int peer, Comm comm, Stream stream) {
  return add(group.receives, {comm, data, count, peer}, type, stream);
}

int ncclAllReduce(const void* input, void* output, std::size_t count, int type, int op, Comm comm,
                  Stream stream) {
  const std::map sums = {std::pair{kInt32, &sum<std::uint32_t>},
                         {kInt64, &sum<std::uint64_t>},
                         {kFloat32, &sum<float>},
                         {kFloat64, &sum<double>}};
  if (!join_group(comm, stream) || op != kSum || !sums.contains(type)) return kInvalidUsage;
  group.sums.emplace_back([=, typed = sums.at(type)] { typed(comm, input, output, count); });
  return 0;
}
}
