// Top-p for the grouped race: whether a winner lies in the nucleus, without finding where the nucleus ends.
//
// A token is inside if the mass ranked above it is below top_p of the total. Rough masses nearly always settle that.

class Nucleus {
 public:
  // The total is that of the `candidates` that `survivors` keeps.
  Nucleus(GroupedRow& row, const Exponents& exponents, const MinP& survivors, Ranks candidates, float top_p)
      : row_(row), exponents_(exponents), survivors_(survivors), candidates_(candidates), top_p_(top_p) {
    F32 sum{};
    for (int64_t g = 0; g < row.groups(); g += kWidth) {
      sum += zero_unless(row.may_hold(candidates, g), rough_weights(exponents.of(load<F32>(row.maxima() + g))));
    }
    total_of_maxima_ = sum_of(sum);
  }

  // `above` are the ranks above the token.
  bool holds_token_below(Ranks above) {
    // Rough weights cannot tell on which side of min-p a token lies.
    if (survivors_.is_on() || !exponents_.is_plain()) return holds_exactly(above);
    double mass;
    if (total_ == 0) {
      // The groups' maxima are some of the tokens, and in a peaked row they hold nearly all the mass.
      if (is_surely_inside(rough_mass(above, top_p_ * total_of_maxima_), total_of_maxima_)) return true;
      mass = find_rough_total_and_mass(above);
    } else {
      mass = rough_mass(above, (top_p_ * total_ + dropped()) * (1 + 2 * kBand));
    }
    if (is_surely_inside(mass, total_)) return true;
    return mass * (1 - kBand) - dropped() <= top_p_ * total_ && holds_exactly(above);
  }

 private:
  // It covers the error of two rough sums, 0.02% each, and the 0.05% that a total leaves out.
  static constexpr double kBand = 1.5e-3, kLeftOut = 5e-4;

  // The most that the exact masses, which are integers, fall short of their weights.
  double dropped() const { return row_.columns() * 0x1p-38; }
  bool is_surely_inside(double mass, double total) const { return mass * (1 + kBand) < top_p_ * (total - dropped()); }

  static double sum_of(F32 lanes) {
    float sum = 0;
    for (int i = 0; i < kWidth; ++i) sum += lanes[i];
    return sum;
  }

  // 2^y for y <= 0, within 0.01%, and never under 2^-100.
  [[gnu::always_inline]] static F32 rough_powers(F32 y) {
    y = maximum(y, splat<F32>(-100.0f));
    const F32 rounded = y + 0x1.8p23f, f = y - (rounded - 0x1.8p23f);
    F32 power = multiply_add(f, splat<F32>(0.05517167f), splat<F32>(0.24261113f));
    power = multiply_add(power, f, splat<F32>(0.69326097f));
    power = multiply_add(power, f, splat<F32>(0.99992806f));
    return (F32)((U32)power + ((U32)rounded << 23));
  }

  static F32 rough_weights(F32 exponents) { return rough_powers(exponents * float(1 / kLn2)); }

  // Adds up floats for a few groups at a time, which keeps their rounding far below the band.
  class Sum {
   public:
    void add(F32 weights) {
      recent_ += weights;
      if (++count_ % 16 == 0) flush();
    }
    double so_far() const { return earlier_; }  // without the last few
    double all() { return flush(), earlier_; }

   private:
    void flush() {
      earlier_ += sum_of(recent_);
      recent_ = F32{};
    }

    F32 recent_{};
    double earlier_ = 0;
    int count_ = 0;
  };

  // Adds the rough weights of group `g`: all to `total` if that is given, and those of `ranks` to `mass`.
  template <bool kWithTotal>
  [[gnu::always_inline]] void weigh_group(int64_t g, Ranks ranks, Sum& mass, Sum* total) {
    const float* logits = row_.group(g);
    const float largest = exponents_.largest(), scale = exponents_.reciprocal() * float(1 / kLn2);
    const bool is_split = ranks.last_tie / kRaceGroup == g;
    const float lowest = ranks.last_tie < g * kRaceGroup ? next_above(ranks.lowest) : ranks.lowest;
    F32 held{}, all{};
#pragma GCC unroll 16
    for (int i = 0; i < kRaceGroup; i += kWidth) {
      const F32 x = load<F32>(logits + i), weights = rough_powers((x - largest) * scale);
      held += zero_unless(x >= lowest, weights);
      if constexpr (kWithTotal) all += zero_unless(x >= candidates_.lowest, weights);
    }
    if (is_split) {  // only some of its ties count
      held = F32{};
      for (int i = 0; i < kRaceGroup; i += kWidth) {
        const F32 x = load<F32>(logits + i);
        held += zero_unless(ranks.hold(x, GroupedRow::tokens_at(g, i)), rough_powers((x - largest) * scale));
      }
    }
    mass.add(held);
    if constexpr (kWithTotal) total->add(all);
  }

  // It may stop once it has passed `enough`.
  [[gnu::noinline]] double rough_mass(Ranks ranks, double enough) {
    Sum mass;
    row_.for_each_group(ranks, [&](int64_t g) {
      weigh_group<false>(g, ranks, mass, nullptr);
      return mass.so_far() <= enough;
    });
    return mass.all();
  }

  [[gnu::noinline]] double find_rough_total_and_mass(Ranks ranks) {
    // All the logits below this together weigh next to nothing.
    const float light = survivors_.softmax.logit_below(kLeftOut * total_of_maxima_ / row_.columns());
    Sum mass, total;
    row_.for_each_group(Ranks::from(std::max(candidates_.lowest, std::min(light, ranks.lowest))), [&](int64_t g) {
      weigh_group<true>(g, ranks, mass, &total);
      return true;
    });
    total_ = total.all();
    return mass.all();
  }

  [[gnu::noinline]] int64_t exact_mass(Ranks ranks) {
    Mass mass(survivors_.softmax);
    row_.for_each_group(ranks, [&](int64_t g) {
      const float* logits = row_.group(g);
      for (int i = 0; i < kRaceGroup; i += kWidth) {
        const F32 x = load<F32>(logits + i);
        const I32 is_held = ranks.hold(x, GroupedRow::tokens_at(g, i));
        if (less(is_held, I32{})) mass.add(x, is_held & survivors_.keeps(x));
      }
      return true;
    });
    return mass.total();
  }

  bool holds_exactly(Ranks above) {
    if (nucleus_ == 0) {
      const float massless = survivors_.softmax.logit_below(0x1p-38);
      nucleus_ = nucleus_of(top_p_, exact_mass(Ranks::from(std::max(candidates_.lowest, massless))));
    }
    return exact_mass(above) < nucleus_;
  }

  GroupedRow& row_;
  Exponents exponents_;
  MinP survivors_;
  Ranks candidates_;
  float top_p_;
  double total_of_maxima_, total_ = 0;  // both rough, and 0 until it is needed
  int64_t nucleus_ = 0;                 // exact, and 0 until it is needed
};
