#pragma once

#include "tests/unit/engine/local_group.h"

namespace shoal {

// Greedy and seeded, with penalties, with scored prompts, and across page boundaries.
inline std::vector<Request> Requests() {
  Dice dice(1);
  std::vector<Request> requests;
  for (const int prompt_size : {150, 1, 60, 17, 64, 90}) {
    const int index = std::ssize(requests);
    Request request{.id = SequenceId{requests.size()}, .prompt_size = prompt_size};
    for (int i = 0; i < prompt_size; ++i) request.tokens.push_back(dice.Below(101));
    request.sampling = {.temperature = index % 2 == 0 ? 0.2F : 0,
                        .top_p = 0.9F,
                        .seed = dice.Bits(),
                        .repetition_penalty = index % 3 == 0 ? 1.3F : 1,
                        .frequency_penalty = index == 1 ? 0.5F : 0,
                        .max_tokens = index == 5 ? 0 : 12,
                        .top_logprobs = 2,
                        .score_prompt = index % 5 == 0};
    request.cache_salt = "";
    requests.push_back(request);
  }
  return requests;
}

// Each request alone and in one chunk, on one worker with the plain back end.
inline Outputs ReferenceOn(const std::string& target, const char* config = kTinyConfig) {
  LocalGroup group({.deferring = false, .max_tokens = 256, .target = target, .config = config});
  group.Begin({0});
  for (const Request& request : Requests()) {
    group.scheduler(0).Add(request);
    group.Finish();
  }
  return group.outputs();
}

// Asks for the rest of a finished request's output, with the first `given` tokens of it as prompt.
inline Request Continuation(Request request, const Outputs& outputs, int given) {
  for (const OutputToken& output : absl::MakeSpan(outputs.at(request.id)).first(given)) {
    request.tokens.push_back(output.token);
  }
  request.id = SequenceId{static_cast<uint64_t>(request.id) + 100};
  request.prompt_size += given;
  request.sampling.max_tokens -= given;
  return request;
}

inline void Deal(LocalGroup& group, const std::vector<int>& workers) {
  size_t next = 0;
  for (const Request& request : Requests()) {
    group.scheduler(workers[next++ % workers.size()]).Add(request);
  }
}

}  // namespace shoal
