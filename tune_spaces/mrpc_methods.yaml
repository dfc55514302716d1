# PI2NLI (task: paraphrase) beside a plain classifier that reads each pair one way (task: entailment),
# each with the NLI checkpoint's head and with a new one.
data: mrpc
model: cross-encoder/nli-MiniLM2-L6-H768
pattern: {type: none}
search:
  sampler: grid
  prune: false
  space:
    task: [paraphrase, entailment]
    head: [new, keep]
