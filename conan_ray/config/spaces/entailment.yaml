# The search for entailment data that comes with no settings file: CONAN, and no pattern.
task: entailment
search:
  trials: 20
  space:
    pattern.type: [alpha, beta, none]
    pattern.n: [1, 2, 5]
    pattern.k: {low: 1, high: 5}
    train.lr: {low: 1.5e-5, high: 1.5e-4, log: true}
    train.epochs: [2, 4]
