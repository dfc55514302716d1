# CONAN on Levy/Holt, with each trial spread over 2 DDP workers by Ray Train.
data: levy_holt
model: FacebookAI/roberta-base
resources: {workers: 2}
search:
  trials: 12
  space:
    pattern.type: [alpha, beta]
    pattern.n: [1, 5, 10, 25]
    pattern.k: {low: 1, high: 10}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
