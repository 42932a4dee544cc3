#include <set>

#include "formats/coreml/program/write/writer.h"
#include "formats/coreml/rules/rules.h"
#include "ir/parse.h"
#include "tensor/cast.h"
#include "testing.h"

namespace transom::testing {
namespace {

using namespace coreml;

/// A model from the writer, which keeps every rule, to be broken in one way.
class Subject {
 public:
  explicit Subject(std::string_view text)
      : model(translate(testing::module_of(program_of(parse_graph(text)), Precision::fp32, 17)).functions[0]) {
    EXPECT_EQ(broken(), std::set<int>());
  }

  Operation& last() { return model.main.operations.back(); }

  /// Binds a parameter of the last op to a new constant.
  void set(const std::string& parameter, const Tensor& value) {
    const std::string name = "changed_" + parameter;
    last().inputs[parameter] = {name};
    model.main.operations.insert(
        model.main.operations.begin(),
        {.type = "const", .outputs = {{name, {storage_of(value.dtype()), value.shape()}}}, .value = value});
  }
  void set(const std::string& parameter, const Ints& values) {
    set(parameter, integer_tensor(DType::i32, {std::ssize(values)}, values));
  }

  void reshape_input(const Ints& shape) { model.inputs[0].shape = model.main.inputs[0].type.shape = shape; }

  std::set<int> broken() const {
    std::set<int> rules;
    for (const Violation& violation : check_rules(model)) rules.insert(violation.rule);
    return rules;
  }

  MilModel model;
};

constexpr std::string_view kSimple = "sizes n: 1..4 (x: f32[n, 3]) { y = exp(x); return y }";
constexpr std::string_view kFixed = "(x: f32[2, 3]) { y = exp(x); return y }";
constexpr std::string_view kSum = "(x: f32[2, 3]) { y = add(x, x); return y }";
constexpr std::string_view kReflect =
    "(x: f32[2, 3, 4]) { y = pad(x, mode=reflect, before=[0, 1, 1], after=[0, 1, 1]); return y }";
constexpr std::string_view kNorm =
    "(x: f32[2, 1, 4]) { c = constant(value=f32[1]{1}); y = batch_norm(x, c, c, c, c); return y }";
constexpr std::string_view kConv =
    "(x: f32[1, 1, 4]) { w = constant(value=f32[1, 1, 1]{1}); y = conv_transpose(x, w, strides=[1], dilations=[1], "
    "pad_before=[0], pad_after=[0]); return y }";

struct Breach {
  int rule;
  std::string_view text;
  void (*commit)(Subject&);
};

constexpr Breach kBreaches[] = {
    {0, kFixed, [](Subject& s) { s.model.opset = "CoreML5"; }},
    {0, kFixed,
     [](Subject& s) { s.model.outputs[0].name = s.model.main.outputs[0] = s.last().outputs[0].name = "tensor"; }},
    {0, kFixed, [](Subject& s) { s.last().inputs["x"].emplace_back("nowhere"); }},
    {1, kFixed,
     [](Subject& s) {
       s.reshape_input({1, 1, 1, 1, 2, 3});
     }},
    {2, kFixed, [](Subject& s) { s.reshape_input({}); }},
    {3, kFixed, [](Subject& s) { s.last().outputs[0].type.shape = {}; }},
    {4, kFixed,
     [](Subject& s) {
       s.reshape_input({0, 3});
     }},
    {5, kFixed, [](Subject& s) { s.last().outputs[0].type.dtype = MilDType::boolean; }},
    {6, kFixed,
     [](Subject& s) {
       s.model.main.operations.insert(s.model.main.operations.begin(),
                                      {.type = "const", .outputs = {{"c", {MilDType::int64, {}}}}});
     }},
    {7, kFixed, [](Subject& s) { s.model.outputs.clear(), s.model.main.outputs.clear(); }},
    {8, kFixed, [](Subject& s) { s.set("x", tensor_of(DType::f32, {}, {1})); }},
    {9, kFixed, [](Subject& s) { s.model.outputs[0].name = s.model.main.outputs[0] = "x0"; }},
    {10, kFixed,
     [](Subject& s) { s.model.outputs.push_back(s.model.outputs[0]), s.model.main.outputs.emplace_back("y0"); }},
    {11, kSimple,
     [](Subject& s) {
       s.model.outputs[0].shape = {1, 3};
     }},
    {12, kSimple, [](Subject& s) { s.model.inputs[0].ranges[0].highest = kUnknown; }},
    {15, kConv,
     [](Subject& s) {
       s.reshape_input({1, 1, 20000});
     }},
    {17, kConv, [](Subject& s) { s.last().inputs.erase("pad"); }},
    {19, kSum, [](Subject& s) { s.set("y", Ints{1}); }},
    {20, kNorm, [](Subject& s) { s.last().inputs["mean"] = {"x0"}; }},
    {23, kFixed,
     [](Subject& s) { s.model.inputs[0].dtype = DType::i32, s.model.main.inputs[0].type.dtype = MilDType::int32; }},
    {27, kNorm,
     [](Subject& s) {
       s.reshape_input({2, 1});
     }},
    {28, kNorm,
     [](Subject& s) {
       s.reshape_input({2, 1, 1, 1, 4});
     }},
    {31, kReflect,
     [](Subject& s) {
       s.set("pad", {1, 0, 1, 1, 1, 1});
     }},
    {32, kReflect,
     [](Subject& s) {
       s.set("pad", {0, 4});
     }},
    {33, "(x: f32[2, 3], p: i32[4]) { y = pad(x, before=[1, 1], after=[1, 1]); return y }",
     [](Subject& s) { s.model.main.operations.end()[-2].inputs["pad"] = {"x1"}; }},
    {37, kConv,
     [](Subject& s) {
       s.set("pad", {1, 0});
     }},
    {38, "(x: f32[3]) { i = constant(value=i64[1]{1}); y = gather(x, i); return y }",
     [](Subject& s) { s.set("indices", Ints{-1}); }},
    {42, kSum, [](Subject& s) { s.last().type = "mod"; }},
    {45, kFixed, [](Subject& s) { s.last().type = "round"; }},
    {47, kSum, [](Subject& s) { s.last().type = "pow", s.set("x", tensor_of(DType::f32, {}, {2})); }},
    {48, "(x: f32[1, 3]) { y = reshape(x, shape=[3]); return y }", [](Subject& s) { s.set("axes", Ints{1}); }},
    {50, "(x: f32[2, 3]) { y = reshape(x, shape=[3, 2]); return y }",
     [](Subject& s) {
       s.set("shape", {0, 3});
     }},
    {29, "(x: f32[2, 3, 4]) { y = layer_norm(x, axis=1); return y }",
     [](Subject& s) {
       s.set("axes", {0, 2});
     }},
};

TEST(DeviceRules, EachBreachIsFoundUnderItsNumber) {
  for (const auto& [rule, text, commit] : kBreaches) {
    Subject subject(text);
    commit(subject);
    EXPECT_EQ(subject.broken(), std::set{rule}) << text;
  }
}

}  // namespace
}  // namespace transom::testing
