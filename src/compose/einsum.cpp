#include "compose/einsum.h"

#include <algorithm>
#include <string>

#include "support/text.h"

namespace transom::compose {
namespace {

/// One character for each axis. The axes under an ellipsis get characters that sort before any letter.
using Labels = std::string;

struct Labelled {
  Value value;
  Labels labels;

  Dim size_of(char label) const { return value.dim(static_cast<int64_t>(labels.find(label))); }
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <class Predicate>
Labels those_of(Labels labels, const Predicate& keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

Labels ellipsis_labels(int64_t count) {
  Labels labels;
  for (int64_t i = count; i > 0; --i) labels.push_back(static_cast<char>('A' - i));
  return labels;
}

Labels expand_term(std::string_view term, int64_t ellipsis_rank) {
  const std::vector<std::string_view> parts = split(term, "...");
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  check(parts.size() <= 2 && std::ranges::all_of(join(parts, ""), is_letter), "\"{}\" is not an einsum term", term);
  return join(parts, ellipsis_labels(ellipsis_rank));
}

Value arranged(Builder& b, const Labelled& x, const Labels& order) {
  Ints perm;
  for (const char label : order) perm.push_back(static_cast<int64_t>(x.labels.find(label)));
  return b.transpose(x.value, perm);
}

Labelled without_repeats(Builder& b, Labelled x) {
  for (const char label : Labels(x.labels)) {
    const size_t first = x.labels.find(label);
    const size_t last = x.labels.rfind(label);
    if (first == last) continue;
    x.value = diagonal(b, x.value, static_cast<int64_t>(first), static_cast<int64_t>(last), 0);
    x.labels.erase(last, 1).erase(first, 1).push_back(label);
  }
  return x;
}

Labelled summed_to(Builder& b, const Labelled& x, const Labels& needed) {
  Ints axes = axis_range(0, x.value.rank());
  std::erase_if(axes, [&](int64_t axis) { return has(needed, x.labels[axis]); });
  if (axes.empty()) return x;
  return {b.squeeze(b.reduce(ReduceFn::sum, x.value, axes), axes),
          those_of(x.labels, [&](char c) { return has(needed, c); })};
}

Shape sizes_of(const Labelled& x, const Labels& labels) {
  Shape sizes;
  for (const char label : labels) sizes.push_back(x.size_of(label));
  return sizes;
}

Labelled contract(Builder& b, Labelled x, Labelled y, const Labels& needed) {
  // An axis of size 1 broadcasts, which is the same as the operand not having it.
  const auto shared = [](const Labelled& own, const Labelled& other) {
    return those_of(other.labels,
                    [&](char c) { return has(own.labels, c) && (own.size_of(c) != 1 || other.size_of(c) == 1); });
  };
  const auto kept = [&](const Labelled& own, const Labelled& other) {
    return those_of(needed, [&](char c) { return !has(other.labels, c); }) + shared(own, other);
  };
  x = summed_to(b, x, kept(x, y));
  y = summed_to(b, y, kept(y, x));
  x = summed_to(b, x, needed + y.labels);

  const Labels batch = those_of(x.labels, [&](char c) { return has(y.labels, c) && has(needed, c); });
  const Labels inner = those_of(x.labels, [&](char c) { return has(y.labels, c) && !has(needed, c); });
  const Labels rows = those_of(x.labels, [&](char c) { return !has(y.labels, c); });
  const Labels columns = those_of(y.labels, [&](char c) { return !has(x.labels, c); });
  const auto as_matrices = [&](const Labelled& z, const Labels& first, const Labels& second) {
    return b.reshape(arranged(b, z, batch + first + second),
                     sizes_of(z, batch).followed_by({sizes_of(z, first).product(), sizes_of(z, second).product()}));
  };
  const Value left = as_matrices(x, rows, inner);
  const Value right = as_matrices(y, inner, columns);
  const Value product = inner.empty() ? b.mul(left, right) : b.matmul(left, right);
  const Shape shape =
      product.shape().first(std::ssize(batch)).followed_by(sizes_of(x, rows)).followed_by(sizes_of(y, columns));
  return {b.reshape(product, shape), batch + rows + columns};
}

}  // namespace

Value diagonal(Builder& b, Value x, int64_t first_axis, int64_t second_axis, int64_t offset) {
  check(first_axis != second_axis, "a diagonal needs two different axes");
  const Dim rows = x.dim(first_axis);
  const Dim columns = x.dim(second_axis);
  const Dim count = max(min(rows + std::min<int64_t>(offset, 0), columns - std::max<int64_t>(offset, 0)), 0);
  const Value last = b.move_axis(b.move_axis(x, first_axis, -1), second_axis - (second_axis > first_axis ? 1 : 0), -1);
  const Value flat = b.reshape(last, last.shape().first(x.rank() - 2).followed_by({rows * columns}));
  return b.gather(flat, b.add(b.mul(b.iota(count), columns + 1), offset >= 0 ? Dim(offset) : -Dim(offset) * columns),
                  x.rank() - 2);
}

Value einsum(Builder& b, std::string_view equation, const Values& operands) {
  const std::string compact = replace_all(equation, " ", "");
  const std::vector<std::string_view> sides = split(compact, "->");
  const std::vector<std::string_view> terms = split(sides[0], ",");
  check(sides.size() <= 2 && terms.size() == operands.size(), "\"{}\" does not fit {} operands", equation,
        operands.size());

  std::vector<Labelled> factors;
  Labels all;
  int64_t ellipsis_rank = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int64_t unnamed = operands[i].rank() - std::ssize(expand_term(terms[i], 0));
    const Labels labels = expand_term(terms[i], unnamed);
    check(std::ssize(labels) == operands[i].rank(), "\"{}\" does not fit {}", terms[i], operands[i].type());
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    all += labels;
    factors.push_back(without_repeats(b, {operands[i], labels}));
  }
  Labels once = those_of(all, [&](char c) { return c >= 'A' && std::ranges::count(all, c) == 1; });
  std::ranges::sort(once);
  const Labels output =
      sides.size() == 2 ? expand_term(sides[1], ellipsis_rank) : ellipsis_labels(ellipsis_rank) + once;
  const auto is_valid = [&](char c) { return has(all, c) && std::ranges::count(output, c) == 1; };
  check(std::ranges::all_of(output, is_valid), "the result of \"{}\" has an unknown or repeated axis", equation);

  Labelled result = factors[0];
  for (size_t i = 1; i < factors.size(); ++i) {
    Labels needed = output;
    for (size_t later = i + 1; later < factors.size(); ++later) needed += factors[later].labels;
    result = contract(b, result, factors[i], needed);
  }
  return arranged(b, summed_to(b, result, output), output);
}

}  // namespace transom::compose
