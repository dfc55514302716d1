# PI2NLI with no training, for `train`. --data picks another benchmark.
# The paper's other checkpoint is --model ynie/xlnet-large-cased-snli_mnli_fever_anli_R1_R2_R3-nli.
data: mrpc
negatives: 0
data_seed: 0
task: paraphrase
model: ynie/roberta-large-snli_mnli_fever_anli_R1_R2_R3-nli
head: keep
other_classes: max
max_length: 156
metric: f1
threshold: 0
seeds: [0]
pattern: {type: none}
train:
  epochs: 0
