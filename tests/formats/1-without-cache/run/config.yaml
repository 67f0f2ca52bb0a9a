recipe: portable
budget:
  steps: 6
data:
  sources:
  - /tmp/format-1-sources/answers.jsonl
  valid: []
  tokenizer: bpe
  vocab_size: 290
  encoding: utf-8
  shard_tokens: 33554432
model:
  layers: 1
  width: 8
  heads: 1
  kv_heads: 1
  ffn_width: 16
  context: 8
training:
  batch_tokens: 32
  learning_rate: 0.07
  embedding_learning_rate: 0.315
  head_learning_rate: 0.021
  weight_decay: 0.05
  dropout: 0.0
  bigram_tokens: 0
  softmax_samples: 0
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  keep_checkpoints: 0
  prompt: ''
  valid_bytes: 250000
  tensorboard: false
analysis:
  tokens: 2640
slurm: {}
ssh: {}
vast: {}
