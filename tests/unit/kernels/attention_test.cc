// Attention, and the norms and rotations that lead up to it.
#include <numeric>
#include <tuple>

#include "tests/unit/kernels/kernel_test.h"

namespace shoal {
namespace {

constexpr float kEpsilon = 1e-3F;

// Normalises `values` in runs as long as `weight`, if there is one.
Estimates Normalized(const Floats& values, const Floats& weight, float epsilon = kEpsilon) {
  Estimates out;
  const int run = std::ssize(weight);
  for (int i = 0; run == 0 && i < std::ssize(values); ++i) out.push_back({values[i]});
  for (int first = 0; run > 0 && first < std::ssize(values); first += run) {
    const double rms = std::sqrt(Dot(&values[first], &values[first], run).value / run + epsilon);
    for (int i = 0; i < run; ++i) {
      out.push_back(Estimate{values[first + i] * weight[i] / rms}.Rounded((run + 6) * kFloatError));
    }
  }
  return out;
}

TEST_P(KernelTest, RmsNorm) {
  constexpr int kRows = 19;
  for (const int width : {1, 17, 1030}) {
    Floats in = Random(kRows * width, 50);
    std::fill_n(in.begin(), width, 0);
    const Floats weight = Random(width);
    Estimates expected = Normalized(in, weight);
    for (Estimate& estimate : expected) estimate = estimate.Rounded(kBf16Error);
    const Floats out = Invariant(kRows, [&](Piece piece) {
      return OutputOf(RmsNorm{Count(piece.rows),
                              DeviceRows<float>{Put(piece.Of(in, width)), width},
                              {},
                              Put(weight),
                              kEpsilon,
                              Blank<Bf16>(piece.rows, width)});
    });
    EXPECT_TRUE(Close(out, expected)) << width;

    Floats selected = Piece{18, 1}.Of(out, width);
    Append(selected, Piece{4, 1}.Of(out, width));
    EXPECT_EQ(selected,
              OutputOf(RmsNorm{Count(2), DeviceRows<float>{Put(in), width}, Put(Ints{18, 4}),
                               Put(weight), kEpsilon, Blank<Bf16>(2, width)}));
  }
}

TEST_P(KernelTest, RmsNormOfPartOfAWiderRow) {
  constexpr int kRows = 11, kWide = 150;
  const Floats in = Random(kRows * kWide, 50);
  for (const Piece columns : {Piece{0, 70}, Piece{70, 34}, Piece{104, 46}}) {
    const Floats weight = Random(columns.rows);
    Estimates expected;
    for (int row = 0; row < kRows; ++row) {
      Append(expected, Normalized(columns.Of(Piece{row, 1}.Of(in, kWide)), weight));
    }
    for (Estimate& estimate : expected) estimate = estimate.Rounded(kBf16Error);
    const Floats out = Invariant(kRows, [&](Piece piece) {
      const DeviceRows<float> wide{Put(piece.Of(in, kWide)), kWide};
      return OutputOf(RmsNorm{Count(piece.rows),
                              wide.From(columns.first),
                              {},
                              Put(weight),
                              kEpsilon,
                              Blank<Bf16>(piece.rows, columns.rows)});
    });
    EXPECT_TRUE(Close(out, expected)) << columns.first;
  }
}

TEST_P(KernelTest, RotaryTable) {
  const Ints positions = {0, 1, 2, 63, 64, 511, 4097, 131071, 7, 1000000};
  const Floats frequencies = {1, 0.3F, 0.011F, 1e-4F, 1e-6F};
  Estimates expected;
  for (const int position : positions) {
    for (const bool sine : {false, true}) {
      for (const float frequency : frequencies) {
        const double angle = static_cast<float>(position) * frequency;
        expected.push_back({1.25 * (sine ? std::sin(angle) : std::cos(angle)), 4 * kFloatError});
      }
    }
  }
  const Floats out = Invariant(std::ssize(positions), [&](Piece piece) {
    return OutputOf(RotaryTable{Count(piece.rows), Put(piece.Of(positions)), Put(frequencies), 1.25,
                                Blank<float>(piece.rows, 10)});
  });
  EXPECT_TRUE(Close(out, expected));
}

// One sequence. The cache's layout is the back end's own, so keys and values show only in what
// attention makes of them.
class SequenceTest : public KernelTest {
 protected:
  // Caches some tokens of `rows`, which are like `projected`, and returns their queries.
  virtual DeviceRows<Bf16> Cache(Piece piece, const Floats& rows) = 0;
  // These two are as they are before rounding to BF16. A token's keys are followed by its values.
  virtual Estimates QueriesOf(int token) const = 0;
  virtual Estimates CachedOf(int token) const = 0;

  // With rotations that change nothing.
  void StartSequence(const AttentionShape& new_shape, int length, int width, int new_turned) {
    shape = new_shape;
    length_ = length;
    turned = new_turned;
    scale = 12 / std::sqrt(static_cast<float>(shape.head_size));  // So that single keys matter.
    projected_width = width;
    projected = Random(length * width);
    rotary.assign(length * turned, 0);
    for (int token = 0; token < length; ++token)
      std::fill_n(&rotary[token * turned], turned / 2, 1);
    pages_.resize(CeilDiv(length, kPageTokens));
    std::iota(pages_.begin(), pages_.end(), 0);
    const size_t bytes = backend->CacheBytes(shape);
    memory_ = Blank<std::byte>(2 * bytes * pages_.size()).values;
    cache = {memory_.Slice(bytes, bytes), 2 * bytes};
  }

  // Rotates the halves of the `turned` numbers from `first` on.
  void Turn(int token, Estimates& values, int first) const {
    const int half = turned / 2;
    for (int i = 0; i < half; ++i) {
      const Estimate low = values[first + i];
      const Estimate high = values[first + half + i];
      const double cos = rotary[token * turned + i];
      const double sin = rotary[token * turned + half + i];
      const double error = low.Rounded(2 * kFloatError).error + high.Rounded(2 * kFloatError).error;
      values[first + i] = {low.value * cos - high.value * sin, error};
      values[first + half + i] = {high.value * cos + low.value * sin, error};
    }
  }

  DeviceSpan<int32_t> SlotsOf(Piece piece) {
    Ints slots;
    for (int token = piece.first; token < piece.first + piece.rows; ++token) {
      slots.push_back(pages_[token / kPageTokens] * kPageTokens + token % kPageTokens);
    }
    return Put(slots);
  }

  // The cache holds its inputs to within the relative error `rounding`. The first `unasked` tokens
  // are only cached. The twin is slow, so it checks those at the edges of pages and of the window.
  void Check(double rounding, int unasked = 0) {
    const int width = shape.query_heads * shape.value_size();
    const Floats out = Invariant(length_ - unasked, [&](Piece piece) {
      if (piece.first == 0) Restart(unasked);
      return Compute({unasked + piece.first, piece.rows});
    });
    const auto out_of = [&](Piece piece) {
      return Piece{piece.first - unasked, piece.rows}.Of(out, width);
    };
    for (const Piece decoded : {Piece{length_ - 1, 1}, Piece{length_ - 9, 5}}) {
      backend->SetThreads(decoded.rows == 1 ? 7 : 1);
      EXPECT_TRUE(SameBits(Compute(decoded), out_of(decoded)));
    }
    Floats cached;
    for (int token = 0; token < length_; ++token) {
      for (const Estimate& estimate : CachedOf(token)) cached.push_back(estimate.value);
      const auto at_edge = [&](int position) { return (position + 1) % kPageTokens <= 1; };
      if (token < unasked || (token > 8 && token < length_ - 2 && !at_edge(token) &&
                              (token + 1 < window || !at_edge(token - window)))) {
        continue;
      }
      Estimates rotated = QueriesOf(token);
      for (Estimate& estimate : rotated) estimate = estimate.Rounded(kBf16Error);
      ASSERT_TRUE(Close(Piece{token, 1}.Of(queries_, Width(shape.query_heads)), rotated))
          << "token " << token;
      ASSERT_TRUE(Close(out_of({token, 1}), Twin(token, cached, rounding))) << "token " << token;
    }
  }

  int Width(int heads) const { return heads * shape.head_size; }

  AttentionShape shape;
  float scale = 1;
  int window = 0;
  int turned = 0;
  int projected_width = 0;
  Floats projected, rotary, sinks;
  LayerCache cache;

 private:
  // Sequences start in pages whose last owner has left anything at all.
  void Restart(int unasked) {
    const std::vector ones(memory_.size(), std::byte{0xff});
    backend->Upload(memory_, ones);
    CHECK_OK(backend->Finish());
    dice.Shuffle(pages_);
    queries_.assign(length_ * Width(shape.query_heads), 0);
    if (unasked > 0) Cache({0, unasked}, projected);
  }

  Floats Compute(Piece piece) {
    const DeviceRows<Bf16> rotated = Cache(piece, projected);
    std::ranges::copy(Get(rotated), &queries_[piece.first * rotated.width]);

    // As two chunks, each with a page table of its own.
    Ints table = pages_;
    Append(table, pages_);
    const int half = piece.rows / 2;
    std::vector<Chunk> chunks = {
        {half, piece.rows - half, piece.first + half, static_cast<int>(pages_.size())}};
    if (half > 0) chunks.insert(chunks.begin(), {0, half, piece.first, 0});
    return OutputOf(Attend{Count(chunks.size()), Put(chunks), Put(table), shape, scale, rotated,
                           cache, Blank<Bf16>(piece.rows, shape.query_heads * shape.value_size()),
                           window, Put(sinks)});
  }

  // The output for `token`, from the kernel's own queries.
  Estimates Twin(int token, const Floats& cached, double rounding) const {
    const int size = shape.value_size();
    Estimates out(shape.query_heads * size);
    for (int head = 0; head < shape.query_heads; ++head) {
      const float* query = &queries_[Width(token * shape.query_heads + head)];
      const int kv_head = head / (shape.query_heads / shape.kv_heads);
      Estimate* sums = &out[head * size];
      double total = sinks.empty() ? 0 : std::exp(static_cast<double>(sinks[head]));
      double score_error = 0;
      for (int other = window > 0 ? std::max(token + 1 - window, 0) : 0; other <= token; ++other) {
        const float* key = &cached[Width(other * 2 * shape.kv_heads + kv_head)];
        const float* value = key + Width(shape.kv_heads);
        const Estimate score = Dot(query, key, shape.head_size);
        score_error =
            std::max(score_error, score.error * (1 + rounding / (shape.head_size * kFloatError)));
        const double weight = std::exp(scale * score.value);
        total += weight;
        for (int i = 0; i < size; ++i) {
          sums[i].value += weight * value[i];
          sums[i].error += weight * (value[i] < 0 ? -value[i] : value[i]);
        }
      }
      // Weights are rounded to BF16 before they meet the values.
      const double relative = std::expm1(2 * scale * score_error) + rounding + kBf16Error +
                              4 * kExpError + token * kFloatError;
      for (int i = 0; i < size; ++i) {
        sums[i] =
            Estimate{sums[i].value / total, sums[i].error / total * relative + 0x1p-126}.Rounded(
                kBf16Error);
      }
    }
    return out;
  }

  int length_ = 0;
  Ints pages_;
  DeviceBytes memory_;
  Floats queries_;
};

class AttentionTest : public SequenceTest {
 protected:
  // With no norm, clip or rotation, so that the cache holds its inputs exactly.
  void Start(const AttentionShape& heads, int length, int rotated = 0) {
    StartSequence(heads, length, (heads.query_heads + 2 * heads.kv_heads) * heads.head_size,
                  rotated > 0 ? rotated : heads.head_size);
  }

  float clip = 0;
  Floats query_norm, key_norm;

 private:
  DeviceRows<Bf16> Cache(Piece piece, const Floats& rows) override {
    const RotateAndCache op{.count = Count(piece.rows),
                            .shape = shape,
                            .qkv = {Put(piece.Of(rows, projected_width)), projected_width},
                            .clip = clip,
                            .query_norm = Put(query_norm),
                            .key_norm = Put(key_norm),
                            .epsilon = kEpsilon,
                            .rotary = {Put(piece.Of(rotary, turned)), turned},
                            .cache_slots = SlotsOf(piece),
                            .cache = cache,
                            .queries = Blank<Bf16>(piece.rows, Width(shape.query_heads))};
    backend->Enqueue(op);
    return op.queries;
  }

  Estimates QueriesOf(int token) const override {
    return Prepared(token, {0, shape.query_heads}, query_norm, /*rotate=*/true);
  }

  Estimates CachedOf(int token) const override {
    const int heads = shape.kv_heads;
    Estimates row = Prepared(token, {shape.query_heads, heads}, key_norm, /*rotate=*/true);
    Append(row, Prepared(token, {shape.query_heads + heads, heads}, {}, /*rotate=*/false));
    return row;
  }

  Estimates Prepared(int token, Piece heads, const Floats& norm, bool rotate) const {
    Estimates out =
        Normalized(heads.Of(Piece{token, 1}.Of(projected, projected_width), shape.head_size), norm);
    for (Estimate& x : out) x.value = clip > 0 ? std::clamp<double>(x.value, -clip, clip) : x.value;
    for (int head = 0; rotate && head < heads.rows; ++head) Turn(token, out, Width(head));
    return out;
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, AttentionTest, EveryTarget(), TargetName);

TEST_P(AttentionTest, AcrossPagesAndSegments) {
  const std::pair<AttentionShape, int> cases[] = {{{6, 2, 10}, 530},          {{1, 1, 64}, 2180},
                                                  {{4, 1, 128}, 270},         {{3, 1, 130}, 131},
                                                  {{1, 1, kMaxHeadSize}, 66}, {{101, 1, 2}, 67}};
  for (const auto& [heads, length] : cases) {
    SCOPED_TRACE(heads.head_size);
    Start(heads, length);
    Check(/*rounding=*/0);
  }
}

TEST_P(AttentionTest, WithNormsClipAndRotation) {
  constexpr int kLength = 11;
  for (const bool each_head : {true, false}) {
    Start({4, 2, 22}, kLength);
    scale = 1;
    rotary = Random(rotary.size());
    clip = each_head ? 0 : 0.75;
    query_norm = Random(Width(each_head ? 1 : 4));
    key_norm = Random(Width(each_head ? 1 : 2));
    Check(kBf16Error);
  }
}

TEST_P(AttentionTest, WithPartOfEachHeadRotated) {
  for (const auto& [size, rotated] : {std::pair(22, 2), {22, 12}, {128, 64}}) {
    Start({4, 2, size}, 11, rotated);
    scale = 4.0F / size;
    rotary = Random(rotary.size());
    query_norm = Random(size);
    key_norm = Random(size);
    Check(kBf16Error);
  }
}

TEST_P(AttentionTest, WithinAWindow) {
  const std::tuple<AttentionShape, int, int> cases[] = {
      {{6, 2, 10}, 1, 140}, {{6, 2, 10}, 70, 660}, {{8, 1, 64}, 128, 270}, {{2, 1, 6}, 600, 1190}};
  for (const auto& [heads, seen, length] : cases) {
    SCOPED_TRACE(seen);
    Start(heads, length);
    window = seen;
    Check(/*rounding=*/0);
  }
}

TEST_P(AttentionTest, WithSinks) {
  for (const int seen : {0, 70}) {
    Start({6, 2, 10}, 530);
    window = seen;
    sinks = {-200, 0, 5, 9, 14, 200};
    Check(/*rounding=*/0);
  }
}

// A projected row is the query heads, then the latent, as if one matrix had made both.
class LatentAttentionTest : public SequenceTest {
 protected:
  // Each latent's numbers have one size, so its norm gives exactly the weights and their signs.
  void Start(int heads, int latent_size, int rotated, int plain, int length) {
    plain_ = plain;
    StartSequence({heads, 1, latent_size + rotated, latent_size}, length,
                  heads * (plain + rotated) + latent_size + rotated, rotated);
    norm_ = Random(latent_size);
    absorbed_ = Random(length * Width(heads));
    for (int token = 0; token < length; ++token) {
      float* latent = &projected[token * projected_width + LatentColumn()];
      for (int i = 0; i < latent_size; ++i) latent[i] = (dice.OneIn(2) ? 1 : -1) * (1 + token % 3);
    }
  }

  bool interleaved = false;
  float epsilon = 0;

 private:
  int LatentColumn() const { return projected_width - shape.head_size; }

  DeviceRows<Bf16> Cache(Piece piece, const Floats& rows) override {
    const int heads = shape.query_heads;
    const DeviceRows<float> in{Put(piece.Of(rows, projected_width)), projected_width};
    const RotateAndCacheLatents op{
        .count = Count(piece.rows),
        .shape = shape,
        .projected_queries = in,
        .latents = in.From(LatentColumn()),
        .norm = Put(norm_),
        .epsilon = epsilon,
        .rotary = {Put(piece.Of(rotary, turned)), turned},
        .interleaved = interleaved,
        .cache_slots = SlotsOf(piece),
        .cache = cache,
        .plain_queries = Blank<Bf16>(piece.rows, heads * plain_),
        .queries = PutBf16(piece.Of(absorbed_, Width(heads)), Width(heads))};
    backend->Enqueue(op);
    if (&rows != &projected) return op.queries;
    Floats plain;
    for (int i = piece.first * heads; i < (piece.first + piece.rows) * heads; ++i) {
      Append(plain, Piece{QueryStart(i / heads, i % heads), plain_}.Of(rows));
    }
    EXPECT_TRUE(Get(op.plain_queries) == plain);
    return op.queries;
  }

  int QueryStart(int token, int head) const {
    return token * projected_width + head * (plain_ + turned);
  }

  // Of the numbers at `first` in `projected`.
  Estimates Rotated(int token, int first) const {
    Estimates halves(turned);
    for (int i = 0; i < turned; ++i) {
      halves[interleaved ? i % 2 * turned / 2 + i / 2 : i] = {projected[first + i]};
    }
    Turn(token, halves, 0);
    return halves;
  }

  Estimates QueriesOf(int token) const override {
    Estimates out;
    for (int head = 0; head < shape.query_heads; ++head) {
      const Piece kept{Width(token * shape.query_heads + head), shape.latent_size};
      for (const float value : kept.Of(absorbed_)) out.push_back({value});
      Append(out, Rotated(token, QueryStart(token, head) + plain_));
    }
    return out;
  }

  Estimates CachedOf(int token) const override {
    const int first = token * projected_width + LatentColumn();
    Estimates key = Normalized(Piece{first, shape.latent_size}.Of(projected), norm_, epsilon);
    Append(key, Rotated(token, first + shape.latent_size));
    Append(key, Estimates(key));
    return key;
  }

  int plain_ = 0;
  Floats norm_;
  Floats absorbed_;  // What the queries hold before, and keep where they are not rotated.
};

INSTANTIATE_TEST_SUITE_P(Targets, LatentAttentionTest, EveryTarget(), TargetName);

TEST_P(LatentAttentionTest, AcrossPagesAndSegments) {
  Start(/*heads=*/5, /*latent_size=*/22, /*rotated=*/6, /*plain=*/10, /*length=*/530);
  Check(/*rounding=*/0);
  interleaved = true;
  Start(/*heads=*/70, /*latent_size=*/70, /*rotated=*/2, /*plain=*/2, /*length=*/67);
  Check(/*rounding=*/0, /*unasked=*/50);
}

TEST_P(LatentAttentionTest, AtThePublishedSize) {
  Start(/*heads=*/16, kMaxHeadSize, /*rotated=*/64, /*plain=*/128, /*length=*/330);
  Check(/*rounding=*/0, /*unasked=*/317);
}

TEST_P(LatentAttentionTest, WithANormAndEitherRotation) {
  for (const bool neighbours : {false, true}) {
    Start(/*heads=*/3, /*latent_size=*/18, /*rotated=*/12, /*plain=*/14, /*length=*/11);
    interleaved = neighbours;
    epsilon = 0.1F;
    scale = 1;
    projected = Random(projected.size());
    rotary = Random(rotary.size());
    Check(kBf16Error);
  }
}

TEST_P(LatentAttentionTest, TheCacheHoldsEachTokenOnce) {
  EXPECT_EQ(backend->CacheBytes({128, 1, kMaxLatentHeadSize, kMaxHeadSize}),
            sizeof(Bf16) * kPageTokens * kMaxLatentHeadSize);
}

}  // namespace
}  // namespace shoal
