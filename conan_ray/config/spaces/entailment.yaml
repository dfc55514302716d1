# The search for entailment data that comes with no settings file: CONAN, and no pattern.
task: entailment
search:
  trials: 20
  space:
    pattern.type: [alpha, beta, none]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
    train.epochs: [2, 4]
