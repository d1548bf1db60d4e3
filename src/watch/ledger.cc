#include "watch/ledger.h"

#include <deque>
#include <set>

namespace jaxmpi {
namespace {

struct Books {
  std::mutex mutex;  // also guards the shape of every ledger's map
  std::set<const Ledger*> open;
  std::map<SiteIndex, Totals> closed;
  std::deque<Event> timeline;
  std::size_t capacity = 0;
};

Books& books = *new Books;  // never freed: other threads may outlive static objects

}  // namespace

void Ledger::Account::add_to(std::map<SiteIndex, Totals>& totals) const {
  Totals& sum = totals[site_];
  const std::uint64_t calls = calls_.get();
  sum.calls += calls;
  sum.bytes += calls * bytes_;
  sum.ticks += ticks_.get();
  sum.waiting_ticks += waiting_ticks_.get();
}

Ledger::Ledger() {
  const std::lock_guard lock(books.mutex);
  books.open.insert(this);
}

Ledger::~Ledger() {
  const std::lock_guard lock(books.mutex);
  for (const auto& [key, account] : accounts_) account.add_to(books.closed);
  books.open.erase(this);
}

Ledger::Account& Ledger::find(std::uint64_t key, const Caller& caller) {
  auto found = accounts_.find(key);
  if (found == accounts_.end()) {
    const SiteIndex site = site_index(caller.what, caller.place);
    const std::lock_guard lock(books.mutex);
    found = accounts_.try_emplace(key, site, caller.bytes).first;
  }
  return found->second;
}

std::map<SiteIndex, Totals> Ledger::totals() {
  const std::lock_guard lock(books.mutex);
  std::map<SiteIndex, Totals> totals = books.closed;
  for (const Ledger* ledger : books.open) {
    for (const auto& [key, account] : ledger->accounts_) account.add_to(totals);
  }
  return totals;
}

void Ledger::start_timeline(std::size_t capacity) {
  const std::lock_guard lock(books.mutex);
  books.timeline.clear();
  books.capacity = capacity;
  is_tracing = capacity != 0;
}

void Ledger::trace(const Event& event) {
  const std::lock_guard lock(books.mutex);
  books.timeline.push_back(event);
  if (books.timeline.size() > books.capacity) books.timeline.pop_front();
}

std::vector<Event> Ledger::timeline() {
  const std::lock_guard lock(books.mutex);
  return {books.timeline.begin(), books.timeline.end()};
}

}  // namespace jaxmpi
