// Compiled programs describe their plans in attributes. This keeps what is built from them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "bindings/handler.h"

namespace jaxmpi::bindings {

// What `build(call)` gave for this call's signature, attributes and rank. It stays valid until this
// thread's next look-up. Each thread has a cache of its own, so a look-up takes no lock.
template <class Built, class Build>
Built& cached_plan(const Call& call, Build build) {
  constexpr std::size_t kMostPlans = 256;
  struct Entry {
    std::vector<std::int64_t> attributes;
    std::unique_ptr<Built> built;
  };
  thread_local std::unordered_map<std::uint64_t, Entry> entries;

  const std::uint64_t key = mix(call.caller.signature, call.communicator.rank());
  const auto found = entries.find(key);
  if (found != entries.end() && std::ranges::equal(found->second.attributes, call.attributes)) {
    return *found->second.built;
  }
  if (entries.size() == kMostPlans) entries.clear();
  Entry entry{{call.attributes.begin(), call.attributes.end()},
              std::unique_ptr<Built>(new Built(build(call)))};
  return *entries.insert_or_assign(key, std::move(entry)).first->second.built;
}

}  // namespace jaxmpi::bindings
