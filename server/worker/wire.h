// Between the messages of worker.proto and the types that the libraries use.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "elastic/actions.h"
#include "elastic/watchdog.h"
#include "engine/engine.h"
#include "proto/worker.pb.h"

namespace shoal {

// Only equal builds work together, since kernels of different builds may round differently.
inline constexpr char kBuild[] = SHOAL_VERSION;

inline constexpr absl::Duration kRestingPulseInterval = absl::Seconds(4);

// Never waits. Any thread may call it.
using Reporter = std::function<void(wire::FromWorker)>;

template <typename Id>
std::vector<Id> IdsFrom(const google::protobuf::RepeatedField<int32_t>& numbers) {
  std::vector<Id> ids;
  ids.reserve(numbers.size());
  for (const int32_t number : numbers) ids.push_back(Id{number});
  return ids;
}

template <typename Ids>
void AddIds(const Ids& ids, google::protobuf::RepeatedField<int32_t>& numbers) {
  for (const auto id : ids) numbers.Add(static_cast<int32_t>(id));
}

absl::StatusOr<ModelSpec> SpecOf(const wire::Recipe& recipe);
// The model that a recipe describes, with no memory behind it yet.
absl::StatusOr<std::unique_ptr<Model>> CreateModel(const wire::Recipe& recipe, Backend& backend);

void Encode(const command::Prepare& prepare, wire::Prepare& out);
command::Prepare Decode(const wire::Prepare& prepare);

void Encode(const Request& request, wire::Start& out);
Request Decode(const wire::Start& start);

void Encode(const SequenceUpdate& update, wire::Update& out);
SequenceUpdate Decode(const wire::Update& update);

void Encode(const StepRecord& record, wire::Step& out);

void Encode(const Pulse& pulse, wire::Pulse& out);
Pulse Decode(const wire::Pulse& pulse);

void Encode(const absl::Status& status, wire::Result& out);
absl::Status Decode(const wire::Result& result);

}  // namespace shoal
