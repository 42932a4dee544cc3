"""coremltools' configs. Each stands for a scheme of the core, which checks its numbers."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from transom import _core
from transom._core import Error
from transom._optional import optional_module

_INTEGERS = ("int8", "int4", "uint8", "uint4")
_INDEX_WIDTHS = (1, 2, 3, 4, 6, 8)


def _choice(argument: str, value: Any, choices: Sequence[str]) -> int:
    """The position of a word, or of an enum member, dtype or type of that name."""
    word = value if isinstance(value, str) else getattr(value, "__name__", getattr(value, "name", value))
    if str(word).lower() not in choices:
        raise Error(f"{argument} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(str(word).lower())


class OpCompressorConfig(ABC):
    def __post_init__(self) -> None:
        self.scheme()

    def scheme(self) -> _core.Scheme:
        try:
            return self._scheme()
        except TypeError:
            raise Error(f"an argument has the wrong type in {self}") from None

    @abstractmethod
    def _scheme(self) -> _core.Scheme: ...


@dataclass
class OpLinearQuantizerConfig(OpCompressorConfig):
    """Integers of 8 or 4 bits, with a scale for each tensor, output channel or block."""

    mode: str = "linear_symmetric"
    dtype: Any = "int8"
    granularity: str = "per_channel"
    block_size: int | Sequence[int] = 32
    weight_threshold: int = 2048

    @property
    def bits(self) -> int:
        return 4 if _choice("dtype", self.dtype, _INTEGERS) % 2 else 8

    def _scheme(self) -> _core.Scheme:
        return _core.Scheme.quantize(
            self.bits,
            _choice("dtype", self.dtype, _INTEGERS) < 2,
            _choice("mode", self.mode, ("linear_symmetric", "linear")) == 0,
            _choice("granularity", self.granularity, ("per_tensor", "per_channel", "per_block")),
            self.block_size if isinstance(self.block_size, Sequence) else [self.block_size],
            self.weight_threshold,
        )


@dataclass
class OpPalettizerConfig(OpCompressorConfig):
    """Indices into a table for each tensor or group of channels. `TRANSOM_THREADS` sets the number of workers."""

    mode: str = "kmeans"
    nbits: int | None = None
    lut_function: Callable[..., Any] | None = None
    granularity: str = "per_tensor"
    group_size: int = 32
    channel_axis: int | None = None
    cluster_dim: int = 1
    enable_per_channel_scale: bool = False
    num_kmeans_workers: int = 1
    weight_threshold: int = 2048

    def _scheme(self) -> _core.Scheme:
        if self.lut_function is not None:
            raise Error("lut_function is not supported; choose the mode kmeans, uniform or unique")
        if self.nbits not in (None, *_INDEX_WIDTHS):
            raise Error(f"a table's indices cannot have {self.nbits!r} bits; choose from {_INDEX_WIDTHS}")
        is_grouped = _choice("granularity", self.granularity, ("per_tensor", "per_grouped_channel"))
        return _core.Scheme.palettize(
            _choice("mode", self.mode, ("kmeans", "uniform", "unique")),
            self.nbits,
            self.group_size if is_grouped else 0,
            self.channel_axis,
            self.cluster_dim,
            bool(self.enable_per_channel_scale),
            self.weight_threshold,
        )


@dataclass
class OpThresholdPrunerConfig(OpCompressorConfig):
    """Drops the elements up to a magnitude, from each weight of which enough is then zero."""

    threshold: float = 1e-12
    minimum_sparsity_percentile: float = 0.5
    weight_threshold: int = 2048

    def _scheme(self) -> _core.Scheme:
        return _core.Scheme.prune_below(self.threshold, self.minimum_sparsity_percentile, self.weight_threshold)


@dataclass
class OpMagnitudePrunerConfig(OpCompressorConfig):
    """Drops the smallest elements: a share of each weight, singly or in blocks, or n of every m."""

    target_sparsity: float | None = None
    block_size: int | None = None
    n_m_ratio: tuple[int, int] | None = None
    dim: int | None = None
    weight_threshold: int = 2048

    def _scheme(self) -> _core.Scheme:
        if self.n_m_ratio is not None and self.target_sparsity is None and self.block_size is None:
            axis = 1 if self.dim is None else self.dim
            return _core.Scheme.prune_in_groups(self.n_m_ratio, axis, self.weight_threshold)
        if self.n_m_ratio is not None or self.target_sparsity is None:
            raise Error("give either target_sparsity, with or without block_size, or n_m_ratio")
        if self.dim is not None and self.block_size is None:
            raise Error("dim needs block_size or n_m_ratio")
        block_size = 1 if self.block_size is None else self.block_size
        return _core.Scheme.prune_smallest(self.target_sparsity, block_size, self.dim or 0, self.weight_threshold)


_CONFIG_TYPES = {kind.__name__: kind for kind in OpCompressorConfig.__subclasses__()}


@dataclass(init=False)
class OptimizationConfig:
    """The config for each weight. A name goes before a type, and that before the global one; None skips a weight."""

    global_config: OpCompressorConfig | None
    op_type_configs: dict[str, OpCompressorConfig | None]
    op_name_configs: dict[str, OpCompressorConfig | None]

    def __init__(
        self,
        global_config: OpCompressorConfig | None = None,
        op_type_configs: Mapping[str, OpCompressorConfig | None] | None = None,
        op_name_configs: Mapping[str, OpCompressorConfig | None] | None = None,
    ) -> None:
        self.global_config = global_config
        self.op_type_configs = dict(op_type_configs or {})
        self.op_name_configs = dict(op_name_configs or {})

    def set_global(self, op_config: OpCompressorConfig | None) -> None:
        self.global_config = op_config

    def set_op_type(self, op_type: str, op_config: OpCompressorConfig | None) -> None:
        self.op_type_configs[op_type] = op_config

    def set_op_name(self, op_name: str, op_config: OpCompressorConfig | None) -> None:
        self.op_name_configs[op_name] = op_config

    @classmethod
    def from_yaml(cls, yml: IO[str] | str | os.PathLike[str]) -> OptimizationConfig:
        """Takes a path or a stream, with what `from_dict` takes."""
        yaml = optional_module("yaml", "from_yaml", "yaml")
        try:
            fields = yaml.safe_load(Path(yml).read_bytes() if isinstance(yml, (str, os.PathLike)) else yml)
        except (OSError, yaml.YAMLError) as error:
            raise Error(f"the config cannot be read: {error}") from None
        if not isinstance(fields, Mapping):
            raise Error("the config must be a mapping, with keys such as config_type and global_config")
        return cls.from_dict(fields)

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any]) -> OptimizationConfig:
        """Each config is a dict of arguments for the class that its own or the outer `config_type` names."""

        def build(fields: Mapping[str, Any] | None) -> OpCompressorConfig | None:
            if fields is None:
                return None
            if not isinstance(fields, Mapping):
                raise Error(f"an op's config must be a mapping of its arguments, not {fields!r}")
            arguments = dict(fields)
            name = arguments.pop("config_type", config_dict.get("config_type"))
            if name not in _CONFIG_TYPES:
                raise Error(f"config_type must be one of {', '.join(_CONFIG_TYPES)}, not {name!r}")
            try:
                return _CONFIG_TYPES[name](**arguments)
            except TypeError as error:
                raise Error(str(error)) from None

        tables = ("op_type_configs", "op_name_configs")
        if unknown := set(config_dict) - {"config_type", "global_config", *tables}:
            raise Error(f"a config has no key {unknown.pop()!r}")
        built = [{key: build(fields) for key, fields in (config_dict.get(table) or {}).items()} for table in tables]
        return cls(build(config_dict.get("global_config")), *built)
