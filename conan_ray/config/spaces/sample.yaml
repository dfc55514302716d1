# The search with no arguments: small enough for a laptop with two cores.
data: sample
model: cross-encoder/nli-MiniLM2-L6-H768
search:
  trials: 4
  time_budget: 3m30s
  space:
    pattern.type: [alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 4}
    train.lr: {low: 1.0e-5, high: 6.0e-5, log: true}
