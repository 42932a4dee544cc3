#pragma once

#include "io/folder.h"
#include "io/proto.h"

namespace transom::coreml {

/// The `Model` message of a package or of a bare file.
struct Container {
  Bytes file;
  /// Where its weight files are looked for.
  Folder folder;
  ProtoReader model;
  /// The field of `model` that holds the network.
  uint32_t network_field;

  bool is_program() const;
  ProtoReader network() const { return model.message(network_field); }
};

/// The model that the manifest of an `.mlpackage` names.
StoredModel model_in(const Folder& package);

/// Refuses, by name, the kinds of model that are not networks.
Container open_container(const StoredModel& stored);

bool looks_like_model(const Bytes& file);

}  // namespace transom::coreml
