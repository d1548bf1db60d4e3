// What is called where. Compiled programs hold only a number for a place, so that moving a line of
// source does not change them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace jaxmpi {

using SiteIndex = std::uint32_t;

// `where` is like "demo.py:14".
void name_place(std::int64_t place, std::string where);

SiteIndex site_index(std::string_view what, std::int64_t place);

struct Site {
  std::string what;
  std::string where;  // empty if this job did not trace the program

  std::string text() const { return where.empty() ? what : what + " at " + where; }
};

Site site_at(SiteIndex index);

}  // namespace jaxmpi
