// The steps of an online softmax.

fn is_visible(logit: f32) -> bool { return bitcast<u32>(logit) != 0xff800000u; }

fn highest_logit(logits: vec4<f32>, row_max: f32) -> f32 {
  return max_f32(max_f32(max_f32(logits.x, logits.y), max_f32(logits.z, logits.w)), row_max);
}

// While all of a row's logits are -inf, their weights must be zero and not NaN.
fn weight_of(logit: f32, row_max: f32) -> f32 { return select(0.0f, exp(logit - row_max), is_visible(logit)); }

fn weights_of(logits: vec4<f32>, row_max: f32) -> vec4<f32> {
  return vec4(weight_of(logits.x, row_max), weight_of(logits.y, row_max),
              weight_of(logits.z, row_max), weight_of(logits.w, row_max));
}
