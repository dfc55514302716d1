# The search for paraphrase data that comes with no settings file: PI2NLI, with and without patterns.
task: paraphrase
model: cross-encoder/nli-MiniLM2-L6-H768
head: auto
pattern: {type: none}
train: {lr: 2.0e-5, epochs: 4, batch_size: 32, weight_decay: 1.0e-3}
search:
  trials: 12
  space:
    head: [auto, new]
    pattern.type: [none, alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
