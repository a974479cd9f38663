// From a checkpoint's files to the experts that a worker holds.
#include <cmath>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/model.h"
#include "engine/models/architectures.h"
#include "engine/weights/safetensors.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/dice.h"
#include "tests/support/status_matchers.h"
#include "tests/unit/engine/local_group.h"

namespace shoal {
namespace {

// Changes a few bytes, or puts an awkward value in the place of a number.
std::string Mutated(std::string text, Dice& dice) {
  constexpr const char* kValues[] = {"0",
                                     "1",
                                     "-1",
                                     "3",
                                     "7",
                                     "0.5",
                                     "1e-40",
                                     "1e308",
                                     "131072",
                                     "2147483648",
                                     "9223372036854775808",
                                     "18446744073709551615",
                                     "null",
                                     "true",
                                     "\"\"",
                                     "[]",
                                     "{}",
                                     "[[1]]"};
  for (int edits = dice.Between(1, 2); edits > 0; --edits) {
    const size_t at = dice.Below(text.size());
    const size_t number = text.find_first_of("0123456789", at);
    if (dice.OneIn(4) || number == std::string::npos) {
      text.replace(at, dice.Below(3), dice.Between(1, 2), static_cast<char>(dice.Bits()));
    } else {
      text.replace(number, text.find_first_not_of("0123456789.", number) - number,
                   kValues[dice.Below(std::size(kValues))]);
    }
  }
  return text;
}

constexpr char kHeader[] = R"({"__metadata__":{"format":"pt"},
  "b":{"dtype":"BF16","shape":[2,1],"data_offsets":[0,4]},
  "h":{"dtype":"F16","shape":[2],"data_offsets":[4,8]},
  "f":{"dtype":"F32","shape":[2],"data_offsets":[8,16]}})";
// 1 and -2.5 in each type.
constexpr std::string_view kData("\x80\x3f\x20\xc0\x00\x3c\x00\xc1\0\0\x80\x3f\0\0\x20\xc0", 16);

class SafetensorsTest : public testing::Test {
 protected:
  SafetensorsTest() {
    std::string pattern = testing::TempDir() + "shoal-XXXXXX";
    PCHECK(mkdtemp(pattern.data()) != nullptr);
    folder_ = pattern;
  }
  ~SafetensorsTest() override { std::filesystem::remove_all(folder_); }

  static std::string FileOf(const std::string& header) {
    const uint64_t size = header.size();
    return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&size), 8), header, kData);
  }

  absl::StatusOr<Safetensors> Open(const std::string& content,
                                   const char* name = "model.safetensors") {
    std::filesystem::remove(folder_ / name);  // Truncating it would wait for the disk.
    std::ofstream(folder_ / name, std::ios::binary) << content;
    return Safetensors::Open(folder_);
  }

  absl::Status OpenWith(std::string_view from, std::string_view to) {
    return Open(FileOf(absl::StrReplaceAll(kHeader, {{from, to}}))).status();
  }

 private:
  std::filesystem::path folder_;
};

TEST_F(SafetensorsTest, ConvertsEveryType) {
  const Safetensors files = Open(FileOf(kHeader)).value();
  ASSERT_EQ(files.tensors().size(), 3);
  for (const auto& [name, tensor] : files.tensors()) {
    std::vector<float> floats(2);
    Bf16 second{};
    ASSERT_OK(files.Read(tensor, 0, absl::MakeSpan(floats)));
    ASSERT_OK(files.Read(tensor, 1, absl::MakeSpan(&second, 1)));
    EXPECT_EQ(floats, (std::vector{1.0F, -2.5F})) << name;
    EXPECT_EQ(ToFloat(second), -2.5F) << name;
  }
}

TEST_F(SafetensorsTest, NamesWhatIsWrong) {
  EXPECT_THAT(OpenWith("F32", "F8_E5M2"), FailsWith("has the type F8_E5M2"));
  EXPECT_THAT(OpenWith("[2,1]", "[3,1]"), FailsWith("do not match its shape"));
  EXPECT_THAT(OpenWith("[2,1]", "[9223372036854775810]"), FailsWith("do not match its shape"));
  EXPECT_THAT(OpenWith("[4,8]", "[0,4]"), FailsWith("overlaps"));
  EXPECT_THAT(OpenWith("[4,8]", "[2,6]"), FailsWith("overlaps"));
  EXPECT_THAT(OpenWith("[2,1]", std::string(100000, '[') + std::string(100000, ']')),
              FailsWith("malformed"));
  EXPECT_THAT(Open("version https://git-lfs"), FailsWith("not in safetensors format"));
  const std::string whole = FileOf(kHeader);
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(Open(whole.substr(0, size)), FailsWith("truncated")) << size;
  }
}

TEST_F(SafetensorsTest, ShardsStayInTheirFolderAndShareNoTensor) {
  for (const char* shard : {"one", "two"}) Open(FileOf(kHeader), shard).IgnoreError();
  const auto with_map = [&](std::string_view map) {
    return Open(absl::StrCat(R"({"weight_map":)", map, "}"), "model.safetensors.index.json");
  };
  EXPECT_OK(with_map(R"({"b":"one","h":"./one"})"));
  EXPECT_THAT(with_map(R"({"b":"one","h":"two"})"), FailsWith("in another shard too"));
  EXPECT_THAT(with_map(R"({"b":"three"})"), FailsWith("cannot open"));
  EXPECT_THAT(with_map(R"({"b":"a/../../one"})"), FailsWith("not a file in its folder"));
  EXPECT_THAT(with_map(R"({"b":7})"), FailsWith("not a file in its folder"));
  EXPECT_THAT(with_map("[]"), FailsWith("no weight_map"));
}

TEST_F(SafetensorsTest, AMutantIsRefusedOrCanBeReadWhole) {
  Dice dice(1);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const absl::StatusOr<Safetensors> files =
        Open(dice.OneIn(5) ? Mutated(FileOf(kHeader), dice) : FileOf(Mutated(kHeader, dice)));
    if (!files.ok()) {
      ASSERT_THAT(files, FailsWith("model.safetensors"));
      continue;
    }
    ++accepted;
    for (const auto& [name, tensor] : files->tensors()) {
      size_t size = 1;
      for (const int64_t extent : tensor.shape) size *= extent;
      ASSERT_LE(size, kData.size());
      std::vector<float> values(size);
      ASSERT_OK(files->Read(tensor, 0, absl::MakeSpan(values)));
    }
  }
  EXPECT_GT(accepted, 0);
}

std::string ConfigOf(std::string_view family) {
  return absl::StrCat(R"({"model_type": ")", family, R"(", "vocab_size": 101, "hidden_size": 48,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
    "num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 40, "clip_qkv": 8,
    "moe_intermediate_size": 22, "mlp_only_layers": [1], "decoder_sparse_step": 1,
    "max_position_embeddings": 512, "sliding_window": 256, "rms_norm_eps": 0.00001,
    "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "n_shared_experts": 2,
    "q_lora_rank": 20, "kv_lora_rank": 24, "qk_rope_head_dim": 8, "num_nextn_predict_layers": 1,
    "quantization_config": {"quant_method": "fp8", "ignored_layers": ["re:.*o_proj", "lm_head"]},
    "logits_scaling": 6, "rope_theta": 10000, "rope_scaling": {"type": "yarn", "factor": 4,
    "original_max_position_embeddings": 128, "beta_fast": 32, "beta_slow": 2}})");
}

TEST(Config, NamesWhatIsWrong) {
  const auto with = [](std::string_view from, std::string_view to) {
    return DescribeModel(absl::StrReplaceAll(ConfigOf("mixtral"), {{from, to}}));
  };
  EXPECT_OK(
      DescribeModel("\xef\xbb\xbf" + absl::StrReplaceAll(ConfigOf("olmoe"), {{"\n", "\r\n"}})));
  EXPECT_THAT(with("mixtral", "llama"), FailsWith("'llama' is not supported"));
  EXPECT_THAT(with("vocab_size", "words"), FailsWith("vocab_size must be"));
  EXPECT_THAT(with("per_tok\": 2", "per_tok\": 6"), FailsWith("num_experts_per_tok must be"));
  EXPECT_THAT(with("value_heads\": 2", "value_heads\": 3"), FailsWith("must be a multiple"));
  EXPECT_THAT(with("yarn", "dynamic"), FailsWith("rope type 'dynamic'"));
  const ModelSpec patterned = with("re:.*o_proj", "re:(.*)*o_proj").value();
  EXPECT_EQ(patterned.published_format("model.layers.0.self_attn.o_proj.weight"),
            WeightFormat::kBf16);
  EXPECT_EQ(patterned.published_format("model.layers.0.self_attn.q_proj.weight"),
            WeightFormat::kFp8);
  EXPECT_THAT(DescribeModel("[]"), FailsWith("not a JSON object"));
}

TEST(Config, AMutantIsRefusedOrDescribesAModelThatCanBeLaidOut) {
  constexpr const char* kFamilies[] = {"deepseek_v2", "deepseek_v3", "qwen3_next", "glm4_moe",
                                       "gpt_oss",     "granitemoe",  "mixtral",    "olmoe",
                                       "qwen2_moe",   "qwen3_moe"};
  Dice dice(1);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const size_t family = trial % (std::size(kFamilies) + 1);
    const std::string config = Mutated(
        family < std::size(kFamilies) ? ConfigOf(kFamilies[family]) : kTinyStatefulConfigs[1],
        dice);
    SCOPED_TRACE(config);
    const absl::StatusOr<ModelSpec> spec = DescribeModel(config);
    if (!spec.ok()) {
      ASSERT_THAT(spec, FailsWith("config.json"));
      continue;
    }
    ASSERT_TRUE(spec->top_k >= 1 && spec->top_k <= spec->experts && spec->max_positions >= 1);
    ASSERT_TRUE(std::isfinite(spec->rotary.scale * spec->logit_scale));
    for (const float frequency : spec->rotary.frequencies) ASSERT_TRUE(std::isfinite(frequency));
    if (++accepted % 10 != 0) continue;  // Sanitizers are slow to reserve so many addresses.
    const std::unique_ptr<Backend> backend = CreateCpuBackend(CpuTargets()[0], 1).value();
    ASSERT_THAT(Model::Create(*backend, *spec, {8, 8, 2, 8}).status(),
                testing::AnyOf(IsOk(), FailsWith("needs a multiple of")));
  }
  EXPECT_GT(accepted, 100);
}

Holdings Experts(std::initializer_list<int> ids) {
  Holdings experts;
  for (const int id : ids) experts.push_back(ExpertId{id});
  return experts;
}

TEST(ExpertStoreDeathTest, HoldsWhatIsFilledAndFreesTheRestWithoutTouchingNeighbours) {
  const std::unique_ptr<Backend> backend = CreateCpuBackend(CpuTargets()[0], 1).value();
  const std::unique_ptr<ExpertStore> store =
      ExpertStore::Create(*backend, {2, 3}, {.hidden_size = 200, .intermediate_size = 130}).value();
  const size_t bytes = store->blob_bytes();
  EXPECT_EQ(store->SlotsOf(1).blobs.address(), store->Blob(ExpertId{3}).address());
  ASSERT_OK(store->Open(Experts({0, 1, 2, 3, 5})));
  for (const ExpertId expert : Experts({0, 1, 2, 3, 5})) {
    backend->CopyNow(store->Blob(expert).address(),
                     Dice(static_cast<int>(expert)).Noise(bytes).data(), bytes);
  }
  store->MarkFilled(Experts({0, 1, 2, 5}));
  EXPECT_EQ(store->backed_bytes(), 5 * bytes);
  std::vector<std::byte> out(bytes);
  EXPECT_THAT(store->Read(ExpertId{3}, 0, absl::MakeSpan(out)), FailsWith("no such expert"));

  store->KeepOnly(Experts({0, 2, 3, 4}));
  EXPECT_EQ(store->held(), Experts({0, 2}));
  EXPECT_EQ(store->backed_bytes(), 2 * bytes);
  for (const ExpertId expert : store->held()) {
    ASSERT_OK(store->Read(expert, 0, absl::MakeSpan(out)));
    EXPECT_TRUE(out == Dice(static_cast<int>(expert)).Noise(bytes));
  }
  for (const ExpertId expert : Experts({-1, 1, 6})) {
    EXPECT_THAT(store->Read(expert, 0, absl::MakeSpan(out)), FailsWith("no such expert"));
  }
  for (const size_t offset : {size_t{1}, ~size_t{0}}) {
    EXPECT_THAT(store->Read(ExpertId{0}, offset, absl::MakeSpan(out)), FailsWith("outside"));
  }
  EXPECT_DEATH(backend->CopyNow(out.data(), store->Blob(ExpertId{1}).address(), bytes), "");
}

}  // namespace
}  // namespace shoal
