# PI2NLI, fine-tuned on QQP, where dev is checked twice an epoch. For `train`.
# The paper's other checkpoint is --model ynie/xlnet-large-cased-snli_mnli_fever_anli_R1_R2_R3-nli.
data: qqp
negatives: 0
data_seed: 0
task: paraphrase
model: ynie/roberta-large-snli_mnli_fever_anli_R1_R2_R3-nli
head: new
other_classes: max
max_length: 156
metric: f1
threshold: 0
seeds: [0, 1, 2, 3, 4]
pattern: {type: none}
train:
  lr: 1.0e-5
  epochs: 100  # the paper has no limit; patience ends the run
  batch_size: 32
  dropout: 0.1
  weight_decay: 1.0e-3
  schedule: constant
  warmup: 0
  clip: null
  patience: 6
  evals_per_epoch: 2
  precision: fp32
