"""PopART's optimizers, as descriptions of Transom's."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import ClassVar

import transom
from transom._core import Error
from transom._objectives import PopartRule
from transom.popart._state import reservedAccl1Prefix, reservedAccl2Prefix, reservedAccl3Prefix, reservedAcclPrefix
from transom.popart._tensors import DataType

AdaptiveMode = Enum("AdaptiveMode", "AdaGrad RMSProp CenteredRMSProp AdaDelta")
AdamMode = Enum("AdamMode", "Adam AdamNoBias AdaMax Lamb LambNoBias")
SGDAccumulatorAndMomentum = Enum("SGDAccumulatorAndMomentum", "Combined Separate")
WeightDecayMode = Enum("WeightDecayMode", "Decay L2Regularization")

#: A number with whether it is constant. A number alone is.
Values = Mapping[str, tuple[float, bool] | float]
Rule = transom.SGD | transom.Adam | PopartRule


@dataclasses.dataclass
class ClipNormSettings:
    """Bounds the joint norm of the gradients of these weights. None stands for all."""

    weightIds: Sequence[str] | None
    maxNorm: float

    @classmethod
    def clipWeights(cls, weightIds: Sequence[str], maxNorm: float) -> ClipNormSettings:
        return cls(weightIds, maxNorm)

    @classmethod
    def clipAllWeights(cls, maxNorm: float) -> ClipNormSettings:
        return cls(None, maxNorm)


class Optimizer(abc.ABC):
    #: By the names that `insertSpecific` takes. For all weights, `learningRate` is called `defaultLearningRate`.
    _DEFAULTS: ClassVar[dict[str, float]]
    #: Those that have one name, and one value for all weights.
    _SHARED: ClassVar[dict[str, float]] = {"lossScaling": 1.0}
    #: The core's name for each running sum, by the prefix that PopART gives it before a weight's name.
    _state_names: Mapping[str, str]

    def __init__(self, values: Values, clipping: Sequence[ClipNormSettings]) -> None:
        names = {f"default{name[0].upper()}{name[1:]}": name for name in self._DEFAULTS}
        self._values = {name: (value, True) for name, value in (self._DEFAULTS | self._SHARED).items()}
        self._values |= self._parse(values, names | {name: name for name in self._SHARED})
        self._specific: dict[str, dict[str, tuple[float, bool]]] = {}
        self._clipping = list(clipping)
        if not self.getLossScalingVal() > 0:
            raise Error(f"lossScaling must be positive, not {self.getLossScalingVal()}")

    def insertSpecific(self, id: str, values: Values) -> None:
        """Gives one weight values of its own."""
        if id in self._specific:
            raise Error(f"the weight {id!r} has values of its own already")
        self._specific[id] = self._parse(values, {name: name for name in (*self._DEFAULTS, *self._SHARED)})
        if "lossScaling" in self._specific[id]:
            raise Error("lossScaling is the same for all weights")

    def getLossScalingVal(self) -> float:
        return self._values["lossScaling"][0]

    def _parse(self, values: Values, names: Mapping[str, str]) -> dict[str, tuple[float, bool]]:
        if unknown := [key for key in values if key not in names]:
            raise Error(f"{type(self).__name__} has no value {unknown[0]!r}; it has {', '.join(names)}")
        pairs = {key: value if isinstance(value, (tuple, list)) else (value, True) for key, value in values.items()}
        return {names[key]: (float(number), bool(is_constant)) for key, (number, is_constant) in pairs.items()}

    def _by_weight(self) -> dict[str, dict[str, tuple[float, bool]]]:
        """The last entry is for all other weights."""
        return {weight: self._values | own for weight, own in self._specific.items()} | {"*": self._values}

    def _rules(self) -> dict[str, Rule]:
        return {
            weight: self._rule({name: number for name, (number, _) in values.items()})
            for weight, values in self._by_weight().items()
        }

    @abc.abstractmethod
    def _rule(self, values: Mapping[str, float]) -> Rule: ...

    def _expect_replaceable_by(self, other: Optimizer) -> None:
        kinds = [
            (type(rules["*"]), getattr(rules["*"], "kind", None), set(rules))
            for rules in (self._rules(), other._rules())
        ]
        if kinds[0] != kinds[1] or self._clipping != other._clipping:
            raise Error("the new optimizer must be of the same kind, with the same specific weights and clipping")
        replacements = other._by_weight()
        for weight, values in self._by_weight().items():
            for name, (number, is_constant) in values.items():
                if is_constant and replacements[weight][name][0] != number:
                    raise Error(f"the optimizer's {name} is constant; give it as ({number}, False) to change it later")


class SGD(Optimizer):
    """v = momentum * v + (1 - dampening) * (gradient + weightDecay * w), then w -= learningRate * v.

    The arguments after the clipping, and velocityScaling, only say how an IPU stores v, and what v is called.
    """

    _DEFAULTS: ClassVar = {"learningRate": 0.1, "momentum": 0, "dampening": 0, "weightDecay": 0, "velocityScaling": 1}
    _SHARED: ClassVar = {"lossScaling": 1.0, "nesterov": False}

    def __init__(
        self,
        pyd: Values | None = None,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
    ) -> None:
        super().__init__(pyd or {}, clip_norm_settings)
        is_separate = accumulatorAndMomentum is SGDAccumulatorAndMomentum.Separate
        self._state_names = {reservedAccl1Prefix() if is_separate else reservedAcclPrefix(): "velocity"}

    def _rule(self, values: Mapping[str, float]) -> Rule:
        rate, momentum, dampening, decay = (
            values[name] for name in ("learningRate", "momentum", "dampening", "weightDecay")
        )
        return transom.SGD(rate, momentum, dampening, decay, nesterov=bool(values["nesterov"]), dampen_first_step=True)


class ConstSGD(SGD):
    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0,
        loss_scaling: float = 1,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
    ) -> None:
        values = {"defaultLearningRate": learning_rate, "defaultWeightDecay": weight_decay, "lossScaling": loss_scaling}
        super().__init__(values, clip_norm_settings)


class Adam(Optimizer):
    """Its weight decay is AdamW's, unless the mode is L2Regularization. How an IPU stores its state has no effect."""

    # Only Lamb reads maxWeightNorm.
    _DEFAULTS: ClassVar = {
        "learningRate": 0.1,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-6,
        "weightDecay": 0,
        "maxWeightNorm": 10,
    }
    _SHARED: ClassVar = {"lossScaling": 1.0, "maxWeightNorm": 10}

    def __init__(
        self,
        values: Values,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
    ) -> None:
        super().__init__(values, clip_norm_settings)
        self._mode = AdamMode(mode)
        self._state_names = {reservedAccl1Prefix(): "mean", reservedAccl2Prefix(): "square"}
        self._decays = weight_decay_mode is WeightDecayMode.Decay

    def _rule(self, values: Mapping[str, float]) -> Rule:
        rate, decay, epsilon = values["learningRate"], values["weightDecay"], values["eps"]
        kind, corrects_bias = self._mode.name.removesuffix("NoBias").lower(), not self._mode.name.endswith("NoBias")
        if kind == "adam":
            rule = transom.AdamW if self._decays else transom.Adam
            return rule(rate, (values["beta1"], values["beta2"]), epsilon, decay, corrects_bias)
        return PopartRule(
            kind,
            rate,
            decay,
            self._decays,
            epsilon,
            values["beta2"],
            values["beta1"],
            bias_correction=corrects_bias,
            most_weight_norm=values["maxWeightNorm"],
        )


class Adaptive(Optimizer):
    """Divides each gradient by the root of a running sum of its squares, of which `alpha` is kept in each step."""

    _DEFAULTS: ClassVar = {"learningRate": 0.01, "alpha": 0.99, "momentum": 0, "eps": 1e-6, "weightDecay": 0}

    def __init__(
        self,
        values: Values,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.UNDEFINED,
        rmsprop_tf_variant: bool = False,
    ) -> None:
        super().__init__(values, ())
        self._kind = AdaptiveMode(mode).name.lower().replace("centered", "centered_")
        self._decays = weight_decay_mode is WeightDecayMode.Decay
        self._is_as_in_tensorflow = rmsprop_tf_variant
        self._state_names = {
            reservedAccl1Prefix(): "square",
            reservedAccl2Prefix(): "mean",
            reservedAccl3Prefix(): "velocity",
        }

    def _rule(self, values: Mapping[str, float]) -> Rule:
        return PopartRule(
            self._kind,
            values["learningRate"],
            values["weightDecay"],
            self._decays,
            values["eps"],
            values["alpha"],
            momentum=values["momentum"],
            is_as_in_tensorflow=self._is_as_in_tensorflow,
        )
