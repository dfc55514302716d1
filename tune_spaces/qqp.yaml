# PI2NLI on QQP, with and without continuous patterns. The first trial has none.
data: qqp
pattern: {type: none}
train: {batch_size: 32, evals_per_epoch: 9}
search:
  trials: 8
  space:
    pattern.type: [none, alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
