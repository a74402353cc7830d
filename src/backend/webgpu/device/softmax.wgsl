// The step of an online softmax.

// WGSL promises nothing of exp(-inf).
fn weight_of(logit: f32, shift: f32) -> f32 { return select(0.0f, exp(logit - shift), bitcast<u32>(logit) != 0xff800000u); }
