# PI2NLI on PAWS-Wiki, with and without continuous patterns. The first trial has none.
data: paws_wiki
pattern: {type: none}
train: {batch_size: 32, evals_per_epoch: 4}
search:
  trials: 12
  space:
    pattern.type: [none, alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
