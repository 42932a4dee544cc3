"""The one device, which is this computer's CPU."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any, NoReturn

from transom._core import Error

DeviceConnectionType = Enum("DeviceConnectionType", "Always OnDemand Never")
DeviceSelectionCriterion = Enum("DeviceSelectionCriterion", "First Random")
DeviceType = Enum("DeviceType", "IpuModel Cpu Ipu OfflineIpu Sim")
SyncPattern = Enum("SyncPattern", "Full SinglePipeline ReplicaAndLadder")


class DeviceInfo:
    """Any number of sessions can share it, so there is nothing to attach to."""

    type = DeviceType.Cpu
    numIpus = 1
    isAttached = True

    def attach(self) -> bool:
        return True

    def detach(self) -> None:
        pass

    def __enter__(self) -> DeviceInfo:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __repr__(self) -> str:
        return "Cpu"


class DeviceManager:
    def createCpuDevice(self) -> DeviceInfo:
        return DeviceInfo()

    def createIpuModelDevice(self, options: Mapping[str, Any] | None = None) -> DeviceInfo:
        """The CPU, on which PopART simulates an IPU too. The options have no effect."""
        return DeviceInfo()

    createSimDevice = createIpuModelDevice

    def enumerateDevices(self, *arguments: Any, **named: Any) -> list[DeviceInfo]:
        """The IPUs, of which there are none."""
        return []

    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """Has no effect."""

    def acquireAvailableDevice(self, *arguments: Any, **named: Any) -> NoReturn:
        raise Error("Transom does not run on IPUs; use DeviceManager().createCpuDevice()")

    acquireDeviceById = acquireAvailableDevice
