# PI2NLI on PARADE, with and without continuous patterns. The first trial has none.
data: parade
model: cross-encoder/nli-MiniLM2-L6-H768
head: keep
max_length: 156
pattern: {type: none}
train: {lr: 2.0e-5, epochs: 4, batch_size: 32, weight_decay: 1.0e-3}
search:
  trials: 20
  space:
    head: [keep, new]
    pattern.type: [none, alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
