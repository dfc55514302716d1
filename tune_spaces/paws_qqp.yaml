# PI2NLI on PAWS-QQP, with and without continuous patterns. The first trial has none.
data: paws_qqp
pattern: {type: none}
search:
  trials: 20
  space:
    pattern.type: [none, alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
    train.epochs: [2, 4]
