data: pairs
model: model
metric: roc_auc
pattern: {n: 2}
train: {epochs: 12, dropout: 0, precision: fp32}
search: {sampler: grid, prune: false, space: {train.lr: [3.0e-3, 1.0e-2]}}
