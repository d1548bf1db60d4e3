// Turns plain values, strings, vectors and structs of them into bytes, and back.
// A struct that is not plain lists its members in `fields()`.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace jaxmpi::wire {

template <class T>
void put(std::string& bytes, const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (requires { value.size(); }) {
    put(bytes, std::uint64_t{value.size()});
    for (const auto& element : value) put(bytes, element);
  } else {
    std::apply([&](const auto&... field) { (put(bytes, field), ...); },
               const_cast<T&>(value).fields());
  }
}

template <class T>
void take(std::string_view& bytes, T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else if constexpr (requires { value.size(); }) {
    std::uint64_t size = 0;
    take(bytes, size);
    value.resize(size);
    for (auto& element : value) take(bytes, element);
  } else {
    std::apply([&](auto&... field) { (take(bytes, field), ...); }, value.fields());
  }
}

template <class T>
T take(std::string_view& bytes) {
  T value{};
  take(bytes, value);
  return value;
}

}  // namespace jaxmpi::wire
