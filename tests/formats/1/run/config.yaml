recipe: portable
budget:
  steps: 20
data:
  sources:
  - /tmp/format-1/stories.jsonl
  valid: []
  tokenizer: bpe
  vocab_size: 280
  encoding: utf-8
  shard_tokens: 2048
model:
  layers: 1
  width: 8
  heads: 1
  kv_heads: 1
  ffn_width: 16
  context: 32
training:
  batch_tokens: 256
  learning_rate: 0.06
  embedding_learning_rate: 0.21
  head_learning_rate: 0.048
  weight_decay: 0.005
  dropout: 0.0
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  keep_checkpoints: 0
  prompt: ''
  valid_bytes: 2000
analysis:
  tokens: 2560
slurm: {}
