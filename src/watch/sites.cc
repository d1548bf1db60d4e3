#include "watch/sites.h"

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace jaxmpi {
namespace {

struct Table {
  using Indices = std::map<std::pair<std::string, std::int64_t>, SiteIndex>;

  std::mutex mutex;
  std::unordered_map<std::int64_t, std::string> places;
  Indices indices;
  std::vector<Indices::const_iterator> sites;
};

Table& table = *new Table;  // never freed: other threads may outlive static objects

}  // namespace

void name_place(std::int64_t place, std::string where) {
  const std::lock_guard lock(table.mutex);
  table.places[place] = std::move(where);
}

SiteIndex site_index(std::string_view what, std::int64_t place) {
  const std::lock_guard lock(table.mutex);
  const auto [site, is_new] =
      table.indices.try_emplace({std::string(what), place}, table.sites.size());
  if (is_new) table.sites.emplace_back(site);
  return site->second;
}

Site site_at(SiteIndex index) {
  const std::lock_guard lock(table.mutex);
  const auto& [what, place] = table.sites.at(index)->first;
  const auto found = table.places.find(place);
  return {what, found == table.places.end() ? "" : found->second};
}

}  // namespace jaxmpi
