#include "quantize/activations.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "passes/patterns.h"

namespace tw::quantize {
namespace {

/// A row of zeros gets this step, which has an inverse. The maximum keeps a NaN, and a step that is
/// not finite makes all the row's results so.
Expr usable_step(Expr step) { return max(step, 0x1p-100); }

/// The nearest integer, in the lowest byte. A float32 sum with this number has no fraction, which
/// takes one instruction where rounding and converting take six.
Expr nearest_level(Expr value) { return bitcast(DType::I32, value + 0x1.8p23); }

/// As integers, the magnitudes of floats keep their order and NaN is the largest. So their maximum
/// needs no test for NaN.
Expr magnitude_bits(Expr value) { return bitcast(DType::I32, value) & INT32_MAX; }

}  // namespace

Activations::Activations(Rewriter& rewriter, const Site& site)
    : target_(rewriter.target()), site_(site), activation_(rewriter.translate(site.activation)) {
  if (site.has_windows) {
    shape_ = target_.type(activation_.id()).shape;
    for (const Expr subscript : activation_.args())
      shares_scale_.push_back(varies_with_terms(site, subscript));
    return;
  }
  std::ranges::merge(site.rows, site.groups, std::back_inserter(outer_), {}, &Expr::id, &Expr::id);
  shape_ = extents_of(outer_);
  shape_.push_back(count_of(site.terms));
  shares_scale_.resize(outer_.size());
  shares_scale_.push_back(true);
}

Indices Activations::variables_at(const Indices& at) const {
  Indices variables(kMaxVars);
  for (size_t axis = 0; axis < outer_.size(); ++axis) variables[outer_[axis].id()] = at[axis];
  const Indices terms = delinearize(at.back(), extents_of(site_.terms));
  for (size_t axis = 0; axis < terms.size(); ++axis)
    variables[site_.terms[axis].id()] = terms[axis];
  return variables;
}

Expr Activations::exact(const Indices& at) const {
  return site_.has_windows ? read(activation_.id(), at) : substitute(activation_, variables_at(at));
}

Indices Activations::subscripts(Expr term) const {
  if (site_.has_windows) return {activation_.args().begin(), activation_.args().end()};
  Indices at = outer_;
  at.push_back(term);
  return at;
}

Expr Activations::rescaled(ValueId multipliers, const Indices& at) const {
  if (multipliers < 0) return exact(at);
  const Expr group = substitute(position_of(site_.groups), variables_at(at)) + site_.first_group;
  return exact(at) * read(multipliers, {group, at.back()});
}

ValueId Activations::rounded(const Encoding& encoding) const {
  const Tensor& values = encoding.rows.multipliers;
  const ValueId multipliers =
      values.size() > 0 ? target_.add_constant(values, site_.node->origins) : -1;
  const auto element = [&](const Indices& at) { return rescaled(multipliers, at); };
  return encoding.form == Form::Int8 ? by_row(element, encoding.rows.has_zero_points)
                                     : by_block(element);
}

ValueId Activations::by_row(Elements element, bool has_zero_points) const {
  const Indices at = vars_over(shape_);
  Shape rows;
  Shape reduced;
  Indices row;  // That of the element `at`.
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    (shares_scale_[axis] ? reduced : rows).push_back(shape_[axis]);
    if (!shares_scale_[axis]) row.push_back(at[axis]);
  }
  Indices along_row;
  int next_row = 0;
  int next_reduced = static_cast<int>(rows.size());
  for (size_t axis = 0; axis < shape_.size(); ++axis)
    along_row.push_back(var(shares_scale_[axis] ? next_reduced++ : next_row++, shape_[axis]));
  const auto largest = [&](Expr bits) {
    return bitcast(DType::F32, read(add(rows, bits, Reducer::Max, reduced), vars_over(rows)));
  };

  const Expr term = element(along_row);
  Expr low;
  Expr step;
  if (has_zero_points) {
    // The largest bits are those of the lowest negative float if they are unsigned, and else of the
    // highest positive one. Of 256 levels one is spare, since both ends may round outwards.
    low = min(largest(bitcast(DType::U32, term)), 0.0);
    step = max(largest(bitcast(DType::I32, term)), 0.0) * (1.0 / 254) - low * (1.0 / 254);
  } else {
    step = largest(magnitude_bits(term)) * (1.0 / 127);
  }
  const ValueId steps = add(rows, usable_step(step));
  const ValueId inverses = add(rows, 1.0 / read(steps, vars_over(rows)));
  Expr level = nearest_level(element(at) * read(inverses, row));
  Expr zero_point;
  if (has_zero_points) {
    const Expr zero = nearest_level(-low * read(inverses, vars_over(rows))) - 128;
    zero_point = cast(DType::I32, read(add(rows, cast(DType::I8, zero)), row));
    level = level + zero_point;
  }
  level = cast(DType::I32, read(add(shape_, cast(DType::I8, level)), at));
  if (has_zero_points) level = level - zero_point;
  return add(shape_, cast(DType::F32, level) * read(steps, row));
}

ValueId Activations::by_block(Elements unpadded) const {
  const int64_t terms = shape_.back().as_int().value();
  const auto element = [&](const Indices& at) {
    return guard(lt(at.back(), terms), unpadded(at), constant(DType::F32, 0));
  };
  Shape padded = shape_;
  padded.back() = padded_to_blocks(terms);
  Shape blocks = shape_;
  blocks.back() = padded.back() / kBlockTerms;

  const Indices block = vars_over(blocks);
  Indices in_block = block;
  in_block.back() = block.back() * kBlockTerms + var(static_cast<int>(block.size()), kBlockTerms);
  const ValueId peaks = add(blocks, magnitude_bits(element(in_block)), Reducer::Max, {kBlockTerms});
  const ValueId steps =
      add(blocks, usable_step(bitcast(DType::F32, read(peaks, block)) * (1.0 / 127)));
  const ValueId inverses = add(blocks, 1.0 / read(steps, block));

  const Indices at = vars_over(padded);
  Indices own_block = at;
  own_block.back() = at.back() / kBlockTerms;
  const ValueId levels =
      add(padded, cast(DType::I8, nearest_level(element(at) * read(inverses, own_block))));
  return add(padded, cast(DType::F32, cast(DType::I32, read(levels, at))) * read(steps, own_block));
}

ValueId Activations::add(Shape shape, Expr body, Reducer reducer, Shape reduced) const {
  return target_.add_compute(std::move(shape), {body, reducer, std::move(reduced)},
                             site_.node->origins);
}

Expr Activations::read(ValueId value, const Indices& at) const {
  return target_.element(value, at);
}

}  // namespace tw::quantize
