#include "server/hub/hub.h"

#include <cstdio>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/hub/download.h"
#include "server/hub/hub_api.h"
#include "server/hub/hub_cache.h"
#include "server/hub/hub_names.h"
#include "server/hub/hub_settings.h"
#include "server/hub/needed_files.h"
#include "server/hub/retry_budget.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr int kListingRetries = 3;

absl::Status Prefixed(std::string_view subject, const absl::Status& status) {
  return {status.code(), absl::StrCat(subject, ": ", status.message())};
}

class HubCheckpoint {
 public:
  HubCheckpoint(const std::string& repository, CheckpointFiles files)
      : repository_(repository), files_(files), cache_(settings_.cache, repository) {}

  absl::StatusOr<fs::path> Resolve() const {
    absl::StatusOr<fs::path> cached = FindInCache();
    if (settings_.offline) {
      if (cached.ok()) return cached;
      return Prefixed(absl::StrCat("HF_HUB_OFFLINE is set, and ", repository_, " is not in ",
                                   settings_.cache.string()),
                      cached.status());
    }
    absl::StatusOr<fs::path> latest = DownloadLatest(cached.ok() ? 0 : kListingRetries);
    if (latest.ok()) return latest;
    if (cached.ok()) {
      absl::FPrintF(stderr, "Using the cached copy of %s, which cannot be updated: %s\n",
                    repository_, latest.status().message());
      return cached;
    }
    return Explain(latest.status());
  }

 private:
  absl::StatusOr<fs::path> FindInCache() const {
    const std::optional<std::string> commit = cache_.MainCommit();
    if (!commit) return absl::NotFoundError("no download of it has finished");
    fs::path snapshot = cache_.Snapshot(*commit);
    ABSL_RETURN_IF_ERROR(GatherNeededFiles(snapshot, files_, [&](const std::string& path) {
      std::error_code error;
      return fs::exists(snapshot / path, error);
    }));
    return snapshot;
  }

  absl::StatusOr<fs::path> DownloadLatest(int listing_retries) const {
    RetryBudget retries(listing_retries);
    absl::StatusOr<HubListing> listing;
    do {
      listing = ListRepository(settings_, repository_);
    } while (retries.WaitToRetry(listing.status()));
    ABSL_RETURN_IF_ERROR(listing.status());

    fs::path snapshot = cache_.Snapshot(listing->commit);
    ABSL_RETURN_IF_ERROR(GatherNeededFiles(
        snapshot, files_, [&](const std::string& path) { return Download(*listing, path); }));
    // A newer config.json alone must not displace a commit that can be served.
    if (files_ == CheckpointFiles::kConfigOnly && cache_.MainCommit()) return snapshot;
    // Last, so that an update which breaks off leaves the commit before it in use.
    ABSL_RETURN_IF_ERROR(cache_.SetMainCommit(listing->commit));
    return snapshot;
  }

  absl::StatusOr<bool> Download(const HubListing& listing, const std::string& path) const {
    const auto entry = listing.files.find(path);
    if (entry == listing.files.end()) return false;
    const HubFile& file = entry->second;
    const auto make_call = [&] {
      return DownloadCall(settings_, repository_, listing.commit, path);
    };
    const absl::Status status = cache_.Add(listing.commit, path, file, [&](AppendableFile& blob) {
      return CompleteDownload(path, file, make_call, blob);
    });
    if (!status.ok()) return Prefixed(path, status);
    return true;
  }

  absl::Status Explain(const absl::Status& failure) const {
    std::string message = absl::StrCat(repository_, " is not a folder, and cannot be had from ",
                                       settings_.endpoint, ": ", failure.message());
    if (absl::IsUnauthenticated(failure)) {
      // To a stranger, the Hub answers the same for a name that does not exist.
      absl::StrAppend(&message, " (check the name; a private or gated model needs ",
                      settings_.token.empty() ? "HF_TOKEN)" : "a token with access to it)");
    }
    return {failure.code(), message};
  }

  const HubSettings settings_ = HubSettings::FromEnvironment();
  const std::string repository_;
  const CheckpointFiles files_;
  const HubCache cache_;
};

}  // namespace

absl::StatusOr<fs::path> ResolveCheckpoint(const std::string& model, CheckpointFiles files) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return fs::path(model);
  if (fs::exists(status)) {
    return absl::InvalidArgumentError(
        absl::StrCat(model, " is a file; give the folder that holds config.json and the weights"));
  }
  if (!IsRepositoryName(model)) {
    return absl::NotFoundError(absl::StrCat("\"", model, "\" is neither a folder (",
                                            error.message(), ") nor a Hugging Face name"));
  }
  return HubCheckpoint(model, files).Resolve();
}

}  // namespace shoal
