"""Builds protobuf classes for the fields of a format that are edited here. All other fields pass through untouched."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


@dataclass(frozen=True)
class Schema:
    package: str
    syntax: str
    messages: Mapping[str, str]
    """A field is `name:type=number`. `*` repeats it, `{}` makes it a map's values, and `|Group` a oneof's."""
    enums: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def message_class(self, name: str) -> Any:
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(f"{self.package}.{name}"))

    @functools.cached_property
    def _pool(self) -> Any:
        file = descriptor_pb2.FileDescriptorProto(
            name=f"{self.package}.proto", package=self.package, syntax=self.syntax
        )
        for message_name, fields in self.messages.items():
            message = file.message_type.add(name=message_name)
            for text in fields.split():
                declaration, _, group = text.partition("|")
                name, kind, number = declaration.replace("=", ":").split(":")
                added = self._add_field(message, name, kind, int(number))
                if group and not message.oneof_decl:
                    message.oneof_decl.add(name=group)
                if group:
                    added.oneof_index = 0
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return pool

    def _add_field(self, message: Any, name: str, kind: str, number: int) -> Any:
        added = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
        if kind.endswith(("*", "{}")):
            added.label = _Field.LABEL_REPEATED
        plain = kind.rstrip("*{}")
        if kind.endswith("{}"):
            entry = message.nested_type.add(name=f"{''.join(w[0].upper() + w[1:] for w in name.split('_'))}Entry")
            entry.options.map_entry = True
            self._add_field(entry, "key", "string", 1)
            self._add_field(entry, "value", plain, 2)
            added.type, added.type_name = _Field.TYPE_MESSAGE, f".{self.package}.{message.name}.{entry.name}"
        elif plain in self.enums:
            enum = message.enum_type.add(name=plain)
            for label, value in self.enums[plain].items():
                enum.value.add(name=label, number=value)
            added.type, added.type_name = _Field.TYPE_ENUM, f".{self.package}.{message.name}.{plain}"
        elif plain in self.messages:
            added.type, added.type_name = _Field.TYPE_MESSAGE, f".{self.package}.{plain}"
        else:
            added.type = getattr(_Field, f"TYPE_{plain.upper()}")
        return added
