# The search for entailment data that comes with no settings file: CONAN, from the paper's recipe.
task: entailment
model: FacebookAI/roberta-base
search:
  trials: 20
  space:
    pattern.type: [alpha, beta]
    pattern.n: [1, 5, 10]
    pattern.k: {low: 1, high: 10}
    train.lr: {low: 5.0e-6, high: 5.0e-5, log: true}
