#include "watch/post.h"

namespace jaxmpi {
namespace {

// A note travels in frames of bounded size, because a status, and so a length, cannot be read.
constexpr std::size_t kFrameBytes = 16 << 10U;
constexpr int kTag = 0;

struct FrameHeader {
  std::int32_t from;
  std::uint16_t bytes;
  Topic topic;
  bool is_last;
};

}  // namespace

void Post::send_bytes(int to, Topic topic, std::string_view bytes) {
  do {
    const std::string_view part = bytes.substr(0, kFrameBytes);
    bytes.remove_prefix(part.size());
    Frame& frame = outgoing_.emplace_back();
    wire::put(frame.bytes,
              FrameHeader{rank_, static_cast<std::uint16_t>(part.size()), topic, bytes.empty()});
    frame.bytes += part;
    mpi::library().isend(frame.bytes.data(), static_cast<int>(frame.bytes.size()),
                         mpi::library().byte(), to, kTag, communicator_, frame.request.start());
  } while (!bytes.empty());
}

std::optional<Note> Post::receive() {
  incoming_.resize(sizeof(FrameHeader) + kFrameBytes);
  while (listener_.poll(std::as_writable_bytes(std::span(incoming_)), kTag, communicator_)) {
    std::string_view bytes = incoming_;
    const auto header = wire::take<FrameHeader>(bytes);
    unfinished_[header.from] += bytes.substr(0, header.bytes);
    if (header.is_last) {
      return Note{header.from, header.topic, std::move(unfinished_.extract(header.from).mapped())};
    }
  }
  return std::nullopt;
}

bool Post::is_flushed() {
  outgoing_.remove_if([](Frame& frame) { return frame.request.done(); });
  return outgoing_.empty();
}

}  // namespace jaxmpi
