# CONAN on SherLIiC. The first trial is the paper's n=5, k=2.
data: sherliic
model: FacebookAI/roberta-base
train: {lr: 2.28e-5, weight_decay: 6.52e-2, batch_size: 20}
search:
  trials: 40
  space:
    pattern.type: [alpha, beta]
    pattern.n: [1, 5, 10, 25]
    pattern.k: {low: 1, high: 10}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
