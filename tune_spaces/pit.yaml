# PI2NLI on PIT, with and without continuous patterns. The first trial has none.
data: pit
pattern: {type: none}
search:
  trials: 20
  space:
    pattern.type: [none, alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 1.5e-5, high: 1.5e-4, log: true}
    train.epochs: [2, 4]
