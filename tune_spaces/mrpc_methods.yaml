# PI2NLI (task: paraphrase) beside a plain classifier that reads each pair one way (task: entailment),
# each with the NLI checkpoint's head and with a new one.
data: mrpc
model: cross-encoder/nli-MiniLM2-L6-H768
max_length: 156
pattern: {type: none}
train: {lr: 2.0e-5, epochs: 2, batch_size: 32, weight_decay: 1.0e-3}
search:
  sampler: grid
  prune: false
  space:
    task: [paraphrase, entailment]
    head: [new, keep]
