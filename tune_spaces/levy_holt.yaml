# CONAN on Levy/Holt. The first trial is the paper's best model: n=5, k=2.
data: levy_holt
model: FacebookAI/roberta-base
search:
  trials: 40
  space:
    pattern.type: [alpha, beta]
    pattern.n: [1, 5, 10, 25]
    pattern.k: {low: 1, high: 10}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
