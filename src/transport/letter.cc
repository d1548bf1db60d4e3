#include "transport/letter.h"

#include <format>

#include "base/error.h"
#include "base/hash.h"

namespace jaxmpi {

Contents Contents::of(const Payload& payload, Channel channel) {
  std::uint64_t hash = 0;
  for (const Leaf& leaf : payload.leaves())
    hash = mix(hash, leaf.bytes * 32 + index_of(leaf.dtype));
  const Dtype first = payload.leaves().empty() ? Dtype::kUint8 : payload.leaves()[0].dtype;
  return {static_cast<std::uint32_t>(hash), static_cast<std::uint16_t>(payload.leaves().size()),
          first, channel};
}

void Header::refuse(const Payload& like) const {
  const auto describe = [](Contents of, std::size_t bytes) {
    if (of.leaf_count != 1) return std::format("{} arrays, {} bytes in all", of.leaf_count, bytes);
    return std::format("{} elements of {}", bytes / size_of(of.first_dtype),
                       name_of(of.first_dtype));
  };
  fail("the message from rank ", source, " differs from `like` in size or dtype: it holds ",
       describe(contents, envelope.bytes), ", and `like` has ",
       describe(Contents::of(like, contents.channel), like.bytes()));
}

}  // namespace jaxmpi
