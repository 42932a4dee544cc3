// The device rules that are checked on a file. Their numbers are those of reports, and docs/coreml.md says what each
// asks for.
#pragma once

namespace transom::coreml::rule {

constexpr int kWellFormed = 0;
constexpr int kRankLimit = 1;
constexpr int kNoScalarInput = 2;
constexpr int kNoScalarOutput = 3;
constexpr int kNoEmptyTensor = 4;
constexpr int kBoundaryTypes = 5;
constexpr int kInnerTypes = 6;
constexpr int kHasInputAndOutput = 7;
constexpr int kEveryInputUsed = 8;
constexpr int kInputIsNoOutput = 9;
constexpr int kOutputHasOwnOp = 10;
constexpr int kDeclaredOutputShape = 11;
constexpr int kFiniteRanges = 12;
constexpr int kFewEnumeratedShapes = 13;
constexpr int kOneEnumeratedInput = 14;
constexpr int kTextureSize = 15;
constexpr int kWeightSize = 16;
constexpr int kEveryParameterWritten = 17;
constexpr int kOperandsOfOneType = 19;
constexpr int kConstantParameters = 20;
constexpr int kConvolutionWeights = 21;
constexpr int kFloatsOnly = 23;
constexpr int kNoBoolArithmetic = 24;
constexpr int kNoIntegerLinear = 25;
constexpr int kLayerRanks = 26;
constexpr int kBatchNormLeastRank = 27;
constexpr int kBatchNormMostRank = 28;
constexpr int kAdjacentNormAxes = 29;
constexpr int kPreluRank = 30;
constexpr int kPadsLastTwoAxes = 31;
constexpr int kPadAmounts = 32;
constexpr int kConstantPadAmounts = 33;
constexpr int kNoSameLowerPadding = 34;
constexpr int kCeilModeWindow = 35;
constexpr int kEqualTransposedPadding = 37;
constexpr int kNoNegativeIndex = 38;
constexpr int kNoComputedGatherNd = 40;
constexpr int kNoMod = 42;
constexpr int kNoIntegerRealDiv = 43;
constexpr int kNoRound = 45;
constexpr int kNoHiddenEpsilon = 46;
constexpr int kNoPowerOfConstantTwo = 47;
constexpr int kSqueezesSizeOne = 48;
constexpr int kNoSqueezeMask = 49;
constexpr int kReshapeSizes = 50;
constexpr int kUpdateRank = 51;
constexpr int kArgReductionRank = 52;
constexpr int kResizeRank = 53;
constexpr int kResizeSizes = 57;
constexpr int kResamplePadding = 58;
constexpr int kEpsilonSurvivesHalf = 66;
constexpr int kNoHalfSoftplus = 68;
constexpr int kNoHalfLogSumExp = 69;
constexpr int kExactRankMapping = 71;
constexpr int kLayersInOrder = 73;
constexpr int kNoScalarBlob = 74;
constexpr int kLayerLeastRank = 75;
constexpr int kBatchNormChannels = 76;
constexpr int kComputedConvolution = 79;
constexpr int kPaddingHasMode = 80;
constexpr int kUpsampleFactors = 81;
constexpr int kWeightsOfOnePrecision = 82;
constexpr int kDeclaredReshapeRanks = 83;
constexpr int kStateUpdatedInPlace = 84;
constexpr int kStateIsNoOutput = 85;
constexpr int kStateFromNoConstant = 86;
constexpr int kRangesBesideState = 87;
constexpr int kNoListsBesideRanges = 88;
constexpr int kClipBoundsDiffer = 89;
constexpr int kNoScalarArithmetic = 90;
constexpr int kNormMostRank = 91;
constexpr int kFlexibleMeanVersion = 92;
constexpr int kAttentionMask = 94;

}  // namespace transom::coreml::rule
