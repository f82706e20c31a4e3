"""Write the catalogue as `externalErrorMsg.pb`, from which Paddle takes its error hints."""

from collections.abc import Iterable
from typing import Any

from sot.gpu.catalogue import explained
from sot.gpu.libraries import LIBRARIES, StatusEntry

# Paddle declares `type` as an enum, which has the same encoding as int32.
_SCHEMA = """
name: "external_error.proto"  package: "phi.proto"  syntax: "proto2"
message_type {
  name: "MessageDesc"
  field { number: 1  name: "code"     label: LABEL_REQUIRED  type: TYPE_INT32 }
  field { number: 2  name: "message"  label: LABEL_REQUIRED  type: TYPE_STRING }
}
message_type {
  name: "AllMessageDesc"
  field { number: 1  name: "type"      label: LABEL_REQUIRED  type: TYPE_INT32 }
  field { number: 2  name: "messages"  label: LABEL_REPEATED  type_name: "MessageDesc" }
}
message_type {
  name: "ExternalErrorDesc"
  field { number: 1  name: "errors"  label: LABEL_REPEATED  type_name: "AllMessageDesc" }
}
"""


def hints(
    entries: Iterable[StatusEntry], described: Iterable[StatusEntry] = ()
) -> dict[str, dict[int, str]]:
    """By library and number: the name, its description if `described` has one, and the advice."""
    descriptions: dict[str, str] = {}
    for entry in described:
        descriptions[entry.name] = descriptions.get(entry.name) or entry.description
    table: dict[str, dict[int, str]] = {}
    for entry in entries:
        description = descriptions.get(entry.name, "").removesuffix(".")
        advice = explained(entry.library, entry.name, entry.code).advice
        hint = ". ".join(filter(None, (f"'{entry.name}'", description, advice)))
        # Paddle shows only the first hint for a number, so aliases are left out.
        table.setdefault(entry.library, {}).setdefault(entry.code, hint)
    return table


def encode(table: dict[str, dict[int, str]]) -> bytes:
    """The file's bytes. Needs the `protobuf` extra."""
    errors = [
        {
            "type": LIBRARIES[library].paddle_type,
            "messages": [{"code": code, "message": hint} for code, hint in by_code.items()],
        }
        for library, by_code in table.items()
    ]
    return bytes(_message_class()(errors=errors).SerializeToString())


def _message_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()  # not the default one, where Paddle's own may be
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    descriptor = pool.FindMessageTypeByName("phi.proto.ExternalErrorDesc")
    return message_factory.GetMessageClass(descriptor)
