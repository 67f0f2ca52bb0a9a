format: 2
recipe: portable
base: /tmp/format-2/chat/pretrained
budget:
  steps: 3
data:
  sources:
  - /tmp/format-2/faq.csv
  valid: []
  tokenizer: /tmp/format-2/chat/pretrained/tokenizer.json
  parse_special: false
  encoding: utf-8
  lines: false
  keep_markup: false
  conversations: true
  dedup: false
  shard_tokens: 33554432
model:
  layers: 1
  width: 8
  heads: 1
  kv_heads: 1
  ffn_width: 16
  context: 256
  qk_norm: true
  tied_embeddings: false
  norm_weights: false
  zero_init: true
  rope_base: 10000.0
  embedding_norm: true
  smear: true
  attention_scale: 1.44
training:
  batch_tokens: 256
  optimizer: adamw
  normuon: false
  betas:
  - 0.9
  - 0.95
  grad_clip: 1.0
  schedule: wsd
  warmup_ratio: 0.05
  warmup_steps: 0
  min_lr_ratio: 0.05
  learning_rate: 0.001
  residual_lr_ratio: 1.0
  soft_tying: false
  weight_decay: 0.01
  head_weight_decay: 0.0
  embedding_weight_decay: 0.0
  z_loss: 0.0
  dropout: 0.0
  bigram_tokens: 0
  softmax_samples: 0
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  keep_checkpoints: 0
  prompt: ''
  valid_bytes: 2000
analysis:
  tokens: 2564
slurm: {}
ssh: {}
vast: {}
