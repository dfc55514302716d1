# CONAN (Schmitt and Schütze 2021) on Levy/Holt with roberta-large.
# `train` gives the paper's n=5, k=2; `tune` runs its whole grid.
data: levy_holt
negatives: 0
data_seed: 0
task: entailment
model: FacebookAI/roberta-large
head: new
other_classes: max
max_length: 256
metric: auc
threshold: dev
seeds: [0]
pattern: {type: alpha, n: 5, k: 2, layout: separate, start: random}
train:
  lr: 4.55e-6
  epochs: 5
  batch_size: 4
  dropout: 0.1
  weight_decay: 3.90e-4
  schedule: linear
  warmup: 0
  clip: 1
  patience: null
  evals_per_epoch: 1
  precision: fp32
search:
  sampler: grid
  prune: false
  space:
    pattern.type: [alpha, beta]
    pattern.n: [1, 5, 10, 25, 50, 75, 100]
    pattern.k: {low: 1, high: 10}
