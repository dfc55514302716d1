# The search for paraphrase data that comes with no settings file: PI2NLI, without and with patterns.
task: paraphrase
pattern: {type: none}
search:
  trials: 12
  space:
    pattern.type: [none, alpha, beta]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
    train.epochs: [2, 4]
