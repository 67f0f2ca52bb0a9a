recipe: portable
budget:
  steps: 2
data:
  sources:
  - /tmp/format-1-documents/text
  valid: []
  tokenizer: char
  encoding: utf-8
  shard_tokens: 33554432
model:
  layers: 1
  width: 8
  heads: 1
  kv_heads: 1
  ffn_width: 16
  context: 16
training:
  batch_tokens: 64
  learning_rate: 0.07
  embedding_learning_rate: 0.315
  head_learning_rate: 0.021
  weight_decay: 0.05
  dropout: 0.0
  bigram_tokens: 0
  softmax_samples: 0
  seed: 0
  compile: false
  keep_checkpoints: 0
  prompt: ''
  valid_bytes: 250000
  tensorboard: false
analysis:
  tokens: 672
slurm: {}
ssh: {}
vast: {}
