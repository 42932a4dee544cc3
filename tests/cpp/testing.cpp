#include "testing.h"

#include <algorithm>
#include <cmath>

#include "ir/print.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "tensor/cast.h"

namespace transom::testing {

Tensor Random::tensor(DType dtype, Ints shape) {
  if (is_complex(dtype)) {
    shape.push_back(2);
    return from_real_pairs(tensor(real_dtype(dtype), shape));
  }
  std::vector<double> values(element_count(shape));
  for (double& value : values)
    value = is_float(dtype) ? static_cast<double>(between(-999'999, 999'999)) / 500'001
                            : static_cast<double>(between(0, 2));
  return tensor_of(dtype, shape, values);
}

Tensors inputs_for(const Graph& graph, int64_t size, uint64_t seed) {
  Bindings sizes;
  for (const Dim& symbol : input_symbols(graph))
    sizes.bind(symbol, std::clamp(size++, symbol.range().lowest, symbol.range().highest));
  Random random(seed);
  Tensors inputs;
  for (const Value input : graph.inputs())
    inputs.push_back(random.tensor(input.dtype(), sizes.evaluate(input.shape())));
  return inputs;
}

std::vector<double> doubles_of(const Tensor& tensor) {
  return to_doubles(is_complex(tensor.dtype()) ? as_real_pairs(tensor) : tensor);
}

::testing::AssertionResult are_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  const std::vector<double> got = doubles_of(actual);
  const std::vector<double> wanted = doubles_of(expected);
  if (actual.shape() != expected.shape())
    return ::testing::AssertionFailure() << Type::of(actual).str() << " is not " << Type::of(expected).str();
  double scale = 1;
  for (const double value : wanted) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i])) ||
        std::abs(got[i] - wanted[i]) <= tolerance * scale)
      continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << got[i] << ", not " << wanted[i];
  }
  return ::testing::AssertionSuccess();
}

void expect_same_results(const Graph& before, const Graph& after, double tolerance) {
  const Executor first(before);
  const Executor second(after);
  for (const int64_t size : {1, 4, 7}) {
    const Tensors inputs = inputs_for(before, size);
    const Tensors expected = first.run(inputs);
    const Tensors actual = second.run(inputs);
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(Type::of(actual[i]).str(), Type::of(expected[i]).str());
      ASSERT_TRUE(are_close(actual[i], expected[i], tolerance)) << "output " << i << " at size " << size << " of\n"
                                                                << print(before) << print(after);
    }
  }
}

Program program_of(Graph graph) {
  Signature signature;
  for (size_t i = 0; i < graph.inputs().size(); ++i) signature.inputs.push_back(fmt::format("x{}", i));
  for (size_t i = 0; i < graph.outputs().size(); ++i) signature.outputs.push_back(fmt::format("y{}", i));
  return {std::move(graph), signature};
}

std::string error_of(FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

::testing::AssertionResult fails_with(std::string_view part, FunctionRef<void()> work) {
  const std::string message = error_of(work);
  if (message.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the error is \"" << message << "\"";
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "transom-test-XXXXXX").string();
  check(mkdtemp(name.data()) != nullptr, "cannot make a temporary folder");
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace transom::testing
