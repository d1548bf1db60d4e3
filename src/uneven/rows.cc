#include "uneven/rows.h"

#include <algorithm>
#include <vector>

#include "transport/exchange.h"

namespace jaxmpi {
namespace {

// Each copies a range of the bytes of the rows that start at `first`.
void read(const Column& column, const RowIndex* order, std::size_t first, Range bytes,
          std::byte* to) {
  if (order != nullptr) {
    return gather_rows(column.input, column.row_bytes, order + first, bytes, to);
  }
  std::copy_n(column.input + first * column.row_bytes + bytes.begin, bytes.size(), to);
}

void write(const Column& column, const RowIndex* order, std::size_t first, Range bytes,
           const std::byte* from) {
  if (order != nullptr) {
    return scatter_rows(column.output, column.row_bytes, order + first, bytes, from);
  }
  std::copy_n(from, bytes.size(), column.output + first * column.row_bytes + bytes.begin);
}

// A message holds its rows of the first column, then those of the second, and so on.
class RowPacker final : public Packer {
 public:
  RowPacker(Columns columns, const Shares& from, const Shares& to, bool is_on_one_node)
      : columns_(columns),
        from_(from),
        to_(to),
        keeps_in_step_(is_on_one_node && from.order != nullptr && !from.others.empty()) {}

  void pack(std::size_t send, std::size_t offset, std::span<std::byte> piece) override {
    const Range rows = from_.others[send].rows;
    for_each_column(rows, offset, piece, [&](const Column& column, Range bytes, std::byte* to) {
      if (keeps_in_step_ && send == 0) {
        const auto own_row = [&](std::size_t at) {
          return at / column.row_bytes * from_.own.size() / rows.size();
        };
        keep(column, {own_row(bytes.begin), own_row(bytes.end)});
      }
      read(column, from_.order, rows.begin, bytes, to);
    });
  }

  void unpack(std::size_t receive, std::size_t offset, std::span<const std::byte> piece) override {
    const Range rows = to_.others[receive].rows;
    for_each_column(rows, offset, piece,
                    [&](const Column& column, Range bytes, const std::byte* from) {
                      write(column, to_.order, rows.begin, bytes, from);
                    });
  }

  const std::byte* sent_from(std::size_t send) const override {
    if (columns_.size() != 1 || from_.order != nullptr) return nullptr;
    return columns_[0].input + from_.others[send].rows.begin * columns_[0].row_bytes;
  }

  std::byte* received_at(std::size_t receive) const override {
    if (columns_.size() != 1 || to_.order != nullptr) return nullptr;
    return columns_[0].output + to_.others[receive].rows.begin * columns_[0].row_bytes;
  }

  void meanwhile() override {
    if (keeps_in_step_) return;
    for (const Column& column : columns_) keep(column, {0, from_.own.size()});
  }

 private:
  // Copies some of the rows that stay on this rank.
  void keep(const Column& column, Range rows) const {
    const Range bytes{0, rows.size() * column.row_bytes};
    const std::size_t from = from_.own.begin + rows.begin;
    const std::size_t to = to_.own.begin + rows.begin;
    if (to_.order == nullptr) {
      read(column, from_.order, from, bytes, column.output + to * column.row_bytes);
    } else {
      write(column, to_.order, to, bytes, column.input + from * column.row_bytes);
    }
  }

  template <class Byte, class Visit>
  void for_each_column(Range rows, std::size_t offset, std::span<Byte> piece, Visit visit) const {
    for (auto column = columns_.begin(); !piece.empty(); ++column) {
      const std::size_t column_bytes = rows.size() * column->row_bytes;
      if (offset >= column_bytes) {
        offset -= column_bytes;
        continue;
      }
      const Range bytes{offset, std::min(column_bytes, offset + piece.size())};
      visit(*column, bytes, piece.data());
      piece = piece.subspan(bytes.size());
      offset = 0;
    }
  }

  Columns columns_;
  const Shares& from_;
  const Shares& to_;
  // Rows that stay lie among those that leave. Copied at the pace of the first message, they leave
  // its rows in cache. Between nodes, it is better to copy them while the messages travel.
  bool keeps_in_step_;
};

}  // namespace

void move_rows(Turn& turn, Columns columns, const Shares& from, const Shares& to) {
  std::size_t row_bytes = 0;
  for (const Column& column : columns) row_bytes += column.row_bytes;
  std::vector<Transfer> transfers;
  transfers.reserve(from.others.size() + to.others.size());
  for (const Shares* side : {&from, &to}) {
    for (const auto& [peer, rows] : side->others) {
      transfers.push_back({peer, rows.size() * row_bytes});
    }
  }
  RowPacker packer(columns, from, to, turn.communicator().topology().node_count() == 1);
  const std::span<const Transfer> all(transfers);
  exchange(turn, all.first(from.others.size()), all.last(to.others.size()), packer);
}

void zero_rows(Columns columns, Range rows) {
  for (const Column& column : columns) {
    std::fill_n(column.output + rows.begin * column.row_bytes, rows.size() * column.row_bytes,
                std::byte{0});
  }
}

}  // namespace jaxmpi
