# Do patterns help, and does NLI training beforehand? No pattern, text patterns and CONAN, on two 6-layer models.
# The grid leaves out what does not apply: n and k without CONAN, and a kept head without an NLI checkpoint.
data: levy_holt
train: {epochs: 3}
search:
  sampler: grid
  prune: false
  space:
    model: [distilbert/distilroberta-base, cross-encoder/nli-MiniLM2-L6-H768]
    head: [new, keep]
    pattern.type: [none, text, alpha]
    pattern.n: [1, 5]
