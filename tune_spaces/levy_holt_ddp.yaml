# CONAN on Levy/Holt, with each trial spread over 2 DDP workers by Ray Train.
data: levy_holt
resources: {workers: 2}
search:
  trials: 12
  space:
    pattern.type: [alpha, beta, none]
    pattern.n: [1, 2, 5, 10]
    pattern.k: {low: 1, high: 10}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
    train.epochs: [2, 4]
