// Linear systems, determinants and functions of matrices. Where PyTorch raises an error for a singular matrix, a graph
// cannot, and its result is not finite.

#include "compose/linalg.h"

#include "compose/einsum.h"
#include "compose/orthogonal.h"
#include "compose/scan.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

Value transposed(Builder& b, Value x) { return b.swap_axes(x, -2, -1); }
Value main_diagonal(Builder& b, Value x) { return compose::diagonal(b, x, x.rank() - 2, x.rank() - 1, 0); }

Value over_last_axis(Builder& b, ReduceFn fn, Value x) {
  return b.squeeze(b.reduce(fn, x, {x.rank() - 1}), {x.rank() - 1});
}

/// LAPACK's `info`: the first step that failed, counted from 1, or else 0.
Value first_failure(Builder& b, Value failed) {
  const Value failures = b.build(CumSum{failed.rank() - 1}, {b.cast(failed, DType::i32)});
  const Value successes = over_last_axis(b, ReduceFn::sum, b.cast(b.equal(failures, 0), DType::i32));
  return b.mod(b.add(successes, 1), failed.dim(-1) + 1);
}

/// The results, followed by the `info` of eliminating the call's matrix.
Values with_info(Call& c, Values results) {
  results.push_back(first_failure(c.b, c.b.equal(compose::pivots(c.b, c.self()), 0)));
  return results;
}

/// The results, followed by the factors and the row exchanges of `a` as LAPACK gives them.
Values with_factorization(Builder& b, Values results, Value a) {
  const compose::Factorization lu = compose::factorize(b, a);
  results.insert(results.end(), {lu.factors, b.cast(b.add(lu.exchanges, 1), DType::i32)});
  return results;
}

Values lu_factors(Call& c) {
  check(c.flag("pivot"), "is only supported with pivoting");
  return with_factorization(c.b, {}, c.self());
}

/// From LAPACK's pivots, which count from 1.
Value permutation_of(Builder& b, Value factors, Value pivots) {
  check(factors.rank() >= 2, "needs a matrix, got {}", factors.type());
  return compose::permutation_matrix(b, b.sub(b.cast(pivots, DType::i64), 1), factors.dim(-2), factors.dtype());
}

/// P, L and U.
Values unpacked_factors(Builder& b, Value factors, Value pivots) {
  const Value permutation = permutation_of(b, factors, pivots);
  const Dim steps = min(factors.dim(-2), factors.dim(-1));
  const Value below = compose::triangle(b, b.slice(factors, -1, 0, steps), false, -1);
  return {permutation, b.add(below, compose::identity(b, factors.dtype(), factors.dim(-2), steps)),
          compose::triangle(b, b.slice(factors, -2, 0, steps), true)};
}

Argument lu(Call& c) {
  const Values packed = lu_factors(c);
  return unpacked_factors(c.b, packed[0], packed[1]);
}

Argument lu_unpack(Call& c) {
  Values parts = unpacked_factors(c.b, c.self(), c.tensor("LU_pivots"));
  const Value empty = c.b.full(c.self().dtype(), {0}, 0);
  if (!c.flag("unpack_pivots")) parts[0] = empty;
  if (!c.flag("unpack_data")) parts[1] = parts[2] = empty;
  return parts;
}

/// Solves `a x = rhs` from the factors of `a`, or the same with the adjoint of `a`.
Value solve_by_factors(Builder& b, Value factors, Value pivots, Value rhs, bool is_adjoint) {
  const Value permutation = permutation_of(b, factors, pivots);
  if (!is_adjoint) {
    const Value halfway = compose::solve_triangular(b, factors, b.matmul(transposed(b, permutation), rhs), false, true);
    return compose::solve_triangular(b, factors, halfway, true);
  }
  const Value turned = compose::adjoint(b, factors);
  const Value halfway = compose::solve_triangular(b, turned, rhs, false);
  return b.matmul(permutation, compose::solve_triangular(b, turned, halfway, true, true));
}

Argument lu_solve(Call& c) {
  const bool left = c.flag("left");
  const auto turned = [&](Value x) { return left ? x : compose::adjoint(c.b, x); };
  return turned(solve_by_factors(c.b, c.self(), c.tensor("pivots"), turned(c.tensor("B")), c.flag("adjoint") == left));
}

Values sign_and_log_determinant(Builder& b, Value a) {
  const Value pivots = compose::pivots(b, a);
  return {over_last_axis(b, ReduceFn::prod, sign_of(b, pivots)),
          over_last_axis(b, ReduceFn::sum, b.log(b.abs(pivots)))};
}

Argument log_determinant(Call& c) {
  const Values parts = sign_and_log_determinant(c.b, c.self());
  return c.b.add(c.b.log(parts[0]), c.b.cast(parts[1], parts[0].dtype()));
}

/// PyTorch takes the right-hand side for vectors if it has the shape of the matrices' rows.
bool holds_vectors(Builder& b, Value a, Value rhs) {
  if (rhs.rank() == 1 || rhs.rank() != a.rank() - 1) return rhs.rank() == 1;
  Condition same = equal(0, 0);
  for (int axis = 0; axis < rhs.rank(); ++axis) same = both(same, equal(rhs.dim(axis), a.dim(axis)));
  const Truth truth = b.prove(same);
  const bool vectors = truth == Truth::unknown ? rhs.dim(-2) != a.dim(-1) : truth == Truth::yes;
  b.require(vectors ? same : negation(same), "the right-hand side is read in one way at all sizes");
  return vectors;
}

Value solve_for_vectors(Builder& b, Value a, Value rhs) {
  const Value x = compose::solve(b, a, b.unsqueeze(rhs, rhs.rank())).x;
  return b.squeeze(x, {x.rank() - 1});
}

Value solve(Call& c) {
  Builder& b = c.b;
  const Value a = c.self();
  const Value rhs = c.tensor("B");
  if (!c.flag("left")) return transposed(b, compose::solve(b, transposed(b, a), transposed(b, rhs)).x);
  return holds_vectors(b, a, rhs) ? solve_for_vectors(b, a, rhs) : compose::solve(b, a, rhs).x;
}

Argument solve_triangular(Call& c) {
  const bool left = c.flag("left");
  const auto turned = [&](Value x) { return left ? x : transposed(c.b, x); };
  return turned(compose::solve_triangular(c.b, turned(c.self()), turned(c.tensor("B")), c.flag("upper") == left,
                                          c.flag("unitriangular")));
}

Argument triangular_solve(Call& c) {
  const Value a = c.tensor("A");
  const bool turns = c.flag("transpose");
  const Value x = compose::solve_triangular(c.b, turns ? transposed(c.b, a) : a, c.self(), c.flag("upper") != turns,
                                            c.flag("unitriangular"));
  return Values{x, c.b.expand(a, x.shape().with(x.rank() - 1, a.dim(-1)))};
}

/// Turns between a lower triangle and the one that the call names.
Value as_lower(Call& c, Value x) { return c.flag("upper") ? compose::adjoint(c.b, x) : x; }

Values cholesky(Call& c) {
  Builder& b = c.b;
  const Value lower = compose::cholesky(b, as_lower(c, c.self()));
  return {as_lower(c, lower), first_failure(b, b.logical_not(b.greater(b.real(main_diagonal(b, lower)), 0)))};
}

Value solve_factored(Call& c, Value factor, Value rhs) {
  const Value lower = as_lower(c, factor);
  const Value halfway = compose::solve_triangular(c.b, lower, rhs, false);
  return compose::solve_triangular(c.b, compose::adjoint(c.b, lower), halfway, true);
}

Argument cholesky_inverse(Call& c) {
  const Value factor = c.self();
  check(factor.rank() >= 2, "needs a matrix, got {}", factor.type());
  return solve_factored(c, factor, compose::identity(c.b, factor.dtype(), factor.dim(-1), factor.dim(-1)));
}

Argument tensor_inverse(Call& c) {
  const Shape shape = c.self().shape();
  const int64_t split = c.integer("ind");
  check(0 < split && split <= shape.rank(), "ind is {} for a tensor of rank {}", split, shape.rank());
  const Value matrix = c.b.reshape(c.self(), {shape.first(split).product(), shape.from(split).product()});
  return c.b.reshape(compose::invert(c.b, matrix).x, shape.from(split).followed_by(shape.first(split)));
}

Argument tensor_solve(Call& c) {
  Builder& b = c.b;
  const Value rhs = c.tensor("other");
  Ints order = axis_range(0, c.self().rank());
  check(rhs.rank() <= std::ssize(order), "{} does not fit {}", rhs.type(), c.self().type());
  for (const int64_t named : c.has("dims") ? c.integers("dims") : Ints()) {
    const int64_t axis = wrap_axis(named, std::ssize(order));
    std::erase(order, axis);
    order.push_back(axis);
  }
  const Value a = b.transpose(c.self(), order);
  const Shape unknowns = a.shape().from(rhs.rank());
  return b.reshape(solve_for_vectors(b, b.reshape(a, {rhs.shape().product(), unknowns.product()}), b.flatten(rhs)),
                   unknowns);
}

Argument vandermonde(Call& c) {
  Builder& b = c.b;
  const Value x = b.reshape(accumulated_self(c), c.self().shape().padded_to(1));
  const Value exponents = b.iota(c.optional_size("N").value_or(x.dim(-1)));
  const Value factors = b.select(b.equal(exponents, 0), 1, b.unsqueeze(x, x.rank()));
  const Value powers = compose::cumulative_product(b, factors, x.rank());
  return c.has("increasing") && !c.flag("increasing") ? b.flip(powers, {x.rank()}) : powers;
}

/// Rows are variables, and columns are observations.
Value covariance(Call& c, double correction) {
  Builder& b = c.b;
  const Value x = b.reshape(inexact_self(c), c.self().shape().padded_to(2));
  const auto weights_named = [&](std::string_view name) {
    return b.expand(c.has(name) ? c.operand(name, x.dtype()) : b.scalar(x.dtype(), 1), {x.dim(1)});
  };
  const auto sum = [&](Value terms) { return b.reduce(ReduceFn::sum, terms, {terms.rank() - 1}); };
  const Value weights = b.mul(weights_named("fweights"), weights_named("aweights"));
  const Value total = sum(weights);
  const Value centred = b.sub(x, b.div(sum(b.mul(x, weights)), total));
  const Value lost = b.div(b.mul(sum(b.mul(weights, weights_named("aweights"))), correction), total);
  const Value freedom = b.cast(b.max(b.real(b.sub(total, lost)), 0), x.dtype());
  const Value matrix = b.div(b.matmul(centred, compose::adjoint(b, b.mul(centred, weights))), freedom);
  if (x.dim(0) == 1) return b.reshape(matrix, {});
  b.require(not_equal(x.dim(0), 1), "there are several variables at all sizes");
  return matrix;
}

Argument correlation(Call& c) {
  Builder& b = c.b;
  const Value matrix = covariance(c, 1);
  if (matrix.rank() == 0) return b.div(matrix, matrix);
  const Value deviations = b.sqrt(main_diagonal(b, matrix));
  const Value ratios = b.div(b.div(matrix, b.unsqueeze(deviations, 1)), deviations);
  const auto clipped = [&](Value part) { return b.min(b.max(part, -1), 1); };
  return is_complex(ratios.dtype()) ? b.complex(clipped(b.real(ratios)), clipped(b.imag(ratios))) : clipped(ratios);
}

Argument qr(Call& c) {
  const std::string mode = c.has("mode") ? c.text("mode") : c.flag("some") ? "reduced" : "complete";
  check(mode == "reduced" || mode == "complete" || mode == "r", "there is no mode \"{}\"", mode);
  const auto [q, r] = compose::qr(c.b, c.self(), mode == "complete");
  return Values{mode == "r" ? c.b.full(r.dtype(), {0}, 0) : q, r};
}

Argument svd(Call& c) {
  const auto [left, values, right] = compose::svd(c.b, c.self(), c.flag("full_matrices"));
  return Values{left, values, transposed(c.b, right)};
}

/// The older op, which gives the right vectors as columns.
Argument plain_svd(Call& c) {
  check(c.flag("compute_uv"), "compute_uv=False is not supported; use torch.linalg.svdvals");
  const auto [left, values, right] = compose::svd(c.b, c.self(), !c.flag("some"));
  return Values{left, values, right};
}

/// Only the triangle that the call names is read.
Values eigen(Call& c) {
  Builder& b = c.b;
  const Value lower = c.text("UPLO") == "U" ? transposed(b, c.self()) : c.self();
  const Value whole = b.add(compose::triangle(b, lower, false), transposed(b, compose::triangle(b, lower, false, -1)));
  const auto [values, vectors] = compose::symmetric_eigen(b, whole);
  return {values, vectors};
}

struct PseudoInverse {
  Value matrix;
  Value rank;
};

/// Singular values count as zero up to `least`, and up to `share` of the largest.
PseudoInverse truncated_inverse(Builder& b, Value a, std::optional<double> share, double least = 0) {
  const auto [left, values, right] = compose::svd(b, a, false);
  const double epsilon = a.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23;
  const Value relative = share ? b.scalar(a.dtype(), *share)
                               : b.mul(b.scalar(a.dtype(), max(a.dim(-2), a.dim(-1))), least > 0 ? 0 : epsilon);
  const Value counts = b.greater(values, b.max(b.mul(b.slice(values, values.rank() - 1, 0, 1), relative), least));
  const Value gains = b.select(counts, b.div(1, values), 0);
  return {b.matmul(b.mul(right, b.unsqueeze(gains, gains.rank() - 1)), transposed(b, left)),
          over_last_axis(b, ReduceFn::sum, b.cast(counts, DType::i64))};
}

std::optional<double> optional_number(Call& c, std::string_view name) {
  return c.has(name) ? std::optional(c.number(name)) : std::nullopt;
}

Argument pseudo_inverse(Call& c) {
  check(!c.has("hermitian") || !c.flag("hermitian"), "hermitian=True is not supported; leave it out");
  const std::optional<double> share = optional_number(c, c.has("rcond") ? "rcond" : "rtol");
  return truncated_inverse(c.b, c.self(), share, optional_number(c, "atol").value_or(0)).matrix;
}

/// With PyTorch's default driver on a CPU, which leaves the residuals and the singular values empty.
Argument least_squares(Call& c) {
  Builder& b = c.b;
  check(!c.has("driver") || c.text("driver") == "gelsy", "only the driver \"gelsy\" is supported; leave it out");
  const Value rhs = c.tensor("b");
  const auto [inverse, rank] = truncated_inverse(b, c.self(), optional_number(c, "rcond"));
  const Value solution = holds_vectors(b, c.self(), rhs)
                             ? b.squeeze(b.matmul(inverse, b.unsqueeze(rhs, rhs.rank())), {inverse.rank() - 1})
                             : b.matmul(inverse, rhs);
  const Value empty = b.full(rhs.dtype(), {0}, 0);
  return Values{solution, empty, rank, empty};
}

Argument inverse(Call& c) { return compose::invert(c.b, c.self()).x; }
Argument determinant(Call& c) { return compose::determinant(c.b, c.self()); }
Argument signed_log_determinant(Call& c) { return sign_and_log_determinant(c.b, c.self()); }

constexpr AtenOp kOps[] = {
    {"inverse(self)", inverse},
    {"linalg_inv(A)", inverse},
    {"linalg_inv_ex(A, ~check_errors=False)",
     [](Call& c) -> Argument { return with_info(c, {compose::invert(c.b, c.self()).x}); }},
    {"linalg_solve(A, B, left=True)", [](Call& c) -> Argument { return solve(c); }},
    {"linalg_solve_ex(A, B, left=True, ~check_errors=False)",
     [](Call& c) -> Argument { return with_info(c, {solve(c)}); }},
    {"_linalg_solve_ex(A, B, left=True, ~check_errors=False)",
     [](Call& c) -> Argument { return with_info(c, with_factorization(c.b, {solve(c)}, c.self())); }},
    {"linalg_solve_triangular(self, B, upper, left=True, unitriangular=False)", solve_triangular},
    {"triangular_solve(self, A, upper=True, transpose=False, unitriangular=False)", triangular_solve},
    {"linalg_tensorinv(self, ind=2)", tensor_inverse},
    {"linalg_tensorsolve(self, other, dims=None)", tensor_solve},
    {"_linalg_check_errors(~info, ~api_name, ~is_matrix)", [](Call&) { return Argument(); }},

    {"cholesky|linalg_cholesky(self, upper=False)", [](Call& c) -> Argument { return cholesky(c)[0]; }},
    {"linalg_cholesky_ex(self, upper=False, ~check_errors=False)", [](Call& c) -> Argument { return cholesky(c); }},
    {"cholesky_solve(self, input2, upper=False)",
     [](Call& c) -> Argument { return solve_factored(c, c.tensor("input2"), c.self()); }},
    {"cholesky_inverse(self, upper=False)", cholesky_inverse},

    {"linalg_lu_factor(A, pivot=True)", [](Call& c) -> Argument { return lu_factors(c); }},
    {"linalg_lu_factor_ex(A, pivot=True, ~check_errors=False)",
     [](Call& c) -> Argument { return with_info(c, lu_factors(c)); }},
    {"linalg_lu(A, pivot=True)", lu},
    {"lu_unpack(LU_data, LU_pivots, unpack_data=True, unpack_pivots=True)", lu_unpack},
    {"linalg_lu_solve(LU, pivots, B, left=True, adjoint=False)", lu_solve},
    {"lu_solve(self, LU_data, LU_pivots)",
     [](Call& c) -> Argument {
       return solve_by_factors(c.b, c.tensor("LU_data"), c.tensor("LU_pivots"), c.self(), false);
     }},
    {"det(self)", determinant},
    {"linalg_det(A)", determinant},
    {"_linalg_det(A)",
     [](Call& c) -> Argument { return with_factorization(c.b, {compose::determinant(c.b, c.self())}, c.self()); }},
    {"slogdet(self)", signed_log_determinant},
    {"linalg_slogdet(A)", signed_log_determinant},
    {"_linalg_slogdet(A)",
     [](Call& c) -> Argument { return with_factorization(c.b, sign_and_log_determinant(c.b, c.self()), c.self()); }},
    {"logdet(self)", log_determinant},
    {"linalg_svd(A, full_matrices=True, ~driver=None)", svd},
    {"_linalg_svd(A, full_matrices=False, ~compute_uv=True, ~driver=None)", svd},
    {"svd(self, some=True, compute_uv=True)", plain_svd},
    {"linalg_qr(A, mode='reduced')", qr},
    {"qr(self, some=True)", qr},
    {"linalg_eigh(self, UPLO='L')", [](Call& c) -> Argument { return eigen(c); }},
    {"_linalg_eigh(A, UPLO='L', ~compute_v=True)", [](Call& c) -> Argument { return eigen(c); }},
    {"linalg_eigvalsh(self, UPLO='L')", [](Call& c) -> Argument { return eigen(c)[0]; }},
    {"linalg_pinv(self, rcond, hermitian=False)", pseudo_inverse},
    {"linalg_pinv(self, hermitian:bool=False, atol=None, rtol=None)", pseudo_inverse},
    {"pinverse(self, rcond=1e-15)", pseudo_inverse},
    {"linalg_lstsq(self, b, rcond=None, driver=None)", least_squares},
    {"linalg_svdvals(A, ~driver=None)", [](Call& c) -> Argument { return compose::singular_values(c.b, c.self()); }},

    {"matrix_power|linalg_matrix_power(self, n)",
     [](Call& c) -> Argument { return compose::matrix_power(c.b, c.self(), c.integer("n")); }},
    {"matrix_exp|linalg_matrix_exp(self)", [](Call& c) -> Argument { return compose::matrix_exp(c.b, c.self()); }},
    {"vander(x, N=None, increasing=False)", vandermonde},
    {"linalg_vander(x, N=None)", vandermonde},
    {"cov(self, correction=1, fweights=None, aweights=None)",
     [](Call& c) -> Argument { return covariance(c, c.number("correction")); }},
    {"corrcoef(self)", correlation},
};

}  // namespace

Family linalg_ops() { return {"Linear algebra", kOps}; }

}  // namespace transom::torch
